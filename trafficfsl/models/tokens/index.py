"""An inverted index of the enrolled flows, which finds how well a flow matches those of a class.

A match is a cosine of tokens under their IDF. The index follows from the support set alone, and is
built anew when a model is loaded.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.kernels import Array, Bytes, Floats, Int32s, Int64s, entry, kernel, unsigned
from trafficfsl.models.data.digests import digests_of, mixed
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, offsets_of
from trafficfsl.models.tokens.messages import PACKETS_READ, WeightedTokens, tokens_of
from trafficfsl.models.tokens.postings import (
    ADDED_LENGTH,
    ROUNDING,
    Postings,
    add_overlaps,
    joined_postings,
    number_of,
    postings_of,
)
from trafficfsl.threads import in_threads

MOST_INDEXED = 32_768  # flows of all classes
MOST_A_CLASS = 512
# A class's first form is what was enrolled. Each alert that an analyst confirmed is another, since
# a new variant would be lost among the old one's flows.
FORMS = 9
FIRST_FORM_LANDMARKS = 128
LATER_FORM_LANDMARKS = 8
LANDMARKS = FIRST_FORM_LANDMARKS + (FORMS - 1) * LATER_FORM_LANDMARKS
STEPS = 255  # of a stored match in a match of 1
LEAST_MATCH = 0.06  # up to it, a flow has no `landmarks` and no `exactness`
ONE_SIZE_WORTH = 0.1  # as a landmark, of a flow that only repeats one size, as DHCP does
SEARCHED_AT_ONCE = 2048  # flows, by one thread


class Matches(NamedTuple):
    """How flows match the class that was asked for each."""

    best: Floats  # with its closest enrolled flow
    exactness: Floats  # the largest share of an enrolled flow's match with itself
    refuting: Floats  # with the closest flow that is known not to be of it
    rival: Floats  # with the closest flow of the second class asked for
    landmarks: Bytes  # (flows, LANDMARKS), in STEPS

    @property
    def is_refuted(self) -> Array:
        return np.asarray((self.refuting > 0) & (self.refuting >= self.best - ROUNDING))


class Landmarks(NamedTuple):
    """The first members of each class, over which a group's coverage is taken."""

    weights: Array  # (classes, LANDMARKS), like the next two; those of a form sum to 1
    forms: Array
    self_matches: Array
    # For each class, from 0 to 1: how much of its tokens' weight the background leaves them.
    distinctness: Array


