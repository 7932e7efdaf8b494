"""Learns the exchanges' token weights, and then the aspects' shares, in episodes of base classes.

An episode's classes are left out of the counts of commonness, just as a class that is enrolled
later will have been. The head is ridge regression, in closed form (Bertinetto et al., ICLR 2019).
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trafficfsl.kernels import Array
from trafficfsl.models.data.episodes import ClassSampler, draw_episodes
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import spans
from trafficfsl.models.methods.fingerprint import defaults
from trafficfsl.models.methods.fingerprint.aspects import Aspect
from trafficfsl.models.methods.fingerprint.base import LEAST_WEIGHT, MOST_WEIGHT, BaseWeights
from trafficfsl.models.methods.fingerprint.counting import Census
from trafficfsl.models.methods.fingerprint.mixing import likeness_of
from trafficfsl.models.methods.fingerprint.vectors import (
    CELLS_A_KIND,
    COMMONNESS_BINS,
    RARITY_BINS,
    SPREAD_BINS,
)
from trafficfsl.models.methods.neural import training
from trafficfsl.models.methods.neural.adam import Adam
from trafficfsl.models.methods.neural.threads import one_thread
from trafficfsl.models.options import Options
from trafficfsl.models.tokens.exchanges import CELL_SHAPE

EPOCHS = 10
EPISODES_A_GROUP = 25  # of classes, which is left out of the counts together
GROUP_SHOTS = (1, 3, 5, 5)  # an epoch has a group for each
WAYS = 8
QUERIES = 8
LEARNING_RATE = 0.02
TABLE_PENALTY = 0.006  # pulls the weights towards the untrained ones, which serve any traffic
STARTING_LOG_SHARPNESS = 1.4

SHARE_GROUPS = 12
SHARE_EPISODES_A_GROUP = 5
SHARE_SHOTS = 5
SHARE_STEPS = 40
SHARE_RATE = 0.2
SHARE_PENALTY = 0.001

# Returns the likeness of some rows in each aspect, given which of them are the support.
GramsOf = Callable[[Array, int], Array]


class Episode(NamedTuple):
    support: Array
    queries: Array
    ways: int
    commonness: Array  # of each numbered token, without the classes of the episode's group

    @property
    def rows(self) -> Array:
        return np.concatenate([self.support, self.queries])


class Episodes:
    def __init__(self, census: Census, examples: Examples, classes: Array) -> None:
        self._census = census
        self._examples = examples
        self._classes = classes
        self._rows_by_class = examples.rows_by_class()
        self._samplers: dict[tuple[int, int], ClassSampler] = {}
        self.ways = min(WAYS, len(classes) // 2)
        self.most_shots = int(examples.counts[classes].min()) - QUERIES

    def of_a_group(self, count: int, shots: int, random: np.random.Generator) -> Iterator[Episode]:
        group = random.permutation(self._classes)[: max(len(self._classes) // 4, self.ways)]
        commonness = self._census.commonness(without=group)
        samplers = [self._sampler(label, min(shots, self.most_shots), random) for label in group]
        drawn = draw_episodes(samplers, self.ways, count, random)
        for support, queries in zip(drawn.support, drawn.queries):
            yield Episode(support, queries, self.ways, commonness)

    def _sampler(self, label: int, shots: int, random: np.random.Generator) -> ClassSampler:
        if (label, shots) not in self._samplers:
            rows = self._rows_by_class[label]
            captures = self._examples.captures[rows]
            self._samplers[label, shots] = ClassSampler(rows, captures, shots, QUERIES, random)
        return self._samplers[label, shots]


def episode_loss(likeness: Tensor, ways: int, log_sharpness: Tensor) -> Tensor:
    """`likeness` is (..., support and then queries, support), each a class after the other."""
    enrolled = likeness.shape[-1]
    targets = torch.eye(ways).repeat_interleave(enrolled // ways, dim=0)
    ridged = likeness[..., :enrolled, :] + defaults.RIDGE * torch.eye(enrolled)
    duals = torch.linalg.solve(ridged, targets.expand(*ridged.shape[:-1], ways))
    scores = likeness[..., enrolled:, :] @ duals
    logits = (scores / defaults.SCORE_UNIT).asinh() * log_sharpness.exp()
    truth = torch.arange(ways).repeat_interleave(QUERIES).expand(logits.shape[:-1])
    return functional.cross_entropy(logits.reshape(-1, ways), truth.reshape(-1))


class Weighting(training.Objective):
    """A token's log-weight is a sum of small tables."""

    def __init__(self, census: Census, episodes: Episodes) -> None:
        super().__init__()
        self.census = census
        self.episodes = episodes
        kinds, positions, sizes, repeats = CELL_SHAPE
        cell_shapes = [(kinds, positions, 1, 1), (kinds, 1, sizes, 1), (kinds, 1, 1, repeats)]
        common_shapes = [
            (kinds, RARITY_BINS, 1),
            (kinds, 1, SPREAD_BINS),
            (1, RARITY_BINS, SPREAD_BINS),
        ]
        self.cell_tables = nn.ParameterList(torch.zeros(shape) for shape in cell_shapes)
        self.common_tables = nn.ParameterList(torch.zeros(shape) for shape in common_shapes)
        self.by_kind = nn.Parameter(torch.zeros(kinds, 1, 1))
        self.log_sharpness = nn.Parameter(torch.tensor(STARTING_LOG_SHARPNESS))
        self.plain_by_cell = torch.from_numpy(defaults.by_cell())
        self.plain_by_commonness = torch.from_numpy(defaults.by_commonness())

    def tables(self) -> tuple[Tensor, Tensor]:
        cell_change = torch.as_tensor(sum(self.cell_tables))
        common_change = sum(self.common_tables) / 2 + self.by_kind
        by_cell = self.plain_by_cell * cell_change.exp()
        by_commonness = self.plain_by_commonness * common_change.exp()
        return by_cell.flatten(), by_commonness.flatten()

    def batches(self, rows: Array, random: np.random.Generator) -> Iterator[Episode]:
        for shots in GROUP_SHOTS:
            yield from self.episodes.of_a_group(EPISODES_A_GROUP, shots, random)

    def likeness(self, episode: Episode) -> Tensor:
        """Return the cosine of each of the episode's flows with each of its support."""
        census = self.census
        rows = episode.rows
        enrolled = len(episode.support)
        counts = census.offsets[rows + 1] - census.offsets[rows]
        offsets, at = spans(census.offsets[rows], counts)
        cells = census.cells[at]
        numbers = census.numbers[at]
        owners = np.arange(len(rows)).repeat(counts)
        common = cells // CELLS_A_KIND * COMMONNESS_BINS + episode.commonness[numbers]
        by_cell, by_commonness = self.tables()
        weights = _pick(by_cell, cells) * _pick(by_commonness, common)
        lengths = _sums(weights.square(), owners, len(rows)).sqrt()

        # Only a token of the support, which another flow has too, can add to a cosine.
        _, firsts, distinct, uses = np.unique(numbers, True, True, True)
        is_column = (firsts < offsets[enrolled]) & (uses > 1)
        width = int(is_column.sum())
        shared = np.flatnonzero(is_column[distinct])
        places = owners[shared] * width + (np.cumsum(is_column) - 1)[distinct[shared]]
        vectors = _sums(_pick(weights, shared), places, len(rows) * width).view(len(rows), width)
        cosines = vectors @ vectors[:enrolled].T / lengths[:, None] / lengths[:enrolled]
        return cosines.masked_fill(torch.eye(len(rows), enrolled, dtype=torch.bool), 1)

    def loss(self, batch: Episode) -> Tensor:
        tables = (*self.cell_tables, *self.common_tables, self.by_kind)
        penalty = TABLE_PENALTY * sum(table.square().sum() for table in tables)
        return episode_loss(self.likeness(batch), batch.ways, self.log_sharpness) + penalty


