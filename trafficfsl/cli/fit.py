import os
from typing import Any

import click

from trafficfsl.cli import options
from trafficfsl.cli.printing import count, say
from trafficfsl.errors import TrafficError
from trafficfsl.models.methods.registry import DEFAULT_METHOD

DEFAULT_OUTPUT = "model.safetensors"


@click.command("fit")
@click.argument("flows", nargs=-1, required=True)
@click.option("-o", "--output", metavar="MODEL", help=f"[default: {DEFAULT_OUTPUT}, if it is new]")
@click.option("--method", default=DEFAULT_METHOD, show_default=True, help="See `methods`.")
@options.label
@options.training
def command(flows: tuple[str, ...], output: str | None, **given: Any) -> None:
    """Train a model on labelled flows, and enrol their classes.

    FLOWS are flow tables or captures.

    \b
    Example:
      trafficfsl fit flows.parquet -o model.safetensors
    """
    from trafficfsl import fit
    from trafficfsl.models.files import check_model_output

    if output is None and os.path.lexists(DEFAULT_OUTPUT):
        raise TrafficError(f"{DEFAULT_OUTPUT} exists. Name the output with -o, even to replace it.")
    target = check_model_output(output := output or DEFAULT_OUTPUT)
    model = fit(flows, **given)
    model.save(output)
    classes, enrolled = count(len(model.classes), "class"), count(len(model.state.enrolled), "flow")
    say(f"Wrote {target}: {model.method}, with {classes} from {enrolled}.")
