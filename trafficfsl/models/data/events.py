"""Finds the activities that an analyst names among a sensor's events, and reads their flows."""

import contextlib
import io
import json
import os
import re
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import polars as pl

from trafficfsl.errors import TrafficError, TrafficWarning, UsageError, list_some
from trafficfsl.storage import PathLike, kind_of, locate, shown
from trafficfsl.table.columns import no_rows
from trafficfsl.table.reading import to_frame
from trafficfsl.table.schema import SCHEMA
from trafficfsl.table.series_rules import check_series

Event: TypeAlias = Mapping[str, Any]
Events: TypeAlias = PathLike | Iterable[Event]
SIGNS_OF_EDITING = (AttributeError, LookupError, TypeError, ValueError, pl.exceptions.PolarsError)


class Alert(NamedTuple):
    id: str
    label: str
    model: str  # that raised it
    flows: pl.DataFrame  # rows of a flow table, with nulls for what the events leave out


def alerts_in(events: Events, ids: Collection[str]) -> list[Alert]:
    """Return the activity of each id, in their order."""
    is_file = isinstance(events, str | os.PathLike)
    found: dict[str, list[Event]] = {each: [] for each in ids}
    for event in _events_in_file(events, ids) if is_file else events:  # type: ignore[arg-type,union-attr]
        if not isinstance(event, Mapping):
            raise UsageError("events must be a file that `watch` wrote, or the dicts it yielded.")
        if isinstance(own := _field(event, "event.id"), str) and own in found:
            found[own].append(event)
    if missing := [repr(each) for each, own in found.items() if not own]:
        place = f"in {shown(events)}" if is_file else "among these"  # type: ignore[arg-type]
        raise TrafficError(
            f"No event {place} has the id {list_some(missing)}. Give the whole `event.id` of an "
            "activity, and the events that `trafficfsl watch` wrote."
        )
    return [_alert(each, own) for each, own in found.items()]


def _events_in_file(path: PathLike, ids: Collection[str]) -> Iterator[Any]:
    """Parse only what mentions an id. So the size of the file, or damage elsewhere, is no bar."""
    mention = re.compile("|".join(map(re.escape, ids)))
    decoder = json.JSONDecoder()
    with _opened(path) as lines:
        for number, text in _documents(lines):
            if not (mentioned := mention.search(text)):
                continue
            try:
                document, _ = decoder.raw_decode(text.lstrip())
            except (ValueError, RecursionError):
                raise TrafficError(
                    f"{shown(path)}, line {number:,}: the event {mentioned[0]} is cut short, or is "
                    "not JSON. If a sensor is writing it, try again; otherwise delete that line."
                ) from None
            listed = document if isinstance(document, list) else [document]
            yield from (each for each in listed if isinstance(each, dict))


def _opened(path: PathLike) -> contextlib.AbstractContextManager[Iterable[str]]:
    if path == "-":
        return contextlib.nullcontext(sys.stdin)
    place = locate(path)
    if not place.exists() or place.is_folder():
        raise TrafficError(f"There is no file {place}. Name the one that `watch -o` wrote.")
    if kind := kind_of(place):
        raise TrafficError(f"{place} is {kind}. Name the events that `watch -o` wrote.")
    stream = place.filesystem.open_input_stream(place.path)  # unpacks a rotated log
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")


def _documents(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield each JSON value with its line's number. One that jq has indented has many lines."""
    first = 1
    held: list[str] = []
    for number, line in enumerate(lines, 1):
        is_indented = bool(held) and held[0].strip() in ("{", "[")
        if not is_indented or line.startswith("{"):
            yield first, "".join(held)
            first = number
            held = []
        held.append(line)
    yield first, "".join(held)


def _field(event: Any, name: str) -> Any:
    for part in name.split("."):
        event = event.get(part) if isinstance(event, Mapping) else None
    return event


def _alert(event_id: str, events: list[Event]) -> Alert:
    action = str(_field(events[0], "event.action"))
    if action.startswith(("host-", "stats")):
        raise TrafficError(
            f"{event_id} is a {action} event, which holds no flows: feedback is for activities. "
            "To teach a model a machine, give its traffic to `enroll`, or to `enroll --background`."
        )
    # The end has the flows as they finished, and wins, wherever it stands in the file.
    events = sorted(events, key=_is_end)
    try:
        flows = _frame_of(events)
        label = events[-1]["rule"]["name"]
    except SIGNS_OF_EDITING:
        raise TrafficError(
            f"The event {event_id} lacks rule.name, trafficfsl.flows or trafficfsl.settings, or "
            "has them in another form. Give it as `trafficfsl watch` wrote it."
        ) from None
    check_series(flows, f"The flows of the event {event_id}")
    count = _field(events[-1], "trafficfsl.flow_count")
    if not _is_end(events[-1]) or (isinstance(count, int) and count > len(flows)):
        later = "" if _is_end(events[-1]) else " Give it again with its activity-ended event."
        warnings.warn(
            f"The events hold only a part of the activity {event_id}, and feedback is on that "
            f"part alone.{later}",
            TrafficWarning,
            stacklevel=2,
        )
    return Alert(event_id, str(label), str(_field(events[-1], "rule.ruleset")), flows)


def _is_end(event: Event) -> bool:
    return bool(_field(event, "event.action") == "activity-ended")


def _frame_of(events: list[Event]) -> pl.DataFrame:
    flows = {}
    for event in events:
        settings = event["trafficfsl"]["settings"]
        text = settings if isinstance(settings, str) else json.dumps(settings)
        for flow in event["trafficfsl"]["flows"]:
            flows[flow.get("community_id"), flow["start_time"]] = flow | {"settings": text}
    if not flows:
        raise ValueError
    schema = to_frame(no_rows(SCHEMA)).schema
    # Numbers are read as floats, so that a size which is not whole is named, and not rounded.
    lists = {name: pl.List(pl.Float64) for name, kind in schema.items() if kind.is_nested()}
    texts = dict.fromkeys(("start_time", "settings"), pl.String)
    frame = pl.DataFrame(list(flows.values()), {**schema, **lists, **texts})
    return frame.with_columns(pl.col("start_time").str.to_datetime(time_unit="us", time_zone="UTC"))
