import click

from trafficfsl.cli.printing import table
from trafficfsl.models.methods.registry import DEFAULT_METHOD, METHODS


@click.command("methods")
def command() -> None:
    """List the methods that fit and evaluate take.

    \b
    Example:
      trafficfsl methods
    """
    rows = [
        (name, method.summary + (" (the default)" if name == DEFAULT_METHOD else ""))
        for name, method in METHODS.items()
    ]
    table(["Method", "What it is"], rows)
