import json

import click

from trafficfsl.cli import options
from trafficfsl.cli.printing import note, say, table

ROWS_SHOWN = 60


@click.command("inspect")
@click.argument("subject", metavar="FLOWS|CAPTURES|MODEL")
@options.where
@options.report
@options.as_json
def command(subject: str, where: str | None, report: str | None, as_json: bool) -> None:
    """Show what is in a table, captures or a model, and what in flows would spoil a model.

    \b
    Example:
      trafficfsl inspect flows.parquet --report flows.html
    """
    from trafficfsl import inspect
    from trafficfsl.storage import shown

    found = inspect(subject, where=where, report=report)
    if as_json:
        print(json.dumps(found.to_dict()))
    else:
        for name, value in found.facts.items():
            say(f"{name + ':':<16}{value}")
        say("")
        for listing in found.listings:
            table(listing.header, listing.rows[:ROWS_SHOWN])
            if len(listing.rows) > ROWS_SHOWN:
                say(f"And {len(listing.rows) - ROWS_SHOWN:,} more, which --json or --report lists.")
        for pitfall in found.pitfalls:
            say(f"! {pitfall.finding}")
            say(f"  {pitfall.remedy} {pitfall.option}")
            if pitfall.keeps:
                say(f"  {pitfall.keeps}")
    if report:
        note(f"Wrote {shown(report)}.")
