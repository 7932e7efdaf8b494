"""Deals flows and classes out to folds, by what they hold and not by the order of enrolment."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows

FOLDS = 5
NO_FOLD = -1
MANY_FLOWS = 5000
MOST_IN_ONE_CAPTURE = 0.8  # of a class's flows, if it is to be dealt out by capture
MIXER = np.uint64(0x9E3779B97F4A7C15)


def series_hashes(flows: Flows) -> Array:
    """Return a number for each flow that only a copy of its sizes and gaps has too."""
    positions = np.arange(len(flows.sizes)) - flows.offsets[:-1].repeat(np.diff(flows.offsets))
    packets = _mixed(positions.astype(np.uint64) << np.uint64(32) | flows.sizes.view(np.uint32))
    packets = _mixed(packets ^ flows.gaps.view(np.uint32))
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(packets)])
    return np.diff(totals[flows.offsets])


def _mixed(values: Array) -> Array:
    values = values * MIXER
    return np.asarray((values ^ values >> np.uint64(29)) * MIXER)


def content_ranks(groups: Array, hashes: Array) -> Array:
    """Number each row's group from 0, in an order that depends only on the groups' flows."""
    _, numbers = np.unique(groups, return_inverse=True)
    totals = np.zeros(numbers.max(initial=0) + 1, np.uint64)
    np.add.at(totals, numbers, hashes)
    return np.asarray(np.argsort(np.argsort(totals, kind="stable"))[numbers])


def class_folds(examples: Examples, hashes: Array) -> Array:
    """Return for each row the fold in which its whole class is left out."""
    return content_ranks(examples.labels, hashes) % FOLDS


def flow_folds(examples: Examples, hashes: Array) -> Array:
    """Deal each class out by capture, or in runs if it has one. Copies stay together.

    A class that cannot be split is in no fold. With many flows, only half of the folds are used.
    """
    count = 2 * FOLDS if len(examples) >= MANY_FLOWS else FOLDS
    folds = np.full(len(examples), NO_FOLD)
    for rows in examples.rows_by_class():
        _, originals, copy_of = np.unique(hashes[rows], return_index=True, return_inverse=True)
        if len(rows) == 0:
            continue
        parts = content_ranks(examples.captures[rows], hashes[rows])
        if np.bincount(parts).max() > MOST_IN_ONE_CAPTURE * len(rows):
            parts = np.arange(len(rows)) * min(count, len(rows)) // len(rows)
        dealt = parts[originals][copy_of] % count
        if dealt.min() < dealt.max():
            folds[rows] = dealt
    return folds
