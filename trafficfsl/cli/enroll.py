import click

from trafficfsl.cli import options
from trafficfsl.cli.printing import count, say
from trafficfsl.errors import list_some


@click.command("enroll")
@click.argument("model_path", metavar="MODEL")
@options.inputs
@click.option("-o", "--output", metavar="MODEL", required=True)
@click.option("--replace", is_flag=True, help="Forget the classes enrolled so far.")
@options.label
@options.labels
@options.where
@options.device
def command(
    model_path: str,
    inputs: tuple[str, ...],
    output: str,
    replace: bool,
    label: str | None,
    labels: str | None,
    where: str | None,
    device: str,
) -> None:
    """Add classes to a model from a few flows. Only its head is fitted again.

    \b
    Example:
      trafficfsl enroll model.safetensors camera.pcap --label camera -o model2.safetensors
    """
    from trafficfsl import load_model
    from trafficfsl.models.files import check_model_output

    target = check_model_output(output)
    old = load_model(model_path, device)
    model = old.enroll(inputs, replace, label, labels=labels, where=where)
    model.save(output)
    added = model.state.enrolled.labels[0 if replace else len(old.state.enrolled) :]
    names = list_some(model.classes[label] for label in sorted({*added.tolist()}))
    say(f"Enrolled {count(len(added), 'flow')} of {names}.")
    say(f"Wrote {target}, with {count(len(model.classes), 'class')}.")
