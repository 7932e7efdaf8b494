"""An inverted index of the enrolled flows, which finds how well a flow matches those of a class.

A match is a cosine of tokens under their IDF. The index follows from the support set alone, and is
built anew when a model is loaded.
"""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import polars as pl

from trafficfsl.kernels import Array, Bytes, Floats, Int32s, entry, kernel, unsigned, widen
from trafficfsl.models.data.digests import digests_of, mixed
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, offsets_of
from trafficfsl.models.tokens.messages import PACKETS_READ, WeightedTokens, tokens_of

MOST_INDEXED = 32_768  # flows of all classes
MOST_A_CLASS = 512
LANDMARKS = 128  # the first members of a class, over which a group's coverage is taken
STEPS = 255  # of a stored match in a match of 1
# Added to each squared length, so that a flow of few sizes cannot match anything well.
ADDED_LENGTH = 4.0
ROUNDING = 1e-5


class Postings(NamedTuple):
    keys: Annotated[Array, np.dtype(np.uint32)]  # sorted
    idf: Floats
    starts: Int32s  # of each key's postings, and an end
    ranges: Int32s  # where each of 2**n equal ranges of keys starts, and an end
    members: Int32s  # in order, within a key
    values: Floats  # the token's part of the member's unit vector, times the root of its IDF


class Matches(NamedTuple):
    """How flows match the class that was asked for each."""

    best: Floats  # with its closest enrolled flow
    refuting: Floats  # with the closest flow that is known not to be of it
    rival: Floats  # with the closest flow of the second class asked for
    landmarks: Bytes  # (flows, LANDMARKS), in STEPS

    @property
    def is_refuted(self) -> Array:
        return np.asarray((self.refuting > 0) & (self.refuting >= self.best - ROUNDING))


