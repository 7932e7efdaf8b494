from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from trafficfsl.cli.printing import say, table
from trafficfsl.models.methods.registry import DEFAULT_METHOD

if TYPE_CHECKING:
    import polars as pl

BAR_WIDTH = 36


@click.command("demo")
@click.option("--method", default=DEFAULT_METHOD, show_default=True)
@click.option(
    "--save",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Only write the demo's captures there, to try the other commands on.",
)
def command(method: str, save: Path | None) -> None:
    """Try the whole product on the bundled sample.

    \b
    Example:
      trafficfsl demo
    """
    from trafficfsl import demo

    if save:
        demo.save_captures(save)
        say(f"Wrote examples/, home.pcap, office.pcap and morning.pcap in {save}.")
        return
    outcome = demo.run_demo(method)
    say("This is a demonstration and no benchmark: one machine recorded all of it, on loopback.")
    say(f"Extracted {outcome.flows} flows of ten programs from {demo.SAMPLE}.")
    say(f"Fitted {method} on {', '.join(demo.FITTED)}.")
    say(f"Enrolled {', '.join(demo.ENROLLED_LATER)} from {demo.SHOTS} flows each.")
    say(f"Never taught it {' or '.join(demo.NEVER_TAUGHT)}.")
    table(outcome.scores.columns, outcome.scores.rows(), "On other captures:")

    is_taught = outcome.scores["Learned by"].is_not_null()
    taught = outcome.scores.filter(is_taught).sum().row(0, named=True)
    untaught = outcome.scores.filter(~is_taught).sum().row(0, named=True)
    say(f"{taught['Named right']} of {taught['Flows']} flows of taught programs were named right.")
    say(f"{untaught['Named wrong']} of {untaught['Flows']} flows of the other two got a name.")
    title = "The timeline of a mixed capture, in which three machines run all ten:"
    table(["Client", "Program", "From", "To", ""], _timeline_rows(outcome.timeline), title)
    if alert := outcome.alert:
        fields = [
            ("@timestamp", alert["@timestamp"]),
            ("message", alert["message"]),
            ("source.mac", alert["source"]["mac"]),
            ("related.ip", " ".join(alert["related"]["ip"])),
            ("network.community_id", " ".join(alert["network"]["community_id"])),
            ("trafficfsl.p_value", f"{alert['trafficfsl']['p_value']:.1g}"),
            ("event.id", alert["event"]["id"]),
        ]
        table(["Field", "Value"], fields, "An alert that `trafficfsl watch` raises on it:")


def _timeline_rows(activities: "pl.DataFrame") -> Iterator[list[str]]:
    if activities.is_empty():
        return
    origin = min(activities["first_seen"])
    step = (max(activities["last_seen"]) - origin) / BAR_WIDTH
    spans = activities.select("client_ip", "prediction", "first_seen", "last_seen")
    for client, program, first, last in spans.sort("client_ip", "first_seen").iter_rows():
        bar = "." * ((first - origin) // step) + "#" * max((last - first) // step, 1)
        yield [client, program, f"{first:%H:%M:%S}", f"{last:%H:%M:%S}", bar.ljust(BAR_WIDTH, ".")]
