"""For each token, the enrolled flows that have it, and its weight in each under the IDF."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Floats, Int32s, entry, kernel, unsigned, widen
from trafficfsl.models.data.flows import offsets_of
from trafficfsl.models.tokens.messages import WeightedTokens

# Added to each squared length, so that a flow of few sizes cannot match anything well.
ADDED_LENGTH = 4.0
BACKGROUND_WEIGHT = 0.4  # of the logarithm of a token's count there, against one class having it
ROUNDING = 1e-5


class Postings(NamedTuple):
    keys: Annotated[Array, np.dtype(np.uint32)]  # sorted
    idf: Floats
    starts: Int32s  # of each key's postings, and an end
    ranges: Int32s  # where each of 2**n equal ranges of keys starts, and an end
    members: Int32s  # in order, within a key
    values: Floats  # the token's part of the member's unit vector, times the root of its IDF
    self_matches: Floats  # of each member
    scales: Floats  # likewise: 1 over its length


def postings_of(
    own: WeightedTokens, sections: Array, background: WeightedTokens
) -> tuple[Postings, Array]:
    """Also return the share of each member's weight that the background leaves it."""
    # Sorting a key and a place as one number is several times as fast as `argsort`.
    pairs = np.empty((len(own.items), 2), "<u4")
    pairs[:, 0] = np.arange(len(pairs), dtype=np.uint32)
    pairs[:, 1] = own.items["key"]
    pairs.view("<u8").sort(axis=0)
    own_keys, own_counts = _tallied(pairs[:, 1])
    common_keys, common_counts = _tallied(np.sort(background.items["key"]))
    keys, _ = _tallied(np.sort(np.append(own_keys, common_keys)))
    counts = np.zeros(len(keys), np.int32)
    counts[np.searchsorted(keys, own_keys)] = own_counts
    commonness = np.zeros(len(keys), np.float32)
    commonness[np.searchsorted(keys, common_keys)] = BACKGROUND_WEIGHT * np.log1p(common_counts)

    postings = Postings(
        keys=keys,
        idf=commonness,
        starts=offsets_of(counts).astype(np.int32),
        ranges=_ranges_of(keys),
        members=own.rows[pairs[:, 0]],
        values=own.items["weight"][pairs[:, 0]],
        self_matches=np.empty(len(sections), np.float32),
        scales=np.empty(len(sections), np.float32),
    )
    lengths, plain_lengths = np.zeros((2, len(sections)), np.float32)
    _weigh(postings, sections.astype(np.int32), lengths, plain_lengths)
    return postings, lengths / plain_lengths.clip(ROUNDING)


@entry
def _weigh(postings: Postings, sections: Int32s, lengths: Floats, plain_lengths: Floats) -> int:
    """Finish postings that have plain weights as `values`, and the background's part of `idf`."""
    for number in range(len(postings.keys)):
        classes = 0
        previous = -1
        for member in postings.members[postings.starts[number] : postings.starts[number + 1]]:
            section = widen(sections[member])
            classes += widen(section != previous and section % 2 == 0)
            previous = section
        idf = 1 / (max(classes, 1) + postings.idf[number])
        postings.idf[number] = idf
        for at in range(postings.starts[number], postings.starts[number + 1]):
            lengths[postings.members[at]] += postings.values[at] * idf
            plain_lengths[postings.members[at]] += postings.values[at] / max(classes, 1)
            postings.values[at] = math.sqrt(postings.values[at]) * idf
    for member, length in enumerate(lengths):
        postings.self_matches[member] = max(length / (length + ADDED_LENGTH), ROUNDING)
        postings.scales[member] = 1 / math.sqrt(length + ADDED_LENGTH)
    for at, member in enumerate(postings.members):
        postings.values[at] *= postings.scales[member]
    return 0


def _ranges_of(keys: Array) -> Array:
    bits = max(len(keys).bit_length(), 1)
    return offsets_of(np.bincount(keys >> (32 - bits), minlength=1 << bits)).astype(np.int32)


def _tallied(ordered: Array) -> tuple[Array, Array]:
    """Return the distinct values of a sorted array, and how often each occurs."""
    firsts = np.flatnonzero(np.append(len(ordered) > 0, ordered[1:] != ordered[:-1]))
    return ordered[firsts], np.diff(firsts, append=len(ordered))


def joined_postings(parts: Sequence[Postings], firsts: Array) -> Postings:
    if len(parts) == 1:
        return parts[0]
    keys, numbers = np.unique(np.concatenate([each.keys for each in parts]), return_inverse=True)
    idf = np.ones(len(keys), np.float32)
    np.minimum.at(idf, numbers, np.concatenate([each.idf for each in parts]))
    numbers = numbers.repeat(np.concatenate([np.diff(each.starts) for each in parts]))
    order = np.argsort(numbers, kind="stable")
    return Postings(
        keys=keys,
        idf=idf,
        starts=offsets_of(np.bincount(numbers, minlength=len(keys))).astype(np.int32),
        ranges=_ranges_of(keys),
        members=np.concatenate([each.members + first for each, first in zip(parts, firsts)])[order],
        values=np.concatenate([each.values for each in parts])[order],
        self_matches=np.concatenate([each.self_matches for each in parts]),
        scales=np.concatenate([each.scales for each in parts]),
    )


@kernel
def number_of(key: int, postings: Postings, shift: int) -> int:
    """Return the key's place in the index, or -1."""
    key_range = widen(key) >> shift
    start = widen(postings.ranges[unsigned(key_range)])
    for number in range(start, widen(postings.ranges[unsigned(key_range + 1)])):
        if postings.keys[unsigned(number)] == key:
            return number
    return -1


@kernel
def add_overlaps(
    postings: Postings, number: int, root: np.float32, first: int, end: int, overlaps: Floats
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
