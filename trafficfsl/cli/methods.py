import click

from trafficfsl.cli.printing import table
from trafficfsl.models.methods.registry import DEFAULT_METHOD, method_summaries


@click.command("methods")
def command() -> None:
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
