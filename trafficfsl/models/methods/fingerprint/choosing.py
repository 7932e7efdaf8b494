"""Chooses a head's space from the enrolled flows: what to read of them, and with which weight."""

import dataclasses
from typing import NamedTuple

import numpy as np

from trafficfsl.features.catalogue import known_slots
from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import COLUMNS_FOR, STORED_VIEWS
from trafficfsl.models.data.scaling import FEATURE_COUNT
from trafficfsl.models.methods.fingerprint import defaults
from trafficfsl.models.methods.fingerprint.aspects import CHOSEN, Aspect
from trafficfsl.models.methods.fingerprint.base import BaseWeights
from trafficfsl.models.methods.fingerprint.counting import rarity_table
from trafficfsl.models.methods.fingerprint.grids import draw_grids, merit_of
from trafficfsl.models.methods.fingerprint.mixing import choose_shares, likeness_of
from trafficfsl.models.methods.fingerprint.slicing import digests_of
from trafficfsl.models.methods.fingerprint.space import MOST_GRIDS, Space, features_of
from trafficfsl.models.methods.fingerprint.tokens import tokenise
from trafficfsl.models.methods.fingerprint.vectors import gram_of, weigh

# The cost of choosing shares grows with the cube of the flows, so a sample does it.
COMPARED_FLOWS = 240
LEAST_COMPARED_A_CLASS = 12
DESCRIBED_FLOWS = 4000  # for the statistics' merits, and for familiarity
LEAST_SHARE = 0.02  # an aspect with less is not worth the time to read it
NAMES_SHARE = 0.5  # beside 1 for the others
GRIDS_A_SHARE = 1024
LEAST_GRIDS = 32
LEAST_BACKGROUND = 200  # flows, to count rarity in
MOST_BACKGROUND = 20_000
LEAST_LONG_SHARE = 0.25  # of flows that fill their series, for the whole flow to matter
MOST_UNTIMED_SHARE = 0.9  # of a class's flows


class Choice(NamedTuple):
    space: Space
    ridge: float
    reliance: Array  # by aspect: its share of what tells the enrolled flows apart


def choose_space(examples: Examples, reader: FlowReader, base: BaseWeights, seed: int) -> Choice:
    ranked = _ranked_rows(examples)
    described = examples.take(_sample(ranked, DESCRIBED_FLOWS))
    compared = examples.take(_sample(ranked, COMPARED_FLOWS))
    is_timed = _is_timed(described)
    is_usable = known_slots(() if is_timed else ("times",)).ravel()
    space = _starting_space(described, reader, base, is_usable)
    features = space.features(described.flows) * is_usable

    # Grids that were chosen by these labels would seem to explain them, so plain ones stand in.
    plain_grids = draw_grids(features, np.ones(FEATURE_COUNT), MOST_GRIDS, seed)
    likeness = likeness_of(_grams(dataclasses.replace(space, grids=plain_grids), compared.flows))
    prior = base.starting_shares(np.diff(described.flows.offsets), space.familiarity)
    reliance = choose_shares(likeness.grams, compared.labels, compared.captures, prior)

    reliance[Aspect.TIMING] *= is_timed
    reliance[Aspect.STATISTICS] *= len(plain_grids.features) > 0
    is_read = (reliance >= LEAST_SHARE) | (np.array(CHOSEN) == Aspect.EXCHANGES)
    reliance = reliance * is_read / reliance[is_read].sum()
    sizes = reliance / likeness.spreads
    names = NAMES_SHARE * described.flows.names.any()
    space = dataclasses.replace(
        space, shares=np.append(sizes / sizes.sum(), names).astype(np.float32)
    )
    if share := reliance[Aspect.STATISTICS]:
        count = int(np.clip(GRIDS_A_SHARE * share, LEAST_GRIDS, MOST_GRIDS))
        grids = draw_grids(features, merit_of(features, described.labels), count, seed)
        space = dataclasses.replace(space, grids=grids)
    else:
        space = dataclasses.replace(space, whole_flows=False)
    # With one class, nothing says what sets flows apart, and a small spread must not magnify it.
    scale = sizes.sum() if examples.class_count > 1 else 1
    return Choice(space, defaults.RIDGE / scale, np.append(reliance, names) / (1 + names))


def plain_grams(flows: Flows, reader: FlowReader, rows: Array, enrolled: int) -> Array:
    """Return (aspects, rows, rows), as a head with no base sees them if it has the first rows."""
    flows = flows.take(rows)
    grids = draw_grids(features_of(flows, reader)[:enrolled], np.ones(FEATURE_COUNT), MOST_GRIDS, 0)
    return _grams(Space(reader, BaseWeights.untrained(), grids=grids), flows)


def _grams(space: Space, flows: Flows) -> Array:
    return np.stack([gram_of(weigh([space.part(flows, aspect)])) for aspect in CHOSEN])


def _starting_space(
    examples: Examples, reader: FlowReader, base: BaseWeights, is_usable: Array
) -> Space:
    is_known = is_usable & known_slots(COLUMNS_FOR.keys() - reader.reads).ravel()
    familiarity = base.familiarity(features_of(examples.flows, reader), is_known)
    is_long = np.diff(examples.flows.offsets) >= reader.settings.packets
    return Space(
        reader,
        base,
        familiarity=float(np.float32(familiarity)),
        whole_flows=STORED_VIEWS in reader.reads and is_long.mean() >= LEAST_LONG_SHARE,
        rarity=_background_rarity(examples.background),
    )


def _background_rarity(background: Examples | None) -> Array:
    if background is None or len(background) < LEAST_BACKGROUND:
        return np.zeros(1, np.uint8)
    rows = np.argsort(digests_of(background.flows))[:MOST_BACKGROUND]
    return rarity_table(tokenise(background.flows.take(rows)))


def _is_timed(examples: Examples) -> bool:
    """Where one class came without times, they would tell it from the others, and mislead."""
    flows = examples.flows
    timed_packets = np.concatenate([[0], np.cumsum(flows.gaps > 0)])
    has_gaps = np.diff(flows.offsets) > 1
    is_untimed = has_gaps & (np.diff(timed_packets[flows.offsets]) == 0)
    could_be = np.bincount(examples.labels, has_gaps)
    return bool(np.all(np.bincount(examples.labels, is_untimed) <= MOST_UNTIMED_SHARE * could_be))


def _ranked_rows(examples: Examples) -> list[Array]:
    """Return each class's rows, the surest first. Content orders the rest, and the classes."""
    digests = digests_of(examples.flows)
    ranked = [
        rows[np.lexsort((digests[rows], -examples.weights[rows]))]
        for rows in examples.rows_by_class()
        if len(rows)
    ]
    return sorted(ranked, key=lambda rows: digests[rows].sum())


def _sample(ranked: list[Array], most: int) -> Array:
    """Return up to `most` rows: as many of each class, and of fewer classes rather than too few."""
    each = max(most // len(ranked), LEAST_COMPARED_A_CLASS)
    return np.concatenate([rows[:each] for rows in ranked])[:most]
