"""Lets labelled flows choose the aspects' shares, by the marginal likelihood of their labels.

Ridge regression is the mean of a Gaussian process, whose likelihood is that of predicting each
flow from those before it. It needs no folds, and is steadier than a count of errors on few flows.
"""

from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array

ROUNDS = 12
STEP = 0.8
PRIOR_STRENGTH = 4.0
NOISE = 0.1  # the prior size of what no aspect explains, beside shares that add up to 1
LEAST_NOISE = 0.03
LEAST_SPREAD = 0.02
CAPTURE_EFFECT = 0.1


class Likeness(NamedTuple):
    """How alike each pair of flows is, in each aspect."""

    grams: Array  # (aspects, flows, flows), centred, and divided by the spreads
    spreads: Array  # 1 where no two flows have anything in common, and less where most have


def likeness_of(grams: Array) -> Likeness:
    count = grams.shape[1]
    means = grams.mean(axis=1, keepdims=True, dtype=np.float64)
    centred = grams - means - means.transpose(0, 2, 1) + means.mean(axis=2, keepdims=True)
    spreads = np.trace(centred, axis1=1, axis2=2) / max(count - 1, 1) + LEAST_SPREAD
    return Likeness(centred / spreads[:, None, None], spreads)


def choose_shares(grams: Array, labels: Array, captures: Array, prior: Array) -> Array:
    """Return the most likely shares, for `Likeness.grams`. They add up to 1, as `prior` does."""
    # A flow that is alone in its class would favour whatever sets all flows apart, noise included.
    rows = np.flatnonzero(np.bincount(labels)[labels] > 1)
    grams = grams[:, rows][:, :, rows]
    labels = labels[rows]
    captures = captures[rows]
    classes = len(np.unique(labels))
    if classes < 2:
        return prior
    aspects = len(prior)
    identity = np.eye(len(labels))
    same_class = labels[:, None] == labels
    terms = np.concatenate([grams, [identity]]).reshape(aspects + 1, -1)
    expected = np.append(prior, NOISE)
    # The 1 is an intercept, which takes up the direction that centring has emptied.
    fixed = LEAST_NOISE * identity + CAPTURE_EFFECT * _same_capture(same_class, captures) + 1
    targets = likeness_of(same_class[None].astype(float)).grams[0]
    sizes = expected.copy()
    # MacKay's update: grow each term until it explains no more of the labels than it should.
    for _ in range(ROUNDS):
        total = sizes[:aspects].sum()
        inverse = np.linalg.inv((sizes @ terms).reshape(fixed.shape) + fixed)
        explained = (classes - 1) * sizes * (terms @ (inverse @ targets @ inverse).ravel())
        freedom = (classes - 1) * sizes * (terms @ inverse.ravel())
        excess = np.sqrt(sizes / total / expected)
        gain = (explained + PRIOR_STRENGTH / excess) / (freedom + PRIOR_STRENGTH * excess)
        sizes *= gain**STEP
    return np.asarray(sizes[:aspects] / sizes[:aspects].sum())


def _same_capture(same_class: Array, captures: Array) -> Array:
    """Return a term that takes the credit for what only the flows of one capture have in common.

    That holds captures out. A class with one capture cannot be told from it, and is left alone.
    """
    same = same_class & (captures[:, None] == captures)
    has_others = same.sum(axis=1) < same_class.sum(axis=1)
    return np.asarray(same & has_others[:, None] & (same.sum(axis=1) > 1)[:, None], float)
