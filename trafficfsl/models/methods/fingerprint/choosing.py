"""Chooses a head's space from the enrolled flows: what to read of them, and with which weight."""

import dataclasses
from typing import NamedTuple

import numpy as np

from trafficfsl.features.catalogue import known_slots
from trafficfsl.kernels import Array
from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, offsets_of
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import COLUMNS_FOR, STORED_VIEWS
from trafficfsl.models.data.scaling import FEATURE_COUNT
from trafficfsl.models.methods.fingerprint import defaults
from trafficfsl.models.methods.fingerprint.aspects import CHOSEN, Aspect
from trafficfsl.models.methods.fingerprint.base import BaseWeights
from trafficfsl.models.methods.fingerprint.columns import gram_of
from trafficfsl.models.methods.fingerprint.counting import rarity_table
from trafficfsl.models.methods.fingerprint.grids import (
    MOST_GRIDS,
    Grids,
    draw_grids,
    finest_box,
    merit_of,
)
from trafficfsl.models.methods.fingerprint.mixing import choose_shares, likeness_of
from trafficfsl.models.methods.fingerprint.space import Space, fills_series, series_features
from trafficfsl.models.methods.fingerprint.vectors import weigh
from trafficfsl.models.tokens.exchanges import tokenise

# The cost of choosing shares grows with the cube of the flows, so a sample does it.
COMPARED_FLOWS = 240
DESCRIBED_FLOWS = 4000  # for the statistics' merits, and for familiarity
USUAL_SAMPLED_A_CLASS = 12
LEAST_SAMPLED_A_CLASS = 4

LEAST_SHARE = 0.04  # an aspect with less is not worth the time to read it
NAMES_SHARE = 0.5  # beside 1 for the others
GRIDS_A_SHARE = 1024
LEAST_GRIDS = 32
# Fine grids tell more than the sample could show: the share grows as this power of their fineness.
FINENESS_POWER = 0.25

# Faint tokens help only where a flow matches nothing else, which among many flows is rare. With
# learned weights, this leaves out a third of all tokens, and 3% of a vector's squared length.
FAINT_PERCENT = 20
FAINT_FROM = 2000  # flows

LEAST_BACKGROUND = 200  # flows, to count rarity in
LEAST_LONG_SHARE = 0.25  # of flows that fill their series, for the whole flow to matter
MOST_UNTIMED_SHARE = 0.9  # of a class's flows


class Choice(NamedTuple):
    space: Space
    ridge: float
    reliance: Array  # by aspect: its share of what tells the enrolled flows apart


def choose_space(
    examples: Examples,
    reader: FlowReader,
    base: BaseWeights,
    seed: int,
    settled: Array | None = None,
) -> Choice:
    """With `settled`, the reliance of another head, rely on the same aspects as that one."""
    ranked = _ranked_rows(examples)
    described = examples.take(_sample(ranked, DESCRIBED_FLOWS))
    compared = examples.take(_sample(ranked, COMPARED_FLOWS))
    is_timed = _is_timed(described)
    is_usable = known_slots(() if is_timed else ("times",)).ravel()
    space = _starting_space(described, reader, base, is_usable)
    features = space.features(described.flows) * is_usable

    # Grids that were chosen by these labels would seem to explain them, so plain ones stand in.
    plain_grids = _plain_grids(features, _finest_for(compared), seed)
    likeness = likeness_of(_grams(dataclasses.replace(space, grids=plain_grids), compared.flows))
    if settled is None:
        prior = base.starting_shares(np.diff(described.flows.offsets), space.familiarity)
        reliance = choose_shares(likeness.grams, compared.labels, compared.captures, prior)
    else:
        reliance = settled[: Aspect.NAMES] / settled[: Aspect.NAMES].sum(dtype=np.float64)

    is_read = reliance >= LEAST_SHARE if settled is None else reliance > 0
    is_read[Aspect.EXCHANGES] = True  # evidence needs these tokens anyway
    is_read[Aspect.TIMING] &= is_timed
    is_read[Aspect.STATISTICS] &= len(plain_grids.features) > 0
    finest = _finest_for(examples)
    if settled is None:
        reliance[Aspect.STATISTICS] /= finest**FINENESS_POWER
    reliance = reliance * is_read / reliance[is_read].sum()
    if is_read[Aspect.STATISTICS]:
        count = int(np.clip(GRIDS_A_SHARE * reliance[Aspect.STATISTICS], LEAST_GRIDS, MOST_GRIDS))
        grids = draw_grids(features, merit_of(features, described.labels), count, finest, seed)
        space = dataclasses.replace(space, grids=grids)
    else:
        space = dataclasses.replace(space, whole_flows=False)

    # An aspect in which most flows are alike needs more of a vector's length to count as much.
    sizes = reliance / likeness.spreads
    names = NAMES_SHARE if described.flows.names.any() else 0
    shares = np.append(sizes / sizes.sum(), names).astype(np.float32)
    # One class shows nothing of what sets flows apart, so its small spreads must not count.
    ridge = defaults.RIDGE / sizes.sum() if examples.class_count > 1 else defaults.RIDGE
    return Choice(
        dataclasses.replace(space, shares=shares), ridge, np.append(reliance, names) / (1 + names)
    )


