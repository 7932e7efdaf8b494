"""Reads a user's flows into a model's contents, and keeps out those that it has already."""

import logging

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.kernels import Array
from trafficfsl.models.contents import USERS_BACKGROUND, Contents, Origin
from trafficfsl.models.data.identities import Identities, identities_of, text_hashes
from trafficfsl.models.data.kept import KeptFlows
from trafficfsl.models.data.labelled import class_numbers
from trafficfsl.models.data.reader import FlowReader, has_payload

log = logging.getLogger(__name__)


def first_contents(frame: pl.DataFrame, reader: FlowReader) -> Contents:
    classes, labels = class_numbers(frame)
    members, _ = kept_flows(frame, reader, labels, enrolment=1)
    is_repeat = _is_repeat(members)
    _say_skipped(is_repeat, "came twice")
    return Contents.of(classes, members.without(is_repeat))


def with_labelled(
    contents: Contents, frame: pl.DataFrame, reader: FlowReader, enrolment: int
) -> Contents:
    classes, labels = class_numbers(frame, contents.classes)
    members, identities = kept_flows(frame, reader, labels, enrolment)
    is_repeat = _is_repeat(members) | _is_enrolled(contents, classes, labels, identities)
    _say_skipped(is_repeat, "are enrolled already")
    return contents.adding(classes, members.without(is_repeat))


def with_background(
    contents: Contents, frame: pl.DataFrame, reader: FlowReader, enrolment: int
) -> Contents:
    usable = frame.filter(has_payload(frame))
    if usable.is_empty():
        raise TrafficError(
            "The background has no flow with a payload. Check it, and any --background-where."
        )
    labels = np.full(len(usable), USERS_BACKGROUND, np.int32)
    background, _ = kept_flows(usable, reader, labels, enrolment)
    if shared := np.isin(background.identities, contents.members.identities).sum():
        log.info(f"Left {shared:,} flows out of the background, since they are enrolled.")
    origin = contents.enrolments.get(enrolment, Origin.ENROLL)
    return contents.adding_background(background.without(_is_repeat(background)), origin)


def kept_flows(
    frame: pl.DataFrame, reader: FlowReader, labels: Array, enrolment: int
) -> tuple[KeptFlows, Identities]:
    flows = reader.read_beside(frame)
    identities = identities_of(flows, frame)
    kept = KeptFlows(
        flows=flows,
        labels=labels,
        weights=np.ones(len(flows), np.float32),
        captures=text_hashes(frame, "capture").astype(np.int64),
        identities=identities.numbers,
        enrolments=np.full(len(flows), enrolment, np.int32),
    )
    return kept, identities


def _is_repeat(kept: KeptFlows) -> Array:
    frame = pl.DataFrame({"identity": kept.identities, "label": kept.labels})
    return frame.select(~pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()


def _is_enrolled(contents: Contents, classes: list[str], labels: Array, new: Identities) -> Array:
    """Tell which flows the model has under the same label. Raise if it has one under another."""
    is_users = ~contents.is_adapted
    members = contents.members
    old = pl.DataFrame({"identity": members.identities[is_users], "old": members.labels[is_users]})
    asked = pl.DataFrame({"identity": new.numbers, "new": labels, "sure": new.is_distinctive})
    asked = asked.with_row_index("row")
    # A flow may have been enrolled from a table that told only its series.
    by_series = asked.with_columns(identity=new.of_series).filter("sure")
    found = pl.concat([asked, by_series]).join(old, on="identity")
    is_enrolled = np.zeros(len(labels), bool)
    is_enrolled[found.filter(pl.col("old") == pl.col("new"))["row"].to_numpy()] = True
    others = found.filter(pl.col("sure") & ~is_enrolled[found["row"].to_numpy()]).sort("row")
    if len(others):
        old_name = classes[others["old"][0]]
        raise TrafficError(
            f"{others['row'].n_unique():,} of these flows are enrolled already under another "
            f"label, such as {old_name!r} and not {classes[others['new'][0]]!r}. "
            "Rename or forget that class, or leave those flows out."
        )
    return is_enrolled


def _say_skipped(is_skipped: Array, reason: str) -> None:
    if count := is_skipped.sum():
        log.info(f"Skipped {count:,} of {len(is_skipped):,} flows, which {reason}.")
