"""Deals flows and classes out to folds, by what they hold and not by the order of enrolment."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples

FOLDS = 5
NO_FOLD = -1
MANY_FLOWS = 5000
MOST_IN_ONE_CAPTURE = 0.8  # of a class's flows, if it is to be dealt out by capture


def content_ranks(groups: Array, digests: Array) -> Array:
    """Number each row's group from 0, in an order that depends only on the groups' flows."""
    _, numbers = np.unique(groups, return_inverse=True)
    totals = np.zeros(numbers.max(initial=0) + 1, np.uint64)
    np.add.at(totals, numbers, digests)
    return np.asarray(np.argsort(np.argsort(totals, kind="stable"))[numbers])


def class_folds(examples: Examples, digests: Array) -> Array:
    """Return for each row the fold in which its whole class is left out."""
    return content_ranks(examples.labels, digests) % FOLDS


def flow_folds(examples: Examples, digests: Array) -> Array:
    """Deal each class out by capture, or in runs if it has one. Copies stay together.

    A class that cannot be split is in no fold. With many flows, only half of the folds are used.
    """
    count = 2 * FOLDS if len(examples) >= MANY_FLOWS else FOLDS
    folds = np.full(len(examples), NO_FOLD)
    for rows in examples.rows_by_class():
        _, originals, copy_of = np.unique(digests[rows], return_index=True, return_inverse=True)
        if len(rows) == 0:
            continue
        parts = content_ranks(examples.captures[rows], digests[rows])
        if np.bincount(parts).max() > MOST_IN_ONE_CAPTURE * len(rows):
            parts = np.arange(len(rows)) * min(count, len(rows)) // len(rows)
        dealt = parts[originals][copy_of] % count
        if dealt.min() < dealt.max():
            folds[rows] = dealt
    return folds