def plain_grams(flows: Flows, reader: FlowReader, rows: Array, enrolled: int) -> Array:
    """Return (aspects, rows, rows), as a head with no base sees them if it has the first rows."""
    flows = flows.take(rows)
    grids = _plain_grids(series_features(flows, reader)[:enrolled], finest=1, seed=0)
    return _grams(Space(reader, BaseWeights.untrained(), grids=grids), flows)


def _plain_grids(features: Array, finest: float, seed: int) -> Grids:
    return draw_grids(features, np.ones(FEATURE_COUNT), MOST_GRIDS, finest, seed)


def _finest_for(examples: Examples) -> float:
    sizes = np.bincount(examples.labels, examples.weights)
    return finest_box(float(np.median(sizes[np.unique(examples.labels)])))


def _grams(space: Space, flows: Flows) -> Array:
    return np.stack([gram_of(weigh([space.part(flows, aspect)])) for aspect in CHOSEN])


def _starting_space(
    examples: Examples, reader: FlowReader, base: BaseWeights, is_usable: Array
) -> Space:
    familiarity = 0.0
    if base.is_trained:
        is_known = is_usable & known_slots(COLUMNS_FOR.keys() - reader.reads).ravel()
        familiarity = base.familiarity(series_features(examples.flows, reader), is_known)
    are_long = fills_series(examples.flows, reader).mean() >= LEAST_LONG_SHARE
    return Space(
        reader,
        base,
        familiarity=float(np.float32(familiarity)),  # as a file will have it
        whole_flows=STORED_VIEWS in reader.reads and are_long,
        faint=FAINT_PERCENT if len(examples) >= FAINT_FROM else 0,
        rarity=_background_rarity(examples.background),
    )


def _background_rarity(background: Examples | None) -> Array:
    if background is None or len(background) < LEAST_BACKGROUND:
        return np.zeros(1, np.uint8)
    return rarity_table(tokenise(background.flows))


def _is_timed(examples: Examples) -> bool:
    """Where one class came without times, they would tell it from the others, and mislead."""
    flows = examples.flows
    gaps_so_far = offsets_of(flows.gaps > 0)
    could_have_gaps = np.diff(flows.offsets) > 1
    is_untimed = could_have_gaps & (np.diff(gaps_so_far[flows.offsets]) == 0)
    untimed = np.bincount(examples.labels, is_untimed)
    return bool(
        np.all(untimed <= MOST_UNTIMED_SHARE * np.bincount(examples.labels, could_have_gaps))
    )


def _ranked_rows(examples: Examples) -> list[Array]:
    """Return each class's rows: the surest first, and from each of its captures in turn.

    Content orders the rest, and the classes, so that the order of enrolment does not matter.
    """
    digests = digests_of(examples.flows)
    ranked = []
    for rows in examples.rows_by_class():
        rows = rows[np.lexsort((digests[rows], examples.captures[rows]))]
        captures = examples.captures[rows]
        turns = np.arange(len(rows)) - np.searchsorted(captures, captures)
        ranked.append(rows[np.lexsort((digests[rows], turns, -examples.weights[rows]))])
    return sorted(filter(len, ranked), key=lambda rows: digests[rows].sum())


def _sample(ranked: list[Array], most: int) -> Array:
    """Return up to `most` rows, as many of each class, and of half the classes if there is room.

    What tells a few of many classes apart may not tell them all apart.
    """
    even_share = most // len(ranked)
    each = max(even_share, np.clip(2 * even_share, LEAST_SAMPLED_A_CLASS, USUAL_SAMPLED_A_CLASS))
    return np.concatenate([rows[:each] for rows in ranked])[:most]
