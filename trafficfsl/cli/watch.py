import os
import signal
import sys

import click

from trafficfsl.cli import options


@click.command("watch")
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@click.option(
    "--input",
    "source",
    required=True,
    metavar="FOLDER|-",
    help="The folder that a recorder writes its captures to, or a pipe.",
)
@click.option("--state", metavar="FOLDER", help="Keep there all that is needed to resume.")
@click.option("-o", "--output", metavar="EVENTS.jsonl", help="Add to this file.  [default: print]")
@click.option("--once", is_flag=True, help="End with the files that are there now.")
@options.local
def command(
    models: tuple[str, ...],
    source: str,
    state: str | None,
    output: str | None,
    once: bool,
    local: tuple[str, ...],
) -> None:
    """Run as a sensor: follow captures as they are written, and tell what is found in them.

    An event is a line of JSON in the Elastic Common Schema. A model's file is read again when it
    is replaced, and on SIGHUP.

    \b
    Examples:
      trafficfsl watch threats.safetensors --input /var/captures --state state -o events.jsonl
      tcpdump -U -w - | trafficfsl watch threats.safetensors --input -
    """
    # Polars' allocator would hand each batch's memory back, and pay for it again with the next.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:10000")
    hang_ups = [signal.SIGHUP] if hasattr(signal, "SIGHUP") else []
    with options.interrupt_ends_pipe(True):
        for number in hang_ups:
            signal.signal(number, signal.SIG_IGN)  # the models have yet to be read anyway
        from trafficfsl.sensor.detectors import reload_models
        from trafficfsl.sensor.events import as_line
        from trafficfsl.sensor.watching import Sensor

        for number in hang_ups:
            signal.signal(number, lambda number, frame: reload_models.set())
        sensor = Sensor(models, source, state, output, once, local)
        for event in sensor:
            if not output:
                sys.stdout.write(as_line(event))
                sys.stdout.flush()
    if once and sensor.report.failures:
        raise SystemExit(1)
