import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from trafficfsl import progress
from trafficfsl.cli import options
from trafficfsl.cli.printing import close_with, count, note, say, table

if TYPE_CHECKING:
    import polars as pl

    from trafficfsl.evaluation.tally import LabelTally
    from trafficfsl.extract.report import Report

OWN_COLUMNS = ("prediction", "nearest")  # which show that a file is an earlier output
ROWS_SHOWN = 200
DOMAINS_SHOWN = 2
NETWORK_COLUMNS = {"vlan", "tunnel_id"}
SHOWN = (
    *("capture", "client_ip", "host", "vlan", "tunnel_id", "name", "mac", "vendor", "domains"),
    *("server", "first_seen", "last_seen", "activities", "flows", "share"),
    *("prediction", "confidence", "deciding_flows", "nearest_flows", "deciding_sizes"),
)


@click.command("predict")
@click.argument("model_path", metavar="MODEL")
@options.inputs
@click.option("-o", "--output", metavar="FILE.parquet|.csv|.jsonl")
@click.option(
    "--by",
    type=click.Choice(["host", "activity", "client", "capture"]),
    help="Give an inventory of machines, a timeline, its summary, or a verdict a capture.",
)
@click.option("--context", is_flag=True, help="Let a flow's neighbours in time inform its verdict.")
@click.option(
    "--false-alarms",
    type=float,
    metavar="SHARE",
    help="The share of unknown traffic that may get a name.  [default: the model's]",
)
@options.local
@click.option("--explain", is_flag=True, help="Add the flows and sizes behind each row.")
@click.option("--named-only", is_flag=True, help="Leave out the rows that have no class.")
@options.report
@options.where
@options.device
@options.scheduler
@click.option("--json", "as_json", is_flag=True, help="With -o, print the summary as JSON.")
def command(
    model_path: str,
    inputs: tuple[str, ...],
    output: str | None,
    device: str,
    as_json: bool,
    named_only: bool,
    **choices: Any,
) -> None:
    """Name the flows, machines or activities in captures or flow tables.

    Without -o, it prints a table on a terminal, and otherwise a JSON line for each row.

    \b
    Examples:
      trafficfsl predict devices.safetensors site.pcap --by host --report site.html
      trafficfsl predict apps.safetensors phone.pcap --by activity
      tcpdump -U -w - | trafficfsl predict model.safetensors -
    """
    from trafficfsl import iter_predictions, load_model
    from trafficfsl.api import outputs
    from trafficfsl.evaluation.tally import LabelTally
    from trafficfsl.sources import repeatable

    target = outputs.check_output(output, OWN_COLUMNS) if output else None
    model = load_model(model_path, device)

    def answer() -> tuple["Report", dict[str, int], LabelTally]:
        predictions = iter_predictions(model, inputs, live=target is None, quietly=True, **choices)
        tally = {"judged": 0, "rows": 0, "recognised": 0}
        labelled = LabelTally(model.classes)
        frames = _counted(predictions, tally, labelled, named_only)
        with options.interrupt_ends_pipe(predictions.is_live):
            if target:
                outputs.write_rows(frames, target)
            elif sys.stdout.isatty() and not (predictions.is_live or as_json):
                show_rows(frames)
            else:
                progress.display.set(None)  # a bar would run through the lines
                for frame in frames:
                    sys.stdout.buffer.write(outputs.as_json_lines(frame).encode())
                    sys.stdout.flush()
        return predictions.report, tally, labelled

    report, tally, labelled = repeatable(answer) if target else answer()
    if target and as_json:
        judged = tally.pop("judged")
        flows = {} if choices["by"] else {"flows": judged}
        print(json.dumps(report.to_dict() | tally | flows | {"labelled": labelled.to_dict()}))
    elif target:
        rows = count(tally["rows"], "row")
        say(f"Wrote {rows} to {target}; {tally['recognised']:,} have a class.")
    if outcome := labelled.describe():
        note(outcome)
    if choices["report"]:
        note(f"Wrote the report to {choices['report']}.")
    close_with(report)


def _counted(
    frames: Iterator["pl.DataFrame"],
    tally: dict[str, int],
    labelled: "LabelTally",
    named_only: bool,
) -> Iterator["pl.DataFrame"]:
    """Labels are scored on all rows, or leaving out the nulls would flatter the model."""
    from trafficfsl.models.predicting import named_rows

    for frame in frames:
        labelled.add(frame)
        kept = named_rows(frame) if named_only else frame
        tally["judged"] += len(frame)
        tally["rows"] += len(kept)
        tally["recognised"] += frame["prediction"].count()
        yield kept


def show_rows(frames: Iterator["pl.DataFrame"]) -> None:
    import polars as pl

    shown = pl.DataFrame()
    total = 0
    for frame in frames:
        shown = pl.concat([shown, frame], how="diagonal_relaxed").head(ROWS_SHOWN)
        total += len(frame)
    if total == 0:
        note("Nothing was found.")
        return
    shown = shown.with_columns(pl.selectors.datetime().dt.to_string("%F %T"))
    if "prediction" in shown.columns:
        nearest = pl.format("? (nearest {})", "nearest")
        shown = shown.with_columns(prediction=pl.coalesce("prediction", nearest))
    if {"host", "is_random_mac"} <= {*shown.columns}:
        shown = shown.drop("first_seen", "last_seen").with_columns(
            pl.col("domains").list.head(DOMAINS_SHOWN).list.join(", ").replace("", None),
            pl.col("vendor").fill_null(pl.when("is_random_mac").then(pl.lit("(random MAC)"))),
        )
    if {"server_name", "server_ip", "server_port"} <= {*shown.columns}:
        server = pl.format("{}:{}", pl.coalesce("server_name", "server_ip"), "server_port")
        shown = shown.with_columns(server=server)
    for name in {"deciding_flows", "nearest_flows"} & {*shown.columns}:
        shown = shown.with_columns(pl.col(name).list.join(", "))
    shown = shown.drop(_needless_networks(shown))
    names = [name for name in SHOWN if name in shown.columns and shown[name].count()]
    if "server" in names and "capture" in names and shown["capture"].n_unique() == 1:
        names.remove("capture")
    table(names, shown.select(names).rows())
    if total > len(shown):
        note(
            f"These are the first {len(shown)} of {total:,} rows. Write them all with -o FILE.csv."
        )


def _needless_networks(rows: "pl.DataFrame") -> list[str]:
    """Return those of `vlan` and `tunnel_id` that tell no two clients of one address apart."""
    import polars as pl

    names = [name for name in rows.columns if name in NETWORK_COLUMNS]
    address = next((name for name in ("addresses", "client_ip") if name in rows.columns), None)
    if address is None:
        return names
    pairs = rows.explode(address, empty_as_null=False) if address == "addresses" else rows
    is_shared = pairs.select(pl.n_unique(name).over(address).max() > 1 for name in names)
    return [name for name in names if not is_shared[name].item()]
