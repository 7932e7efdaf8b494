"""Options that several commands share."""

import contextlib
import json
import signal
from collections.abc import Callable, Iterator

import click

from trafficfsl.table.settings import MAX_PACKETS

ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # no system has all four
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
device = click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True
)
report = click.option("--report", metavar="FILE.html", help="Also write a page with charts.")
local = click.option(
    "--local",
    multiple=True,
    metavar="NETWORK",
    help="The site's addresses, as in 10.0.0.0/8. May be repeated.  [default: from the traffic]",
)
label = click.option("--label", metavar="NAME", help="Give every flow this label.")
labels = click.option(
    "--labels",
    metavar="folder|filename|iscx|none|process|domain|RULES.csv",
    help="Where captures get their labels; the last three label tables too.  [default: folder]",
)

model_output = click.option("-o", "--output", metavar="MODEL", required=True)
background = click.option(
    "--background",
    multiple=True,
    metavar="INPUT",
    help="Traffic that is none of the classes. May be repeated.",
)
background_except = click.option(
    "--background-except",
    metavar="SQL",
    help="Leave the flows that meet this out of the background.",
)
background_where = click.option(
    "--background-where", metavar="SQL", help="Take the flows that meet this as background."
)


def _add_own_options(context: click.Context, _: click.Parameter, pairs: tuple[str, ...]) -> None:
    for pair in pairs:
        name, equals, text = pair.partition("=")
        name = name.replace("-", "_")
        if not equals or any(name == parameter.name for parameter in context.command.params):
            raise click.BadParameter(f"{pair!r} must be NAME=VALUE, of an option with no flag.")
        try:
            context.params[name] = json.loads(text)
        except ValueError:
            context.params[name] = text


_TRAINING = (
    click.option("--seed", type=int, default=0, show_default=True),
    click.option(
        "--epochs",
        metavar="N|paper",
        help="Epochs of each stage, or the paper's schedule.  [default: stop early]",
    ),
    device,
    where,
    labels,
    click.option("--max-flows", type=int, help="Sample each class past this.  [default: 20000]"),
    click.option(
        "--learning-rate",
        type=float,
        help="Networks: of every stage.  [default: the paper's, raised for a short schedule]",
    ),
    click.option(
        "--batch-size", type=int, help="Networks: flows a step.  [default: 128; for CNNs 256]"
    ),
    click.option(
        "--read-names",
        is_flag=True,
        default=None,
        help="fingerprint: also use server names, DNS names and JA4, which it keeps as hashes.",
    ),
    click.option(
        "--ignore-hello",
        is_flag=True,
        default=None,
        help="fingerprint: ignore the ClientHello's size, which holds the server name's length.",
    ),
    click.option(
        "--series-only",
        is_flag=True,
        default=None,
        help="fingerprint: never use statistics of whole flows, for which a pipe must wait.",
    ),
    click.option(
        "--views", metavar="flow,temporal,...", help="View methods: use only these views."
    ),
    click.option(
        "--view-encoder",
        metavar="plain|waves",
        help="View methods: the paper's, or one that also tells exact sizes apart.  "
        "[default: waves for cl-metaflow, else plain]",
    ),
    click.option("--network", metavar="cnn2|cnn4", help="CNN methods.  [default: cnn2]"),
    click.option(
        "--tcp-windows",
        is_flag=True,
        default=None,
        help="CNNs and the forest: read window sizes too.",
    ),
    click.option(
        "--augment",
        metavar="NAME,...",
        help="Contrastive CNNs: of flip, shuffle, occlude, noise (the default four), loss and rtt.",
    ),
    click.option("--supcon-mean", metavar="inside|outside", help="Of SupCon's logarithm."),
    click.option(
        "--supcon-views",
        metavar="pooled|each",
        help="One loss, or one for each view.  [default: each, but for cl-metaflow-paper]",
    ),
    click.option("--train-ways", type=int, help="Classes in a training episode."),
    click.option("--train-shots", type=int, help="Shots in a training episode.  [default: 5]"),
    click.option("--max-depth", type=int, help="Of the forest's trees.  [default: no limit]"),
    click.option(
        "--option",
        metavar="NAME=VALUE",
        multiple=True,
        expose_value=False,
        callback=_add_own_options,
        help="Of an installed package's method, as JSON or plain text. May be repeated.",
    ),
)


def training(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_TRAINING):
        command = option(command)
    return command


@contextlib.contextmanager
def interrupt_ends_pipe(has_pipe: bool) -> Iterator[None]:
    """Make a signal to stop the end of a pipe, so that its open flows are written."""
    from trafficfsl.extract.reading.streams import stop_reading_pipes

    def stop(number: int, frame: object) -> None:
        # Only a second Ctrl-C gives up: a closing terminal sends its hang-up twice.
        if stop_reading_pipes.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop_reading_pipes.set()

    present = [getattr(signal, name) for name in ENDING_SIGNALS if hasattr(signal, name)]
    # `nohup` has asked for a hang-up to be ignored.
    heeded = [n for n in present if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN]
    numbers = heeded if has_pipe else []
    handlers = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        stop_reading_pipes.clear()
