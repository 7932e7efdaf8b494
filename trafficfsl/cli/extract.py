import json
import os
from typing import TYPE_CHECKING, Any

import click

from trafficfsl.cli import options
from trafficfsl.cli.printing import close_with, count, say
from trafficfsl.table.settings import DEFAULT_PACKETS, TUNNEL_NAMES

if TYPE_CHECKING:
    from trafficfsl.extract.plan import Plan
    from trafficfsl.extract.report import Report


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
@click.option("--join", is_flag=True, help="The files of a label are pieces of one capture.")
@click.option("--jobs", type=options.POSITIVE, help="Tasks at once.  [default: one a core]")
@options.scheduler
@options.as_json
def command(
    inputs: tuple[str, ...], output: str, scheduler: str | None, as_json: bool, **settings: Any
) -> None:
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
    from trafficfsl.extract.output import check_output_name, write_output
    from trafficfsl.extract.plan import plan_extraction
    from trafficfsl.storage import shown

    check_output_name(output)
    plan = plan_extraction(inputs, **settings)
    with options.interrupt_ends_pipe(plan.has_pipe):
        report = write_output(plan, output, scheduler)
    if as_json:
        print(json.dumps(report.to_dict()))
    else:
        _summarise(plan, report, shown(output))
    close_with(report)


def _summarise(plan: "Plan", report: "Report", output: str) -> None:
    say(f"Wrote {count(report.flows, 'flow')} to {output}.")
    _say_files(report)
    _say_frames(report)
    for rule in plan.labelling.rules.rules if plan.labelling.rules else ():
        matched = count(report.rule_matches[rule.line], "flow")
        say(f"The rule on line {rule.line} ({rule.label}) matched {matched}.")


def _say_files(report: "Report") -> None:
    others = {
        "unchanged": report.files_unchanged,
        "ignored as hidden, a second link or no capture": report.files_ignored,
        "failed": len(report.failures),
    }
    rest = "".join(f", {number:,} {what}" for what, number in others.items() if number)
    say(f"Files: {report.files_done:,} read{rest}.")


def _say_frames(report: "Report") -> None:
    frames = report.frame_counts()
    skipped = f"{frames['read'] - frames['used']:,} skipped"
    reasons = [f"{number:,} {why.replace('_', ' ')}" for why, number in frames["skipped"].items()]
    if reasons:
        skipped += f" ({', '.join(reasons)})"
    say(f"Frames: {frames['read']:,} read, {frames['used']:,} used, {skipped}.")
