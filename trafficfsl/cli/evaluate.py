import json
import os
from typing import Any

import click

from trafficfsl.cli import options
from trafficfsl.cli.printing import note, say, table
from trafficfsl.models.methods.registry import DEFAULT_METHOD, METHODS
from trafficfsl.models.options import DEFAULT_FALSE_ALARMS


def _is_method_or_model(word: str) -> bool:
    if word.partition(":")[0] in METHODS or word.endswith(".safetensors"):
        return True
    is_path = os.path.exists(word) or "/" in word or "." in word
    return not (is_path or word.startswith("-"))


def _names_in(listed: str) -> list[str]:
    """An option's value may hold commas of its own."""
    names: list[str] = []
    for word in listed.split(","):
        if names and "=" in names[-1] and word.partition(":")[0] not in METHODS:
            word = f"{names.pop()},{word}"
        names.append(word)
    return names


class ManyMethods(click.Command):
    """Lets `--method a b c` name several, as far as the words look like methods or models."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            if spread[-2:-1] == ["--method"] and _is_method_or_model(word):
                spread.append("--method")
            spread.append("--method" if word == "--model" else word)
        return super().parse_args(ctx, spread)


@click.command("evaluate", cls=ManyMethods)
@click.argument("flows", nargs=-1)
@click.option(
    "--method",
    "--model",
    "methods",
    multiple=True,
    metavar="NAME|MODEL...",
    help="Methods, or saved models. NAME:OPTION=VALUE gives one an option of its own.  "
    f"[default: {DEFAULT_METHOD}]",
)
@click.option("--ways", type=int, help="Classes in an episode.  [default: 5]")
@click.option("--shots", help="Enrolled flows a class.  [default: 1,5]")
@click.option("--queries", type=int, help="Tested flows a class.  [default: 20]")
@click.option("--episodes", type=int, help="[default: 1000, or 30 in an open set]")
@click.option(
    "--split",
    type=click.Choice(["capture", "time", "flow"]),
    help="Test on other captures, on later traffic, or on any flows as the papers do.  "
    "[default: capture]",
)
@click.option("--group", metavar="COLUMN", help="Keep each value of this on one side.")
@click.option("--train-until", metavar="TIME", help="Split by time here.  [default: the middle]")
@click.option("--period", metavar="1d|3mo|...", help="Score later traffic in steps of this.")
@click.option("--test", multiple=True, metavar="TABLE", help="Test on this. May be repeated.")
@click.option(
    "--test-where",
    multiple=True,
    metavar="SQL",
    help="Test on the flows that meet this, and train on the others. May be repeated.",
)
@click.option(
    "--class-split",
    type=click.Choice(["popularity", "random"]),
    help="Test the rarest classes, or random ones.  [default: popularity]",
)
@click.option("--class-splits", type=int, metavar="N", help="Average over N random class splits.")
@click.option("--class-counts", metavar="BASE,VALIDATION,TEST", help="[default: 60%, 20%, 20%]")
@click.option("--test-classes", metavar="NAME,...", help="Test these, and train on the others.")
@click.option("--on", type=click.Choice(["test", "validation"]), help="Tune on validation.")
@click.option("--closed-set", is_flag=True, help="Train on all classes, and hold out captures.")
@click.option("--open-set", is_flag=True, help="Also test on classes that are not enrolled.")
@click.option(
    "--background",
    multiple=True,
    metavar="INPUT",
    help="Open set: traffic of none of the classes. Half is enrolled, and half tested.",
)
@click.option(
    "--false-alarms",
    type=float,
    metavar="SHARE",
    help=f"Open set: the unknown traffic that may get a name.  [default: {DEFAULT_FALSE_ALARMS}]",
)
@click.option(
    "--episodes-out", metavar="FILE.parquet", help="Also write each episode's rows and scores."
)
@click.option("--export", metavar="FOLDER", help="Also write CSV, LaTeX, PDF figures and a record.")
@click.option("--repeat", metavar="RECORD", help="Run an earlier evaluation again, and compare.")
@options.report
@options.as_json
@options.training
@click.pass_context
def command(context: click.Context, /, as_json: bool, **given: Any) -> None:
    """Compare methods in few-shot episodes, on later or other traffic, or as detectors.

    \b
    Examples:
      trafficfsl evaluate flows.parquet --method fingerprint cl-metaflow --shots 1,5
      trafficfsl evaluate flows.parquet --split time --export drift
      trafficfsl evaluate --model model.safetensors --test new.parquet
      trafficfsl evaluate --repeat drift
    """
    from trafficfsl import evaluate
    from trafficfsl.evaluation.record import citation
    from trafficfsl.storage import shown

    default = click.core.ParameterSource.DEFAULT
    typed = {name for name in given if context.get_parameter_source(name) != default}
    given = {name: value for name, value in given.items() if name in typed and value != ()}
    if "methods" in given:
        given["methods"] = [name for listed in given["methods"] for name in _names_in(listed)]
    result = evaluate(**given)
    if as_json:
        print(json.dumps(result.to_dict()))
    else:
        table(*result.rows(), title=f"{result.describe()}.")
        say(result.legend)
        say(citation(result.record))
    for text in result.notes:
        note(text)
    for output in ("episodes_out", "report", "export"):
        if output in given:
            note(f"Wrote {shown(given[output])}.")
