from typing import Any

import click

from trafficfsl.cli import options
from trafficfsl.cli.printing import count, say
from trafficfsl.extract.importers import FORMATS

FORMAT_LINES = "\n".join(f"  {name:<12} {summary}" for name, summary in FORMATS.items())


@click.command("import", epilog=f"\b\nFormats:\n{FORMAT_LINES}")
@click.argument("format", type=click.Choice(list(FORMATS)), metavar="FORMAT")
@click.argument("source", metavar="INPUT")
@click.argument("output")
@click.option("--packets", type=options.PACKETS, help="Longest series.  [default: all there is]")
@options.series
@options.label
@click.option("--label-column", metavar="NAME", help="Take each flow's label from this column.")
@click.option("--gap-unit", metavar="s|ms|us|ns", help="sequences: of the gaps.  [default: s]")
@click.option("--payload-sizes", is_flag=True, help="nfstream: accounting_mode was 3.")
def command(format: str, source: str, output: str, **given: Any) -> None:
    """Turn another tool's table, or a data set, into a flow table.

    \b
    Example:
      trafficfsl import ppi flows-20221031.csv.gz flows.parquet
    """
    from trafficfsl import import_table
    from trafficfsl.storage import shown

    flow_count = import_table(source, output, format, **given)
    say(f"Wrote {count(flow_count, 'flow')} to {shown(output)}.")
