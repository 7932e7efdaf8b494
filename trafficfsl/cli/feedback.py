import click

from trafficfsl.cli import options
from trafficfsl.cli.models import say_written
from trafficfsl.cli.printing import count, say
from trafficfsl.errors import list_some


@click.command("feedback")
@click.argument("model_path", metavar="MODEL")
@click.argument("events", metavar="EVENTS.jsonl")
@click.option("--wrong", multiple=True, metavar="ID", help="A false alert; may be repeated.")
@click.option("--right", multiple=True, metavar="ID", help="A true alert; may be repeated.")
@options.model_output
def command(
    model_path: str, events: str, wrong: tuple[str, ...], right: tuple[str, ...], output: str
) -> None:
    """Tell a model which of its alerts were wrong, and which were right.

    An ID is the event.id of an activity among the events that `watch` wrote. The flows of a wrong
    one never raise its class again, and those of a right one are enrolled.

    \b
    Example:
      trafficfsl feedback c2.safetensors events.jsonl --wrong 5f0c2a9be1d47a03 -o c2.safetensors
    """
    from trafficfsl import Model, load_model

    Model.check_output(output)
    old = load_model(model_path)
    model = old.feedback(events, wrong, right)
    model.save(output)
    for added in model.enrolments:
        if added.number > old.enrolments[-1].number:
            enrolled = f"{count(added.flows, 'flow')} of {list_some(added.classes)}"
            held = enrolled if added.flows else "the wrong flows"
            say(f"Batch {added.number} holds {held}; `forget --batch {added.number}` undoes it.")
    say_written(model, output)
