import os
from typing import Any

import click

from trafficfsl.cli import options
from trafficfsl.cli.models import say_written
from trafficfsl.errors import TrafficError
from trafficfsl.models.methods.registry import DEFAULT_METHOD
from trafficfsl.models.options import DEFAULT_FALSE_ALARMS

DEFAULT_OUTPUT = "model.safetensors"


@click.command("fit")
@click.argument("flows", nargs=-1, required=True)
@click.option("-o", "--output", metavar="MODEL", help=f"[default: {DEFAULT_OUTPUT}, if it is new]")
@click.option("--method", default=DEFAULT_METHOD, show_default=True, help="See `methods`.")
@options.label
@options.background
@options.background_where
@options.background_except
@click.option(
    "--false-alarms",
    type=float,
    metavar="SHARE",
    default=DEFAULT_FALSE_ALARMS,
    show_default=True,
    help="The share of unknown traffic that may get a name.",
)
@options.training
def command(
    flows: tuple[str, ...], output: str | None, background: tuple[str, ...], **given: Any
) -> None:
    """Train a model on labelled flows, and enrol their classes.

    FLOWS are flow tables or captures.

    \b
    Example:
      trafficfsl fit flows.parquet -o model.safetensors
    """
    from trafficfsl import Model, fit

    if output is None and os.path.lexists(DEFAULT_OUTPUT):
        raise TrafficError(f"{DEFAULT_OUTPUT} exists. Name the output with -o, even to replace it.")
    output = output or DEFAULT_OUTPUT
    Model.check_output(output)
    model = fit(flows, background=background or None, **given)
    model.save(output)
    say_written(model, output)
