import click

from trafficfsl.cli import options
from trafficfsl.cli.models import say_written


@click.command("rename")
@click.argument("model_path", metavar="MODEL")
@click.argument("old")
@click.argument("new")
@options.model_output
def command(model_path: str, old: str, new: str, output: str) -> None:
    """Rename a class. Onto a class that exists, it merges the two.

    \b
    Example:
      trafficfsl rename model.safetensors cam camera -o model2.safetensors
    """
    from trafficfsl import Model, load_model

    Model.check_output(output)
    model = load_model(model_path).rename({old: new})
    model.save(output)
    say_written(model, output)
