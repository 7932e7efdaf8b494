"""The commands that make a model, or change one."""

import os
from typing import Any

import click

import trafficfsl
from trafficfsl.cli import options
from trafficfsl.cli.printing import count, say, table
from trafficfsl.errors import TrafficError, UsageError, list_some
from trafficfsl.models.methods.registry import DEFAULT_METHOD, method_summaries
from trafficfsl.models.options import DEFAULT_FALSE_ALARMS

DEFAULT_OUTPUT = "model.safetensors"

ROWS_SHOWN = 60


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
def fit(
    flows: tuple[str, ...], output: str | None, background: tuple[str, ...], **given: Any
) -> None:
    """Train a model on labelled flows, and enrol their classes.

    FLOWS are flow tables or captures.

    \b
    Example:
      trafficfsl fit flows.parquet -o model.safetensors
    """
    if output is None and os.path.lexists(DEFAULT_OUTPUT):
        raise TrafficError(f"{DEFAULT_OUTPUT} exists. Name the output with -o, even to replace it.")
    output = output or DEFAULT_OUTPUT
    trafficfsl.Model.check_output(output)
    model = trafficfsl.fit(flows, background=background or None, **given)
    model.save(output)
    _say_written(model, output)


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
def enroll(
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
    old = _load(model_path, output, device)
    model = old.enroll(inputs or None, background=background or None, **given)
    dropped = sorted({*old.classes} - {*model.classes})
    if dropped and _is_same_file(model_path, output):
        raise TrafficError(
            f"--replace would drop {list_some(dropped)} from the only copy of this model, so "
            "nothing was written. Name another output with -o."
        )
    model.save(output)
    added = model.enrolments[-1]
    if added.number > old.enrolments[-1].number and added.classes:
        say(f"Enrolled {count(added.flows, 'flow')} of {list_some(added.classes)}.")
    _say_written(model, output)


@click.command("merge")
@click.argument("model_paths", nargs=-1, required=True, metavar="MODEL MODEL...")
@options.model_output
def merge(model_paths: tuple[str, ...], output: str) -> None:
    """Join models into one that has all their classes, background and feedback.

    \b
    Example:
      trafficfsl merge mine.safetensors theirs.safetensors -o both.safetensors
    """
    if len(model_paths) < 2:
        raise UsageError("Name two models or more to merge.")
    trafficfsl.Model.check_output(output)
    first, *others = map(trafficfsl.load_model, model_paths)
    model = first.merge(*others)
    model.save(output)
    _say_written(model, output)


@click.command("forget")
@click.argument("model_path", metavar="MODEL")
@click.argument("labels", nargs=-1, metavar="LABEL...")
@click.option("--batch", type=int, metavar="N", help="One enrolment, as `inspect` lists them.")
@options.model_output
def forget(model_path: str, labels: tuple[str, ...], batch: int | None, output: str) -> None:
    """Take classes, or one enrolment, out of a model.

    \b
    Example:
      trafficfsl forget model.safetensors camera -o model2.safetensors
    """
    model = _load(model_path, output).forget(labels, batch=batch)
    model.save(output)
    _say_written(model, output)


@click.command("rename")
@click.argument("model_path", metavar="MODEL")
@click.argument("old")
@click.argument("new")
@options.model_output
def rename(model_path: str, old: str, new: str, output: str) -> None:
    """Rename a class. Onto a class that exists, it merges the two.

    \b
    Example:
      trafficfsl rename model.safetensors cam camera -o model2.safetensors
    """
    model = _load(model_path, output).rename({old: new})
    model.save(output)
    _say_written(model, output)


@click.command("upgrade")
@click.argument("model_path", metavar="MODEL")
@options.model_output
def upgrade(model_path: str, output: str) -> None:
    """Save an earlier release's model in the present format, which opens faster.

    \b
    Example:
      trafficfsl upgrade old.safetensors -o model.safetensors
    """
    model = _load(model_path, output)
    model.save(output)
    _say_written(model, output)


@click.command("adapt")
@click.argument("model_path", metavar="MODEL")
@options.inputs
@options.model_output
@click.option("--all-known", is_flag=True, help="Nearly all of the traffic is of enrolled classes.")
@options.where
@options.device
@options.as_json
def adapt(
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
    old = _load(model_path, output, device)
    with options.interrupt_ends_pipe("-" in inputs):
        model, classes = trafficfsl.adapt(old, inputs, all_known, where=where)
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
    _say_written(model, output)


@click.command("feedback")
@click.argument("model_path", metavar="MODEL")
@click.argument("events", metavar="EVENTS.jsonl")
@click.option("--wrong", multiple=True, metavar="ID", help="A false alert; may be repeated.")
@click.option("--right", multiple=True, metavar="ID", help="A true alert; may be repeated.")
@options.model_output
def feedback(
    model_path: str, events: str, wrong: tuple[str, ...], right: tuple[str, ...], output: str
) -> None:
    """Tell a model which of its alerts were wrong, and which were right.

    An ID is the event.id of an activity among the events that `watch` wrote. The flows of a wrong
    one never raise its class again, and those of a right one are enrolled.

    \b
    Example:
      trafficfsl feedback c2.safetensors events.jsonl --wrong 5f0c2a9be1d47a03 -o c2.safetensors
    """
    old = _load(model_path, output)
    model = old.feedback(events, wrong, right)
    model.save(output)
    for added in model.enrolments:
        if added.number > old.enrolments[-1].number:
            enrolled = f"{count(added.flows, 'flow')} of {list_some(added.classes)}"
            held = enrolled if added.flows else "the wrong flows"
            say(f"Batch {added.number} holds {held}; `forget --batch {added.number}` undoes it.")
    _say_written(model, output)


@click.command("methods")
def methods() -> None:
    """List the methods that fit and evaluate take.

    \b
    Example:
      trafficfsl methods
    """
    rows = [
        (name, summary + (" (the default)" if name == DEFAULT_METHOD else ""))
        for name, summary in method_summaries().items()
    ]
    table(["Method", "What it is"], rows)


def _load(model_path: str, output: str, device: str = "auto") -> "trafficfsl.Model":
    """Check the output first, so that a slip in its name costs no work."""
    trafficfsl.Model.check_output(output)
    return trafficfsl.load_model(model_path, device)


def _say_written(model: "trafficfsl.Model", output: str) -> None:
    """Say what the model holds, and what to expect of it."""
    from trafficfsl.storage import shown

    enrolments = model.enrolments
    classes = count(len(model.classes), "class")
    flows = count(sum(each.flows for each in enrolments if each.origin != "adapt"), "flow")
    background = sum(each.background_flows for each in enrolments)
    beside = f", and {count(background, 'flow')} of background" if background else ""
    say(f"Wrote {shown(output)}: {model.method}, with {classes} from {flows}{beside}.")
    say(str(model.expectation))


def _is_same_file(first: str, second: str) -> bool:
    from trafficfsl.storage import locate

    one = locate(first)
    other = locate(second)
    if one.is_local and other.is_local:
        return other.exists() and os.path.samefile(one.path, other.path)
    return one.path == other.path
