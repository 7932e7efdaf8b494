"""Runs a sensor."""

import os
from collections.abc import Generator, Sequence
from typing import Any

from trafficfsl.arguments import checked
from trafficfsl.models.model import Model
from trafficfsl.sensor.watching import Sensor
from trafficfsl.storage import PathLike


@checked
def watch(
    models: Model | PathLike | Sequence[Model | PathLike],
    source: PathLike,
    state: PathLike | None = None,
    once: bool = False,
    *,
    output: PathLike | None = None,
    local: str | Sequence[Any] | None = None,
) -> Generator[dict[str, Any], None, None]:
    """Follow a folder of captures, or a pipe, and yield the events as `trafficfsl watch` does.

    A model that is given as a path is read again when its file is replaced. With `state`, a later
    call goes on after the last event that this one gave. With `once`, it ends with the files that
    are there. `output` is a file to which the events are added too.
    """
    listed = [models] if isinstance(models, Model | str | os.PathLike) else list(models)
    return iter(Sensor(listed, source, state, output, once, local or ()))
