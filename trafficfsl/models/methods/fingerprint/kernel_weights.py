"""Lets the enrolled flows choose the kernel weights, by the marginal likelihood of their labels.

Ridge regression is the mean of a Gaussian process, whose likelihood is that of predicting each
flow from those before it. It needs no folds, and is steadier than a count of errors on few flows.
"""

import dataclasses

import numpy as np

from trafficfsl.features.catalogue import known_slots
from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, offsets_of
from trafficfsl.models.data.requirements import COLUMNS_FOR, STORED_VIEWS
from trafficfsl.models.data.scaling import FEATURE_COUNT
from trafficfsl.models.methods.fingerprint.grids import (
    AXES_A_GRID,
    MOST_GRIDS,
    Grids,
    boxes_of,
    draw_grids,
    f_ratios_of,
    finest_box,
)
from trafficfsl.models.methods.fingerprint.space import GROUP_OF_CELL, Group, Space
from trafficfsl.models.methods.fingerprint.tokens import tokenise
from trafficfsl.models.methods.fingerprint.vectors import gram_of, weigh

# The cost of the likelihood grows with the cube of the flows, so it takes a sample.
COMPARED_FLOWS = 240
DESCRIBED_FLOWS = 4000  # for the statistics' F-ratios, and for familiarity
USUAL_SAMPLED_A_CLASS = 12
LEAST_SAMPLED_A_CLASS = 4

# The statistics' prior share, by the flows' usual length. A short flow is all in its tokens.
PRIOR_PACKETS = (30, 300)
PRIOR_STATISTICS = (0.03, 0.1)
LEAST_STATISTICS = 0.04  # a smaller share is not worth the time to read them
GRIDS_A_SHARE = 1024
# Fine grids tell more than the sample could show: the share grows as this power of their fineness.
FINENESS_POWER = 0.25
NAMES_WEIGHT = 0.5  # it is fixed, since most flows lack some names
LEAST_LONG_SHARE = 0.25  # of flows that fill their series, for the whole flow to matter
MOST_UNTIMED_SHARE = 0.9  # of a class's flows

ROUNDS = 12
STEP = 0.8
PRIOR_STRENGTH = 4.0
NOISE = 0.1  # the prior size of what no group explains, beside shares that add up to 1
LEAST_NOISE = 0.03
LEAST_SPREAD = 0.02
LEAST_LENGTH = 1e-4  # squared, of a group in the mean vector
CAPTURE_EFFECT = 0.1


def choose_space(
    plain: Space, examples: Examples, ranked: list[Array], seed: int
) -> tuple[Space, Array]:
    """Return the space, and each group's share of what tells the flows apart in it.

    `ranked` has each class's rows, the best for a sample first.
    """
    described = _sample(plain, examples, ranked, DESCRIBED_FLOWS)
    compared = _sample(plain, examples, ranked, COMPARED_FLOWS)
    is_usable = _usable_features(described)
    space = _starting_space(plain, described.flows, is_usable)
    features = space.features(described.flows) * is_usable

    # Grids that were chosen by these labels would seem to explain them, so plain ones stand in.
    grids = draw_grids(features, np.ones(FEATURE_COUNT), MOST_GRIDS, _finest_for(compared), seed)
    grams = _grams(space, grids, compared.flows)
    lengths = np.einsum("gii->g", grams) / len(compared) + LEAST_LENGTH
    centred, spreads = centre(grams / lengths[:, None, None])
    prior = lengths * spreads
    prior[Group.STATISTICS] = 0
    prior /= prior.sum()
    prior[Group.STATISTICS] = _prior_of_statistics(described.flows)
    shares = choose_shares(centred, compared.labels, compared.captures, prior / prior.sum())

    shares[Group.TIMING] *= is_usable.all()  # only those of time can be unusable
    shares[Group.STATISTICS] *= shares[Group.STATISTICS] >= LEAST_STATISTICS
    shares[Group.STATISTICS] *= len(grids.features) > 0
    shares[Group.STATISTICS] /= _finest_for(examples) ** FINENESS_POWER
    shares /= shares.sum()
    # A group in which most flows are alike needs more of a vector's length to count as much.
    weights = shares / spreads / lengths
    weights /= (weights * lengths)[: Group.STATISTICS].sum()
    names = NAMES_WEIGHT * described.flows.names.any()
    space = dataclasses.replace(
        space,
        kernel_weights=np.append(weights, names).astype(np.float32),
        whole_flows=space.whole_flows and bool(shares[Group.STATISTICS]),
    )
    count = int(min(GRIDS_A_SHARE * shares[Group.STATISTICS], MOST_GRIDS))
    space = _with_grids(space, features, described.labels, count, _finest_for(examples), seed)
    return space, np.append(shares, names) / (1 + names)


def space_like(space: Space, examples: Examples, ranked: list[Array], seed: int) -> Space:
    """Return the same space, with grids that owe nothing to any other flows than these."""
    count = len(space.grids.features) // AXES_A_GRID
    if count == 0:
        return space
    described = _sample(space, examples, ranked, DESCRIBED_FLOWS)
    features = space.features(described.flows) * _usable_features(described)
    return _with_grids(space, features, described.labels, count, _finest_for(examples), seed)


def _with_grids(
    space: Space, features: Array, labels: Array, count: int, finest: float, seed: int
) -> Space:
    grids = draw_grids(features, f_ratios_of(features, labels), count, finest, seed)
    return dataclasses.replace(space, grids=grids)