@dataclass(frozen=True)
class FlowIndex:
    """Members are in order of class. A class's own come first, and then those that refute it."""

    postings: list[Postings]  # for each of `tokens_of`
    bounds: Array  # 2 for each class: where its own members start, and its refuting ones; an end
    landmark_weights: Array  # (classes, LANDMARKS); a row sums to 1

    @staticmethod
    def of(examples: Examples, refuted: Examples | None = None) -> "FlowIndex":
        flows, sections, weights = _members(examples, refuted)
        bounds = np.searchsorted(sections, np.arange(2 * examples.class_count + 1))
        places = np.arange(len(sections)) - bounds[sections]
        is_landmark = (sections % 2 == 0) & (places < LANDMARKS)
        shares = np.zeros((examples.class_count, LANDMARKS), np.float32)
        # A flow that recurs counts more, but must not drown all else that the class does.
        shares[sections[is_landmark] // 2, places[is_landmark]] = np.sqrt(weights[is_landmark])
        shares /= shares.sum(axis=1, keepdims=True).clip(min=ROUNDING)

        background = examples.background.flows if examples.background else flows.take(slice(0))
        pairs = zip(tokens_of(flows), tokens_of(background))
        postings = [_postings(own, sections, common) for own, common in pairs]
        return FlowIndex(postings, bounds.astype(np.int32), shares)

    def matches(self, tokens: list[WeightedTokens], labels: Array, rivals: Array) -> Matches:
        """A flow matches as well as its sizes or its names do. A rival of -1 is none."""
        found = _no_matches(len(labels), LANDMARKS)
        asked = np.column_stack([labels, rivals]).astype(np.int32).ravel()
        for own, postings in zip(tokens, self.postings):
            _search(own, postings, self.bounds, asked, self._room(), found)
        return found._replace(landmarks=found.landmarks.reshape(-1, LANDMARKS))

    def best_matches(self, tokens: list[WeightedTokens]) -> Array:
        """Return each flow's match with the closest member of any class."""
        count = len(tokens[0].offsets) - 1
        found = _no_matches(count, 0)
        as_one_class = np.array([0, self.bounds[-1], self.bounds[-1]], np.int32)
        asked = np.tile(np.array([0, -1], np.int32), count)
        for own, postings in zip(tokens, self.postings):
            _search(own, postings, as_one_class, asked, self._room(), found)
        return found.best

    def _room(self) -> Array:
        return np.zeros(self.bounds[-1], np.float32)


def _no_matches(count: int, landmarks: int) -> Matches:
    best, refuting, rival = np.zeros((3, count), np.float32)
    return Matches(best, refuting, rival, np.zeros(count * landmarks, np.uint8))


def _members(examples: Examples, refuted: Examples | None) -> tuple[Flows, Array, Array]:
    """Return distinct flows in the index's order, each with its section and how often it came.

    They are chosen by their content, so that the order of enrolment has no say.
    """
    most = int(np.clip(MOST_INDEXED // examples.class_count, 1, MOST_A_CLASS))
    rows = examples.first_by_digest(most)
    flows = examples.flows.take(rows, PACKETS_READ)
    sections = 2 * examples.labels[rows]
    weights = examples.weights[rows]
    if refuted:
        flows = Flows.join([flows, refuted.flows.take(slice(None), PACKETS_READ)])
        sections = np.append(sections, 2 * refuted.labels + 1)
        weights = np.append(weights, refuted.weights)
    digests = digests_of(flows, with_gaps=False)
    for names in flows.names.T:
        digests = mixed(digests, names.astype(np.uint64))
    distinct = (
        pl.DataFrame({"section": sections, "digest": digests, "weight": weights})
        .with_row_index("row")
        .group_by("section", "digest")
        .agg(pl.min("row"), pl.col("weight").cast(pl.Float64).sum().round(3))
        .sort("section", -pl.col("weight"), "digest")
    )
    rows, sections, weights = (distinct[name].to_numpy() for name in ("row", "section", "weight"))
    return flows.take(rows), sections, weights


def _postings(own: WeightedTokens, sections: Array, background: WeightedTokens) -> Postings:
    # Sorting a key and a place as one number is several times as fast as `argsort`.
    places = np.arange(len(own.items), dtype=np.uint64)
    order = np.sort(own.items["key"].astype(np.uint64) << np.uint64(32) | places).astype(np.uint32)
    own_keys = own.items["key"][order]
    members = own.rows[order]
    common_keys, common_counts = _tallied(np.sort(background.items["key"]))
    keys, _ = _tallied(np.sort(np.append(_tallied(own_keys)[0], common_keys)))
    numbers = np.searchsorted(keys, own_keys)

    in_section = sections[members]
    is_first = np.diff(numbers * (sections.max() + 1) + in_section, prepend=-1) != 0
    class_counts = np.bincount(numbers[is_first & (in_section % 2 == 0)], minlength=len(keys))
    frequencies = class_counts.clip(min=1).astype(np.float32)
    frequencies[np.searchsorted(keys, common_keys)] += np.sqrt(common_counts)
    idf = 1 / frequencies

    weights = own.items["weight"][order] * idf[numbers]
    lengths = np.bincount(members, weights, len(sections)) + ADDED_LENGTH
    bits = max(len(keys).bit_length(), 1)
    return Postings(
        keys=keys,
        idf=idf,
        starts=offsets_of(np.bincount(numbers, minlength=len(keys))).astype(np.int32),
        ranges=offsets_of(np.bincount(keys >> (32 - bits), minlength=1 << bits)).astype(np.int32),
        members=members,
        values=np.sqrt(weights * idf[numbers] / lengths[members]).astype(np.float32),
    )


def _tallied(ordered: Array) -> tuple[Array, Array]:
    """Return the distinct values of a sorted array, and how often each occurs."""
    firsts = np.flatnonzero(np.diff(ordered.astype(np.int64), prepend=-1))
    return ordered[firsts], np.diff(firsts, append=len(ordered))


@entry
def _search(
    tokens: WeightedTokens,
    postings: Postings,
    bounds: Int32s,
    asked: Int32s,
    overlaps: Floats,
    out: Matches,
) -> int:
    """Raise `out` to what is found. `asked` has each flow's class and rival; `overlaps` are 0."""
    shift = 32 - int(math.log2(len(postings.ranges) - 1))
    width = len(out.landmarks) // max(len(out.best), 1)
    for flow in range(len(out.best)):
        first = bounds[2 * asked[2 * flow]]
        refuting = bounds[2 * asked[2 * flow] + 1]
        end = bounds[2 * asked[2 * flow] + 2]
        rival = asked[2 * flow + 1]
        rival_first = bounds[2 * max(rival, 0)]
        rival_end = bounds[2 * rival + 1] if rival >= 0 else rival_first
        length = ADDED_LENGTH
        found = 0
        for token in tokens.items[tokens.offsets[flow] : tokens.offsets[flow + 1]]:
            number = _number_of(token.key, postings, shift)
            if number < 0:
                length += token.weight
                continue
            length += token.weight * postings.idf[unsigned(number)]
            root = np.float32(math.sqrt(token.weight))
            found += _add_overlaps(postings, number, root, first, end, overlaps)
            found += _add_overlaps(postings, number, root, rival_first, rival_end, overlaps)
        if found == 0:
            continue
        scale = 1 / math.sqrt(length)
        stored = out.landmarks[flow * width : (flow + 1) * width]
        own = overlaps[first:refuting]
        for place in range(min(len(own), width)):
            stored[place] = max(stored[place], int(own[place] * scale * STEPS))
        out.best[flow] = max(out.best[flow], scale * _taken(own))
        out.refuting[flow] = max(out.refuting[flow], scale * _taken(overlaps[refuting:end]))
        out.rival[flow] = max(out.rival[flow], scale * _taken(overlaps[rival_first:rival_end]))
    return 0


@kernel
def _number_of(key: int, postings: Postings, shift: int) -> int:
    """Return the key's place in the index, or -1."""
    key_range = widen(key) >> shift
    start = widen(postings.ranges[unsigned(key_range)])
    for number in range(start, widen(postings.ranges[unsigned(key_range + 1)])):
        if postings.keys[unsigned(number)] == key:
            return number
    return -1


@kernel
def _add_overlaps(
    postings: Postings, number: int, root: float, first: int, end: int, overlaps: Floats
) -> int:
    """Credit the members from `first` to `end` that have the token, and count them."""
    low = widen(postings.starts[unsigned(number)])
    stop = widen(postings.starts[unsigned(number + 1)])
    high = stop
    while low < high:
        middle = (low + high) >> 1
        if postings.members[unsigned(middle)] < first:
            low = middle + 1
        else:
            high = middle
    while high < stop and postings.members[unsigned(high)] < end:
        overlaps[unsigned(postings.members[unsigned(high)])] += (
            root * postings.values[unsigned(high)]
        )
        high += 1
    return high - low


@kernel
def _taken(overlaps: Floats) -> float:
    """Return the largest, and leave zeros."""
    largest = 0.0
    for place in range(len(overlaps)):
        largest = max(largest, overlaps[place])
        overlaps[place] = 0
    return largest
