"""Options that several commands share."""

import contextlib
import signal
from collections.abc import Iterator

import click

from trafficfsl.table.settings import MAX_PACKETS

POSITIVE = click.IntRange(min=1)
PACKETS = click.IntRange(1, MAX_PACKETS)

inputs = click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
series = click.option(
    "--series",
    type=click.Choice(["payload", "all"]),
    default="payload",
    show_default=True,
    help="Keep only packets with new payload in the series, or all packets.",
)
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
where = click.option("--where", metavar="SQL", help="Use only the flows that meet this condition.")
seed = click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
epochs = click.option(
    "--epochs",
    metavar="N|paper",
    help="Epochs of each stage, or the paper's schedule.  [default: stop early]",
)
device = click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True
)
report = click.option("--report", metavar="FILE.html", help="Also write a page with charts.")


@contextlib.contextmanager
def interrupt_ends_pipe(has_pipe: bool) -> Iterator[None]:
    """Make the first Ctrl-C the end of a pipe, so that its open flows are written."""
    from trafficfsl.extract.reading.streams import stop_reading_pipes

    def stop(number: int, frame: object) -> None:
        if stop_reading_pipes.is_set():
            raise KeyboardInterrupt
        stop_reading_pipes.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if has_pipe else ()
    handlers = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
