import click

from trafficfsl.cli.printing import say, table
from trafficfsl.models.methods.registry import DEFAULT_METHOD


@click.command("demo")
@click.option("--method", default=DEFAULT_METHOD, show_default=True)
def command(method: str) -> None:
    """Try the whole product on the bundled sample.

    \b
    Example:
      trafficfsl demo
    """
    from trafficfsl.demo import ENROLLED_LATER, SAMPLE, SHOTS, run_demo

    outcome = run_demo(method)
    say(f"Extracted {outcome.flows} flows of ten programs from {SAMPLE}.")
    say(f"Fitted {method} on {', '.join(outcome.fitted)}.")
    say(f"Enrolled {', '.join(ENROLLED_LATER)} from {SHOTS} flows each.")
    table(outcome.scores.columns, outcome.scores.rows(), "On other captures:")
    right, total = outcome.scores["Named right"].sum(), outcome.scores["Flows"].sum()
    say(f"{right} of {total} flows from other captures were named right.")
    say("This is a demonstration and no benchmark: one machine recorded all of it, on loopback.")
