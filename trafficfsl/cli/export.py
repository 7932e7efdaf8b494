import click

from trafficfsl.cli import options
from trafficfsl.cli.printing import count, say


@click.command("export")
@click.argument("flows", nargs=-1, required=True)
@click.argument("output", metavar="OUTPUT.csv|.parquet")
@click.option("--columns", metavar="NAME,...", default="", help="Also these of the flow table.")
@options.where
def command(flows: tuple[str, ...], output: str, columns: str, where: str | None) -> None:
    """Write each flow's capture, label and 128 features, one named column each.

    FLOWS are flow tables or captures.

    \b
    Example:
      trafficfsl export flows.parquet features.csv
    """
    from trafficfsl import export_features
    from trafficfsl.storage import shown

    names = [name.strip() for name in columns.split(",") if name.strip()]
    flow_count = export_features(flows, output, columns=names, where=where)
    say(f"Wrote the features of {count(flow_count, 'flow')} to {shown(output)}.")
