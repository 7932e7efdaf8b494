import click

from trafficfsl.cli import options
from trafficfsl.cli.models import say_written
from trafficfsl.cli.printing import count, say, table
from trafficfsl.errors import list_some

ROWS_SHOWN = 60


@click.command("adapt")
@click.argument("model_path", metavar="MODEL")
@options.inputs
@options.model_output
@click.option("--all-known", is_flag=True, help="Nearly all of the traffic is of enrolled classes.")
@options.where
@options.device
@options.as_json
def command(
    model_path: str,
    inputs: tuple[str, ...],
    output: str,
    all_known: bool,
    where: str | None,
    device: str,
    as_json: bool,
) -> None:
    """Improve a model from unlabelled traffic, and say which classes have changed.

    By default most of the traffic may be unknown, and a class that shows no gain stays as it is.

    \b
    Example:
      trafficfsl adapt model.safetensors today.pcap -o adapted.safetensors
    """
    from trafficfsl import Model, adapt, load_model

    Model.check_output(output)
    old = load_model(model_path, device)
    with options.interrupt_ends_pipe("-" in inputs):
        model, classes = adapt(old, inputs, all_known, where=where)
    model.save(output)
    if as_json:
        print(classes.write_json())
        return
    shown = classes.sort("likeness", nulls_last=True, maintain_order=True).head(ROWS_SHOWN)
    table(shown.columns, shown.rows())
    if len(classes) > ROWS_SHOWN:
        say(f"And {len(classes) - ROWS_SHOWN:,} more, which --json lists.")
    if improved := classes.filter(classes["learned"] > 0)["class"].to_list():
        undo = f"forget --batch {model.enrolments[-1].number}"
        say(f"Adapted {count(len(improved), 'class')}. `{undo}` undoes all adapting.")
    else:
        say("No class could show a gain from this traffic, so the model is as it was.")
    if changed := classes.filter(status="changed")["class"].to_list():
        say(f"Enrol again, since their traffic has changed: {list_some(changed, ROWS_SHOWN)}.")
    say_written(model, output)