def centre(grams: Array) -> tuple[Array, Array]:
    """Return (groups, flows, flows), centred and divided by their spreads; and those.

    A spread is 1 where no two flows have anything in common, and less where most have.
    """
    means = grams.mean(axis=1, keepdims=True, dtype=np.float64)
    centred = grams - means - means.transpose(0, 2, 1) + means.mean(axis=2, keepdims=True)
    spreads = np.einsum("gii->g", centred) / max(grams.shape[1] - 1, 1) + LEAST_SPREAD
    return centred / spreads[:, None, None], spreads


def choose_shares(grams: Array, labels: Array, captures: Array, prior: Array) -> Array:
    """Return the most likely shares of centred grams. They add up to 1, as `prior` does."""
    # A flow that is alone in its class would favour whatever sets all flows apart, noise included.
    rows = np.flatnonzero(np.bincount(labels)[labels] > 1)
    grams = grams[:, rows][:, :, rows]
    labels = labels[rows]
    classes = len(np.unique(labels))
    if classes < 2:
        return prior
    identity = np.eye(len(labels))
    same_class = labels[:, None] == labels
    terms = np.concatenate([grams, [identity]]).reshape(len(prior) + 1, -1)
    expected = np.append(prior, NOISE)
    # The 1 is an intercept, which takes up the direction that centring has emptied.
    fixed = LEAST_NOISE * identity + CAPTURE_EFFECT * _same_capture(same_class, captures[rows]) + 1
    (targets,), _ = centre(same_class[None].astype(float))
    sizes = expected.copy()
    # MacKay's update: grow each term until it explains no more of the labels than it should.
    for _ in range(ROUNDS):
        inverse = np.linalg.inv((sizes @ terms).reshape(fixed.shape) + fixed)
        explained = (classes - 1) * sizes * (terms @ (inverse @ targets @ inverse).ravel())
        freedom = (classes - 1) * sizes * (terms @ inverse.ravel())
        excess = np.sqrt(sizes / sizes[:-1].sum() / expected)
        gain = (explained + PRIOR_STRENGTH / excess) / (freedom + PRIOR_STRENGTH * excess)
        sizes *= gain**STEP
    return np.asarray(sizes[:-1] / sizes[:-1].sum())


def _same_capture(same_class: Array, captures: Array) -> Array:
    """Return a term that takes the credit for what only the flows of one capture have in common.

    That holds captures out. A class with one capture cannot be told from it, and is left alone.
    """
    same = same_class & (captures[:, None] == captures)
    has_others = same.sum(axis=1) < same_class.sum(axis=1)
    return np.asarray(same & has_others[:, None] & (same.sum(axis=1) > 1)[:, None], float)


def _grams(space: Space, grids: Grids, flows: Flows) -> Array:
    """Return (groups, flows, flows), without the names'. The tokens' add up to their cosines."""
    tokens = tokenise(flows)
    vectors = weigh(tokens, space.weights)
    items = vectors.rows, vectors.keys, vectors.values
    groups = GROUP_OF_CELL[tokens.items["cell"]]
    parts = [[part[groups == group] for part in items] for group in range(Group.STATISTICS)]
    boxes = boxes_of(space.features(flows), grids)
    parts.append([boxes.rows, boxes.keys, boxes.values])
    return np.stack([gram_of(rows, keys, values, len(flows)) for rows, keys, values in parts])


def _prior_of_statistics(flows: Flows) -> float:
    log_length = np.log(np.diff(flows.offsets).clip(min=1)).mean()
    return float(np.interp(log_length, np.log(PRIOR_PACKETS), PRIOR_STATISTICS))


def _finest_for(examples: Examples) -> float:
    sizes = np.bincount(examples.labels, examples.weights)
    return finest_box(float(np.median(sizes[np.unique(examples.labels)])))


def _starting_space(plain: Space, flows: Flows, is_usable: Array) -> Space:
    reads = plain.reader.reads
    familiarity = 0.0
    if plain.base:
        is_known = is_usable & known_slots(COLUMNS_FOR.keys() - reads).ravel()
        familiarity = plain.base.familiarity(plain.series_features(flows), is_known)
    return dataclasses.replace(
        plain,
        familiarity=float(np.float32(familiarity)),  # as a file will have it
        whole_flows=STORED_VIEWS in reads and plain.fills_series(flows).mean() >= LEAST_LONG_SHARE,
    )


def _usable_features(examples: Examples) -> Array:
    """Where one class came without times, they would tell it from the others, and mislead."""
    flows = examples.flows
    gaps_so_far = offsets_of(flows.gaps > 0)
    could_have_gaps = np.diff(flows.offsets) > 1
    is_untimed = could_have_gaps & (np.diff(gaps_so_far[flows.offsets]) == 0)
    untimed = np.bincount(examples.labels, is_untimed)
    is_timed = np.all(untimed <= MOST_UNTIMED_SHARE * np.bincount(examples.labels, could_have_gaps))
    return known_slots(() if is_timed else ("times",)).ravel()


def _sample(space: Space, examples: Examples, ranked: list[Array], most: int) -> Examples:
    """Return up to `most` flows, as many of each class, and of half the classes if there is room.

    What tells a few of many classes apart may not tell them all apart.
    """
    even_share = most // len(ranked)
    each = max(even_share, np.clip(2 * even_share, LEAST_SAMPLED_A_CLASS, USUAL_SAMPLED_A_CLASS))
    sample = examples.take(np.concatenate([rows[:each] for rows in ranked])[:most])
    return dataclasses.replace(sample, flows=space.standardised(sample.flows))
