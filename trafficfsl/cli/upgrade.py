import click

from trafficfsl.cli import options
from trafficfsl.cli.models import say_written


@click.command("upgrade")
@click.argument("model_path", metavar="MODEL")
@options.model_output
def command(model_path: str, output: str) -> None:
    """Save an earlier release's model in the present format, which opens faster.

    \b
    Example:
      trafficfsl upgrade old.safetensors -o model.safetensors
    """
    from trafficfsl import Model, load_model

    Model.check_output(output)
    model = load_model(model_path)
    model.save(output)
    say_written(model, output)
