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
    """Follow captures as they are written, and yield the events of `trafficfsl watch` as dicts.

    Args:
        models: Models or their files. A file is read again when it is replaced.
        source: The folder that a recorder writes to, or "-" for a pipe.
        state: A folder from which a later call resumes, after the last event of this one.
        once: End with the files that are there now.
        output: A file to which the events are added too.
        local: The site's networks, such as "10.0.0.0/8". By default the traffic tells them.

    >>> events = list(trafficfsl.watch(model, "examples/mqtt", once=True))
    >>> {event["rule"]["name"] for event in events if event["event"]["kind"] == "alert"}
    {'mqtt'}
    """
    listed = [models] if isinstance(models, Model | str | os.PathLike) else list(models)
    return iter(Sensor(listed, source, state, output, once, local or ()))
