import json
import os
import warnings
from typing import Any

import click

from trafficfsl.cli import options
from trafficfsl.cli.printing import count, error, note, say
from trafficfsl.errors import TrafficWarning
from trafficfsl.table.settings import DEFAULT_PACKETS, TUNNEL_NAMES


@click.command("extract")
@options.inputs
@click.argument("output")
@click.option(
    "--packets",
    type=options.PACKETS,
    default=DEFAULT_PACKETS,
    show_default=True,
    help="Longest packet series.",
)
@options.series
@click.option(
    "--idle-timeout",
    type=float,
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="End a flow after this much silence.",
)
@click.option("--active-timeout", type=float, metavar="SECONDS", help="Cut flows at this age.")
@click.option(
    "--tunnels",
    type=click.Choice(["inner", "outer"]),
    default="inner",
    show_default=True,
    help="Key flows by the innermost IP header, or stop at the outer one.",
)
@click.option(
    "--tunnel-port",
    "tunnel_ports",
    multiple=True,
    metavar="NAME=PORT",
    help=f"A tunnel on another UDP port than its usual one: {', '.join(TUNNEL_NAMES)}. "
    "May be repeated.",
)
@click.option(
    "--duplicates",
    type=click.Choice(["drop", "keep"]),
    default="drop",
    show_default=True,
    help="What to do with packets that the capture holds more than once, as from a mirror port.",
)
@options.label
@options.labels
@click.option(
    "--join/--no-join",
    default=None,
    help="The files of a label are pieces of one capture, or each file is a capture.  "
    "[default: join what a rotation cut]",
)
@click.option("--jobs", type=options.POSITIVE, help="Tasks at once.  [default: one a core]")
@options.scheduler
@options.as_json
def command(inputs: tuple[str, ...], output: str, as_json: bool, **given: Any) -> None:
    """Turn captures into a flow table.

    An INPUT is a capture, a folder, a URI, or - for a pipe. OUTPUT ends in .parquet, or in / for
    a folder of parts that later runs add to.

    \b
    Example:
      trafficfsl extract pcaps/ flows.parquet
    """
    # Unused here, and its threads start by spinning.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's allocator would hand each batch's memory back, and pay for it again with the next.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "-1")
    from trafficfsl import extract_table
    from trafficfsl.storage import shown

    with (
        options.interrupt_ends_pipe(any(map(_is_pipe, inputs))),
        warnings.catch_warnings(action="ignore", category=TrafficWarning),  # the summary has them
    ):
        summary = extract_table(inputs, output, keep_going=True, **given)
    if as_json:
        print(json.dumps(summary))
    else:
        say(f"Wrote {count(summary['flows'], 'flow')} to {shown(output)}.")
        _say_files(summary["files"])
        _say_frames(summary["frames"])
        for line, label in summary["rule_labels"].items():
            matched = count(summary["rule_matches"].get(line, 0), "flow")
            say(f"The rule on line {line} ({label}) matched {matched}.")
    for warning in summary["warnings"]:
        note(f"Warning: {warning}")
    if summary["errors"]:
        error("\n".join(summary["errors"]))
        raise SystemExit(1)


def _is_pipe(place: str) -> bool:
    is_stored = os.path.isfile(place) or os.path.isdir(place)
    return place == "-" or (os.path.exists(place) and not is_stored)


def _say_files(files: dict[str, int]) -> None:
    others = {
        "unchanged": files["unchanged"],
        "ignored as hidden, a second link or no capture": files["ignored"],
        "failed": files["failed"],
    }
    rest = "".join(f", {number:,} {what}" for what, number in others.items() if number)
    say(f"Files: {files['done']:,} read{rest}.")


def _say_frames(frames: dict[str, Any]) -> None:
    skipped = f"{frames['read'] - frames['used']:,} skipped"
    reasons = [f"{number:,} {why.replace('_', ' ')}" for why, number in frames["skipped"].items()]
    if reasons:
        skipped += f" ({', '.join(reasons)})"
    say(f"Frames: {frames['read']:,} read, {frames['used']:,} used, {skipped}.")
