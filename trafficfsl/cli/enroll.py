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
    from trafficfsl.api.inputs import training_flows
    from trafficfsl.models.files import check_model_output, load_model
    from trafficfsl.models.intake import columns_for

    target, old = check_model_output(output), load_model(model_path, device)
    columns, chosen = columns_for(old.learner.intake.reads), old.learner.options
    flows = training_flows(inputs, columns, chosen, where, label, labels, old.extraction_options)
    model = old.enroll(flows, replace)
    model.save(output)
    added = model.enrolled.labels[0 if replace else len(old.enrolled) :]
    names = list_some(model.classes[label] for label in sorted({*added.tolist()}))
    say(f"Enrolled {count(len(added), 'flow')} of {names}.")
    say(f"Wrote {target}, with {count(len(model.classes), 'class')}.")
