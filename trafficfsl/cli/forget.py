import click

from trafficfsl.cli import options
from trafficfsl.cli.models import say_written


@click.command("forget")
@click.argument("model_path", metavar="MODEL")
@click.argument("labels", nargs=-1, metavar="LABEL...")
@click.option("--batch", type=int, metavar="N", help="One enrolment, as `inspect` lists them.")
@options.model_output
def command(model_path: str, labels: tuple[str, ...], batch: int | None, output: str) -> None:
    """Take classes, or one enrolment, out of a model.

    \b
    Example:
      trafficfsl forget model.safetensors camera -o model2.safetensors
    """
    from trafficfsl import Model, load_model

    Model.check_output(output)
    model = load_model(model_path).forget(labels, batch=batch)
    model.save(output)
    say_written(model, output)
