import json
import os
from typing import Any

import click

from trafficfsl.cli import options
from trafficfsl.cli.printing import note, say, table
from trafficfsl.models.methods.registry import DEFAULT_METHOD, METHODS
from trafficfsl.models.options import DEFAULT_FALSE_ALARMS


def _is_method_or_model(word: str) -> bool:
    if word in METHODS or word.endswith(".safetensors"):
        return True
    is_path = os.path.exists(word) or "/" in word or "." in word
    return not (is_path or word.startswith("-"))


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
@click.argument("flows", nargs=-1, required=True)
@click.option(
    "--method",
    "--model",
    "methods",
    multiple=True,
    metavar="NAME|MODEL...",
    help=f"Methods, or saved models.  [default: {DEFAULT_METHOD}]",
)
@click.option("--ways", type=int, default=5, show_default=True, help="Classes in an episode.")
@click.option("--shots", default="1,5", show_default=True, help="Enrolled flows a class.")
@click.option("--queries", type=int, default=20, show_default=True, help="Tested flows a class.")
@click.option("--episodes", type=int, help="[default: 1000, or 30 in an open set]")
@click.option(
    "--split",
    type=click.Choice(["capture", "flow"]),
    default="capture",
    show_default=True,
    help="Keep support and queries in different captures, or mix them as the papers do.",
)
@click.option(
    "--class-split",
    type=click.Choice(["popularity", "random"]),
    default="popularity",
    show_default=True,
    help="Test the rarest classes, or random ones.",
)
@click.option("--class-splits", type=int, metavar="N", help="Average over N random class splits.")
@click.option("--class-counts", metavar="BASE,VALIDATION,TEST", help="[default: 60%, 20%, 20%]")
@click.option("--test-classes", metavar="NAME,...", help="Test these, and train on the others.")
@click.option("--on", type=click.Choice(["test", "validation"]), help="Tune on validation.")
@click.option("--closed-set", is_flag=True, help="Train on all classes, and hold out captures.")
@click.option("--open-set", is_flag=True, help="Also test on classes that are not enrolled.")
@click.option(
    "--false-alarms",
    type=float,
    metavar="SHARE",
    help=f"Open set: the unknown traffic that may get a name.  [default: {DEFAULT_FALSE_ALARMS}]",
)
@click.option(
    "--episodes-out", metavar="FILE.parquet", help="Also write each episode's rows and scores."
)
@options.report
@options.as_json
@options.training
def command(flows: tuple[str, ...], methods: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Compare methods on the same few-shot episodes of classes that they never trained on.

    \b
    Example:
      trafficfsl evaluate flows.parquet --method fingerprint cl-metaflow --shots 1,5
    """
    from trafficfsl import evaluate
    from trafficfsl.storage import shown

    names = [name for listed in methods for name in listed.split(",")] or [DEFAULT_METHOD]
    result = evaluate(flows, names, **given)
    if as_json:
        print(json.dumps(result.to_dict()))
    else:
        table(*result.rows(), title=f"{result.describe()}.")
        say(result.legend)
    for text in result.notes:
        note(text)
    for output in (given["episodes_out"], given["report"]):
        if output:
            note(f"Wrote {shown(output)}.")
