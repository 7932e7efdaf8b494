import click

from trafficfsl.cli import options
from trafficfsl.cli.printing import count, say


@click.command("import")
@click.argument("kind", type=click.Choice(["sequences", "mirage", "appclassnet"]))
@click.argument("source", metavar="INPUT")
@click.argument("output")
@click.option("--packets", type=options.PACKETS, help="Longest series.  [default: all there is]")
@options.series
def command(kind: str, source: str, output: str, packets: int | None, series: str) -> None:
    """Turn a data set into a flow table.

    `sequences` is Parquet or JSON Lines with the list columns sizes and directions.

    \b
    Example:
      trafficfsl import mirage MIRAGE-2019.tar.gz mirage.parquet
    """
    from trafficfsl.extract.importers import import_data_set
    from trafficfsl.storage import shown

    flows = import_data_set(kind, source, output, packets, series)
    say(f"Wrote {count(flows, 'flow')} to {shown(output)}.")
