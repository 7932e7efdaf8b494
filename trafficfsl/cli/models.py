"""What the commands that write a model share."""

import os
from typing import TYPE_CHECKING

from trafficfsl.cli.printing import count, say

if TYPE_CHECKING:
    from trafficfsl import Model


def say_written(model: "Model", output: str) -> None:
    """Say what the model holds, and what to expect of it."""
    from trafficfsl.storage import shown

    enrolments = model.enrolments
    classes = count(len(model.classes), "class")
    flows = count(sum(each.flows for each in enrolments if each.origin != "adapt"), "flow")
    background = sum(each.background_flows for each in enrolments)
    beside = f", and {count(background, 'flow')} of background" if background else ""
    say(f"Wrote {shown(output)}: {model.method}, with {classes} from {flows}{beside}.")
    say(str(model.expectation))


def is_same_file(first: str, second: str) -> bool:
    from trafficfsl.storage import locate

    one = locate(first)
    other = locate(second)
    if one.is_local and other.is_local:
        return other.exists() and os.path.samefile(one.path, other.path)
    return one.path == other.path