@dataclass(frozen=True)
class FlowIndex:
    """Members are in order of class. A class's own come first, and then those that refute it."""

    postings: list[Postings]  # for each of `tokens_of`
    bounds: Array  # 2 for each class: where its own members start, and its refuting ones; an end
    members: pl.DataFrame

    @staticmethod
    def of(examples: Examples, refuted: Examples | None = None) -> "FlowIndex":
        flows, members = _members(examples, refuted)
        sections = members["section"].to_numpy()
        background = examples.background.flows if examples.background else flows.take(slice(0))
        pairs = zip(tokens_of(flows), tokens_of(background))
        postings, kept = zip(*(postings_of(own, sections, common) for own, common in pairs))
        members = members.with_columns(self_match=postings[0].self_matches, kept=kept[0])
        bounds = np.searchsorted(sections, np.arange(2 * examples.class_count + 1)).astype(np.int32)
        return FlowIndex(list(postings), bounds, members)

    @functools.cached_property
    def landmarks(self) -> Landmarks:
        return _landmarks(self.members, len(self.bounds) // 2)

    def matches(self, tokens: list[WeightedTokens], labels: Array, rivals: Array) -> Matches:
        """A flow matches as well as its sizes or its names do. A rival of -1 is none."""
        asked = np.column_stack([labels, rivals]).astype(np.int32)
        best, exactness, refuting, rival = np.zeros((4, len(asked)), np.float32)
        stored = np.zeros(len(asked) * LANDMARKS, np.uint8)
        found = Matches(best, exactness, refuting, rival, stored)

        def search(rows: Array) -> None:
            overlaps = np.zeros(self.bounds[-1], np.float32)
            for own, postings in zip(tokens, self.postings):
                _search(own, rows, postings, self.bounds, asked.ravel(), overlaps, found)

        by_class = np.argsort(asked[:, 0], kind="stable")  # a class's postings stay in the cache
        in_threads(search, np.array_split(by_class, len(asked) // SEARCHED_AT_ONCE + 1))
        return found._replace(landmarks=stored.reshape(len(asked), LANDMARKS))


class Sieve:
    """Tells in one search which of several indexes each flow may match.

    It takes each token's least IDF. So it misses no match, and is exact where the IDFs agree.
    """

    def __init__(self, indexes: Sequence[FlowIndex]) -> None:
        self._bounds = offsets_of(np.array([each.bounds[-1] for each in indexes])).astype(np.int32)
        kinds = zip(*(each.postings for each in indexes))
        self._postings = [joined_postings(postings, self._bounds) for postings in kinds]

    def may_match(self, tokens: list[WeightedTokens], least: float) -> Array:
        """Return (indexes, flows): whether the closest member may match more than `least`."""
        count = len(tokens[0].offsets) - 1
        found = np.zeros((len(self._bounds) - 1, count), np.uint8)
        threshold = np.full(1, least, np.float32)

        def sift(rows: Array) -> None:
            overlaps = np.zeros(self._bounds[-1], np.float32)
            for own, postings in zip(tokens, self._postings):
                _sift(own, rows, postings, self._bounds, threshold, overlaps, found.ravel())

        in_threads(sift, np.array_split(np.arange(count), count // SEARCHED_AT_ONCE + 1))
        return found.view(bool)


def indexed(examples: Examples) -> Examples:
    """Return as many as an index takes, chosen by content: the order of enrolment has no say."""
    most = int(np.clip(MOST_INDEXED // examples.class_count, 1, MOST_A_CLASS))
    return examples.take(examples.first_by_digest(most))


def _members(examples: Examples, refuted: Examples | None) -> tuple[Flows, pl.DataFrame]:
    """Return distinct flows in the index's order, and a row about each."""
    parts = [examples, *([refuted] if refuted else [])]
    flows = Flows.join([part.flows.take(slice(None), PACKETS_READ) for part in parts])
    digests = digests_of(flows, with_gaps=False)
    for names in flows.names.T:
        digests = mixed(digests, names.astype(np.uint64))
    rows = pl.concat(
        pl.DataFrame(
            {
                "section": 2 * part.labels.astype(np.int64) + is_refuting,
                "alert": np.where(part.is_confirmed, part.captures + 1, 0).astype(np.int64),
                "weight": part.weights.astype(np.float64),
            }
        )
        for is_refuting, part in enumerate(parts)
    )
    worth = np.where(flows.changes(flows.sizes) > 0, 1, ONE_SIZE_WORTH)
    alert = pl.col("alert")
    form = (
        pl.when(alert > 0).then(alert.rank("dense").over("section") % (FORMS - 1) + 1).otherwise(0)
    )
    room = pl.when(pl.col("form") == 0).then(FIRST_FORM_LANDMARKS).otherwise(LATER_FORM_LANDMARKS)
    has_room = pl.int_range(pl.len()).over("section", "form") < room
    members = (
        rows.lazy()
        .with_row_index("row")
        .with_columns(digest=digests, form=form, weight=pl.col("weight") * pl.Series(worth))
        .group_by("section", "form", "digest")
        .agg(pl.min("row"), pl.sum("weight").round(3))
        .sort(-pl.col("weight"), "digest", "form")
        .with_columns(is_landmark=has_room & (pl.col("section") % 2 == 0))
        .sort("section", ~pl.col("is_landmark"), maintain_order=True)
        .collect(engine="in-memory")  # starting the streaming one takes longer than the query
    )
    return flows.take(members["row"].to_numpy()), members


def _landmarks(members: pl.DataFrame, class_count: int) -> Landmarks:
    # A flow that recurs counts more, but must not drown all else that the class does.
    root = pl.col("weight").sqrt()
    chosen = members.filter("is_landmark").with_columns(
        label=pl.col("section") // 2,
        place=pl.int_range(pl.len()).over("section"),
        weight=root / root.sum().over("section", "form"),
        kept=(root * pl.col("kept")).sum().over("section") / root.sum().over("section"),
    )

    def table(name: str, kind: type, empty: float = 0) -> Array:
        values: Array = np.full((class_count, LANDMARKS), empty, kind)
        values[chosen["label"].to_numpy(), chosen["place"].to_numpy()] = chosen[name].to_numpy()
        return values

    return Landmarks(
        weights=table("weight", np.float32),
        forms=table("form", np.int32),
        self_matches=table("self_match", np.float32, 1),
        distinctness=table("kept", np.float64, 1)[:, 0],
    )


@entry
def _search(
    tokens: WeightedTokens,
    rows: Int64s,
    postings: Postings,
    bounds: Int32s,
    asked: Int32s,
    overlaps: Floats,
    out: Matches,
) -> int:
    """Raise `out` to what is found. `asked` has each flow's class and rival; `overlaps` are 0."""
    shift = 32 - int(math.log2(len(postings.ranges) - 1))
    for flow in rows:
        first = bounds[2 * asked[2 * flow]]
        refuting = bounds[2 * asked[2 * flow] + 1]
        end = bounds[2 * asked[2 * flow] + 2]
        rival = asked[2 * flow + 1]
        rival_first = bounds[2 * max(rival, 0)]
        rival_end = bounds[2 * rival + 1] if rival >= 0 else rival_first
        length = ADDED_LENGTH
        found = 0
        for token in tokens.items[tokens.offsets[flow] : tokens.offsets[flow + 1]]:
            number = number_of(token.key, postings, shift)
            if number < 0:
                length += token.weight
                continue
            length += token.weight * postings.idf[unsigned(number)]
            root = np.float32(math.sqrt(token.weight))
            found += add_overlaps(postings, number, root, first, end, overlaps)
            found += add_overlaps(postings, number, root, rival_first, rival_end, overlaps)
        if found == 0:
            continue
        scale = 1 / math.sqrt(length)
        own = overlaps[first:refuting]
        best = scale * _largest(own)
        if best > LEAST_MATCH:
            stored = out.landmarks[flow * LANDMARKS : (flow + 1) * LANDMARKS]
            scales = postings.scales[first:refuting]
            for place in range(min(len(own), LANDMARKS)):
                # A short flow must not gain by its shortness, or one size could cover a class.
                match = own[place] * min(np.float32(scale), scales[place])
                stored[place] = max(stored[place], int(match * STEPS))
            exactness = _largest_share(own, postings.self_matches[first:refuting])
            out.exactness[flow] = max(out.exactness[flow], scale * exactness)
        out.best[flow] = max(out.best[flow], best)
        _clear(own)
        out.refuting[flow] = max(out.refuting[flow], scale * _taken(overlaps[refuting:end]))
        out.rival[flow] = max(out.rival[flow], scale * _taken(overlaps[rival_first:rival_end]))
    return 0


@entry
def _sift(
    tokens: WeightedTokens,
    rows: Int64s,
    postings: Postings,
    bounds: Int32s,
    least: Floats,
    overlaps: Floats,
    out: Bytes,
) -> int:
    shift = 32 - int(math.log2(len(postings.ranges) - 1))
    for flow in rows:
        length = ADDED_LENGTH
        found = 0
        for token in tokens.items[tokens.offsets[flow] : tokens.offsets[flow + 1]]:
            number = number_of(token.key, postings, shift)
            if number < 0:
                length += token.weight
                continue
            length += token.weight * postings.idf[unsigned(number)]
            root = np.float32(math.sqrt(token.weight))
            found += add_overlaps(postings, number, root, 0, len(overlaps), overlaps)
        if found == 0:
            continue
        needed = least[0] * math.sqrt(length)
        # Most flows match nothing, which one long loop tells sooner than many short ones.
        for index in range(len(bounds) - 1 if _largest(overlaps) > needed else 0):
            if _largest(overlaps[bounds[index] : bounds[index + 1]]) > needed:
                out[index * (len(tokens.offsets) - 1) + flow] = 1
        _clear(overlaps)
    return 0


@kernel
def _largest_share(overlaps: Floats, wholes: Floats) -> float:
    largest = np.int32(0)
    for place in range(len(overlaps)):
        largest = max(largest, _bits_of(overlaps[place] / wholes[place]))
    return float(np.int32(largest).view(np.float32))


@kernel
def _largest(overlaps: Floats) -> float:
    largest = np.int32(0)
    for place in range(len(overlaps)):
        largest = max(largest, _bits_of(overlaps[place]))
    return float(np.int32(largest).view(np.float32))


@kernel
def _taken(overlaps: Floats) -> float:
    """Return the largest, and leave zeros."""
    largest = _largest(overlaps)
    _clear(overlaps)
    return largest


@kernel
def _clear(overlaps: Floats) -> None:
    for place in range(len(overlaps)):
        overlaps[place] = 0


@kernel
def _bits_of(value: float) -> np.int32:
    """Positive floats are in the order of their bits, whose maximum takes vector instructions."""
    return np.float32(value).view(np.int32)
