from typing import Any

import click

from trafficfsl.cli import options
from trafficfsl.cli.models import is_same_file, say_written
from trafficfsl.cli.printing import count, say
from trafficfsl.errors import TrafficError, list_some


@click.command("enroll")
@click.argument("model_path", metavar="MODEL")
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@options.model_output
@click.option("--replace", is_flag=True, help="Forget the classes enrolled so far.")
@options.label
@options.labels
@options.where
@options.background
@options.background_where
@options.background_except
@options.device
def command(
    model_path: str,
    inputs: tuple[str, ...],
    output: str,
    background: tuple[str, ...],
    device: str,
    **given: Any,
) -> None:
    """Add classes to a model from a few flows, or add background. Only its head is fitted again.

    \b
    Example:
      trafficfsl enroll model.safetensors camera.pcap --label camera -o model2.safetensors
    """
    from trafficfsl import Model, load_model

    Model.check_output(output)
    old = load_model(model_path, device)
    model = old.enroll(inputs or None, background=background or None, **given)
    dropped = sorted({*old.classes} - {*model.classes})
    if dropped and is_same_file(model_path, output):
        raise TrafficError(
            f"--replace would drop {list_some(dropped)} from the only copy of this model, so "
            "nothing was written. Name another output with -o."
        )
    model.save(output)
    added = model.enrolments[-1]
    if added.number > old.enrolments[-1].number and added.classes:
        say(f"Enrolled {count(added.flows, 'flow')} of {list_some(added.classes)}.")
    say_written(model, output)
