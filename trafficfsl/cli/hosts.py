import shlex
import sys

import click

from trafficfsl.cli import options
from trafficfsl.cli.predict import show_rows
from trafficfsl.cli.printing import count, note


@click.command("hosts")
@options.inputs
@click.option("--model", "model_path", metavar="MODEL", help="Add the class that each one matches.")
@click.option("-o", "--output", metavar="FILE.parquet|.csv|.jsonl")
@click.option("--rules", metavar="RULES.csv", help="Write a row for each, to label it in.")
@options.report
@options.local
@options.where
@options.device
def command(
    inputs: tuple[str, ...],
    model_path: str | None,
    output: str | None,
    rules: str | None,
    report: str | None,
    local: tuple[str, ...],
    where: str | None,
    device: str,
) -> None:
    """List the local machines: their addresses, vendors, names and domains. It needs no model.

    Without -o, it prints a table on a terminal, and otherwise a JSON line for each machine.

    \b
    Example:
      trafficfsl hosts site.pcap --rules devices.csv
      # fill in some labels in devices.csv, and then:
      trafficfsl fit site.pcap --labels devices.csv -o model.safetensors
    """
    import trafficfsl
    from trafficfsl.api.outputs import as_json_lines
    from trafficfsl.storage import shown

    model = trafficfsl.load_model(model_path, device) if model_path else None
    with options.interrupt_ends_pipe("-" in inputs):
        found = trafficfsl.hosts(
            inputs, model, local=local, where=where, output=output, rules=rules, report=report
        )
    if not output and sys.stdout.isatty():
        show_rows(iter([found]))
    elif not output:
        sys.stdout.buffer.write(as_json_lines(found).encode())
        sys.stdout.flush()
    if written := [shown(path) for path in (output, rules, report) if path]:
        note(f"Found {count(len(found), 'machine')}. Wrote {', '.join(written)}.")
    if rules and len(found):
        paths = shlex.join([*map(shown, inputs), "--labels", shown(rules)])
        fit = f"trafficfsl fit {paths} -o model.safetensors"
        note(f"Fill in the labels of the machines that you know, and then run: {fit}")