def _pick(values: Tensor, at: Array) -> Tensor:
    return values.index_select(0, torch.from_numpy(at))


def _sums(values: Tensor, places: Array, count: int) -> Tensor:
    return torch.zeros(count).index_add(0, torch.from_numpy(places), values)


def _learn_shares(weighting: Weighting, grams_of: GramsOf, start: Array, seed: int) -> Array:
    random = np.random.default_rng(seed)
    episodes = weighting.episodes
    found = []
    for _ in range(SHARE_GROUPS):
        for episode in episodes.of_a_group(SHARE_EPISODES_A_GROUP, SHARE_SHOTS, random):
            enrolled = len(episode.support)
            grams = grams_of(episode.rows, enrolled)[:, :, :enrolled]
            grams[Aspect.EXCHANGES] = weighting.likeness(episode).detach().numpy()
            found.append(grams / likeness_of(grams[:, :enrolled]).spreads[:, None, None])
    likeness = torch.tensor(np.stack(found, axis=1), dtype=torch.float32)

    change = torch.zeros(len(start), requires_grad=True)
    log_start = torch.tensor(np.log(start), dtype=torch.float32)
    log_sharpness = torch.tensor(STARTING_LOG_SHARPNESS, requires_grad=True)
    optimiser = Adam(dict.fromkeys([change, log_sharpness], SHARE_RATE))
    for _ in range(SHARE_STEPS):
        mixed = torch.tensordot((log_start + change).softmax(0), likeness, 1)
        loss = episode_loss(mixed, episodes.ways, log_sharpness)
        optimiser.lower(loss + SHARE_PENALTY * change.square().sum())
    return (log_start + change).softmax(0).detach().numpy()


def learn(
    base: BaseWeights,
    census: Census,
    examples: Examples,
    classes: Array,
    grams_of: GramsOf,
    options: Options,
) -> BaseWeights:
    """Return the base with what episodes of `classes` teach."""
    epochs = options.epochs if isinstance(options.epochs, int) else EPOCHS
    options = dataclasses.replace(options, epochs=epochs)
    schedule = training.Schedule(0, halving=max(epochs // 4, 1))
    held_out = np.zeros(len(examples), bool)
    start = defaults.shares_for(np.diff(examples.flows.offsets))
    with one_thread(), training.seeded(options.seed):
        weighting = Weighting(census, Episodes(census, examples, classes))
        training.run(weighting, schedule, LEARNING_RATE, held_out, options, "Training (Episodic)")
        shares = _learn_shares(weighting, grams_of, start, options.seed)
    by_cell, by_commonness = (table.detach().numpy() for table in weighting.tables())
    return base._replace(
        by_cell=by_cell.clip(LEAST_WEIGHT, MOST_WEIGHT),
        by_commonness=by_commonness.clip(LEAST_WEIGHT, MOST_WEIGHT),
        shares=shares.clip(min=2 * LEAST_WEIGHT),
    )
