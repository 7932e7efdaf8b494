"""Reads a user's flows into a support set, and keeps out those that it has already."""

import dataclasses
import logging
from typing import Any

import numpy as np
import polars as pl

from trafficfsl import network
from trafficfsl.errors import TrafficError
from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.identities import (
    Identities,
    identities_of,
    text_hashes,
)
from trafficfsl.models.data.labelled import class_numbers
from trafficfsl.models.data.reader import FlowReader, has_payload
from trafficfsl.models.data.support import NOBODY, USERS_BACKGROUND, Origin, StoredFlows, SupportSet
from trafficfsl.models.groups.notes import busy_until

log = logging.getLogger(__name__)


def first_support(frame: pl.DataFrame, reader: FlowReader) -> SupportSet:
    classes, labels = class_numbers(frame)
    members, _ = stored_flows(frame, reader, labels, enrolment=1)
    is_repeat = _is_repeat(members)
    _say_skipped(is_repeat, "came twice")
    return SupportSet.of(classes, members.without(is_repeat))


def with_labelled(
    support: SupportSet,
    frame: pl.DataFrame,
    reader: FlowReader,
    enrolment: int,
    origin: Origin = Origin.ENROLL,
) -> SupportSet:
    classes, labels = class_numbers(frame, support.classes)
    return with_members(support, classes, *stored_flows(frame, reader, labels, enrolment), origin)


def with_members(
    support: SupportSet,
    classes: list[str],
    members: StoredFlows,
    identities: Identities,
    origin: Origin,
) -> SupportSet:
    is_repeat = _is_repeat(members) | _is_enrolled(support, classes, members.labels, identities)
    _say_skipped(is_repeat, "are enrolled already")
    return support.adding(classes, members.without(is_repeat), origin)


def with_background(
    support: SupportSet, frame: pl.DataFrame, reader: FlowReader, enrolment: int
) -> SupportSet:
    present = has_payload(frame)
    if not present.any():
        raise TrafficError(
            "The background has no flow with a payload. Check it, and any condition on it."
        )
    labels = np.full(np.count_nonzero(present), USERS_BACKGROUND, np.int32)
    background, _ = stored_flows(frame.filter(present), reader, labels, enrolment)
    places: dict[str, Any] = {own.name: own.to_numpy() for own in _places(frame).filter(present)}
    background = dataclasses.replace(background, **places)
    if shared := np.isin(background.identities, support.members.identities).sum():
        log.info(f"Left {shared:,} flows out of the background, since they are enrolled.")
    return support.adding_background(background.without(_is_repeat(background)), Origin.ENROLL)


def _places(frame: pl.DataFrame) -> pl.DataFrame:
    """Return each flow's machines as numbers, and its times since the first flow."""
    endpoints = network.endpoints_of(frame)
    site = network.Network()
    site.add(endpoints)
    owners = site.owners().with_columns(pl.col("machine").rank("dense"))

    def numbers(end: str, known: pl.DataFrame) -> pl.Expr:
        return pl.col(end).replace_strict(known["endpoint"], known["machine"], default=None)

    first = pl.min("start")
    places = endpoints.with_columns(frame.select(end=busy_until(frame)).to_series()).select(
        clients=numbers("client", owners),
        servers=numbers("server", owners.filter("is_local")),
        starts=pl.col("start") - first,
        ends=pl.col("end") - first,
    )
    return places.cast(pl.Int64).fill_null(NOBODY)


def stored_flows(
    frame: pl.DataFrame, reader: FlowReader, labels: Array, enrolment: int
) -> tuple[StoredFlows, Identities]:
    flows = reader.read_beside(frame)
    identities = identities_of(flows, frame)
    stored = StoredFlows.of(Examples(flows, labels, text_hashes(frame, "capture"), 0), enrolment)
    return dataclasses.replace(stored, identities=identities.numbers), identities


def _is_repeat(stored: StoredFlows) -> Array:
    return ~stored.keys.is_first_distinct().to_numpy()


def _is_enrolled(support: SupportSet, classes: list[str], labels: Array, new: Identities) -> Array:
    """Tell which flows the model has under the same label. Raise if it has one under another."""
    is_users = ~support.is_adapted
    members = support.members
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
