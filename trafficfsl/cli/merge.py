import click

from trafficfsl.cli import options
from trafficfsl.cli.models import say_written
from trafficfsl.errors import UsageError


@click.command("merge")
@click.argument("model_paths", nargs=-1, required=True, metavar="MODEL MODEL...")
@options.model_output
def command(model_paths: tuple[str, ...], output: str) -> None:
    """Join models into one that has all their classes, background and feedback.

    \b
    Example:
      trafficfsl merge mine.safetensors theirs.safetensors -o both.safetensors
    """
    from trafficfsl import Model, load_model

    if len(model_paths) < 2:
        raise UsageError("Name two models or more to merge.")
    Model.check_output(output)
    first, *others = map(load_model, model_paths)
    model = first.merge(*others)
    model.save(output)
    say_written(model, output)
