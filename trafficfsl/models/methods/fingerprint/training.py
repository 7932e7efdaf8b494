"""Learns the dense view by SupCon, and then the token weights and the mix in episodes.

An episode's classes are left out of the counts of commonness, and out of the dense view's
training, just as a class that is enrolled later will have been.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trafficfsl.kernels import Array
from trafficfsl.models.data.episodes import ClassSampler, draw_episodes
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Tensors, spans
from trafficfsl.models.methods.fingerprint import defaults
from trafficfsl.models.methods.fingerprint.counting import Census
from trafficfsl.models.methods.fingerprint.tokens import CELL_SHAPE
from trafficfsl.models.methods.fingerprint.vectors import (
    CELLS_A_KIND,
    COMMONNESS_BINS,
    RARITY_BINS,
    SPREAD_BINS,
)
from trafficfsl.models.methods.neural import training
from trafficfsl.models.methods.neural.losses import supcon_loss
from trafficfsl.models.options import Options
from trafficfsl.models.verdicts.held_out import logit_gaps
from trafficfsl.models.verdicts.sharpness import fit_sharpness

CONTRAST_EPOCHS, EPISODE_EPOCHS, EPISODES_AN_EPOCH, EPISODES_A_GROUP = 3, 10, 100, 25
DENSE_HIDDEN, DENSE_WIDTH, DENSE_NOISE, TEMPERATURE = 128, 16, 0.3, 0.1
WAYS, SHOTS, QUERIES = 8, (1, 3, 5, 5), 8
TABLE_PENALTY = 0.006  # pulls the weights towards the untrained ones, which serve any traffic
PRIOR_SHOTS, PRIOR_WAYS, PRIOR_GROUPS, PRIOR_EPISODES = (1, 5, 50), 5, 16, 6
# The tables have met an episode's classes, so it looks surer than a new class will be.
OPTIMISM = 1.15


class DenseView(training.Objective):
    def __init__(self, inputs: Tensor, labels: Array, options: Options) -> None:
        super().__init__()
        self.inputs, self.labels, self.options = inputs, torch.from_numpy(labels), options
        self.first, self.second = (
            nn.Linear(inputs.shape[1], DENSE_HIDDEN),
            nn.Linear(DENSE_HIDDEN, DENSE_WIDTH),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.normalize(self.second(self.first(inputs).relu()))

    def batches(self, rows: Array, random: np.random.Generator) -> Iterator[Array]:
        yield from training.shuffled_batches(rows, 128, random, self.options)

    def loss(self, batch: Array) -> Tensor:
        copies = self.inputs[batch].repeat(2, 1)
        embedded = self(copies + DENSE_NOISE * torch.randn_like(copies))
        return supcon_loss(embedded, self.labels[batch].repeat(2), TEMPERATURE, mean_inside=True)


class Episode(NamedTuple):
    support: Array
    queries: Array
    ways: int
    commonness: Array  # of each distinct token, without the classes of the episode's group
    with_dense: bool


class Weighting(training.Objective):
    """A token's log-weight is a sum of small tables. The head is solved in closed form."""

    def __init__(self, census: Census, examples: Examples, dense: Tensor, spared: Array) -> None:
        """`spared` are the classes that the dense view was not trained on."""
        super().__init__()
        self.census, self.examples, self.dense, self.spared = census, examples, dense, spared
        kinds, positions, sizes, repeats = CELL_SHAPE
        cell_shapes = (kinds, positions, 1, 1), (kinds, 1, sizes, 1), (kinds, 1, 1, repeats)
        common_shapes = (
            (kinds, RARITY_BINS, 1),
            (kinds, 1, SPREAD_BINS),
            (1, RARITY_BINS, SPREAD_BINS),
        )
        self.cell_tables = nn.ParameterList(torch.zeros(shape) for shape in cell_shapes)
        self.common_tables = nn.ParameterList(torch.zeros(shape) for shape in common_shapes)
        self.by_kind = nn.Parameter(torch.zeros(kinds, 1, 1))
        self.log_ridge = nn.Parameter(torch.tensor(math.log(defaults.RIDGE)))
        self.dense_logit = nn.Parameter(torch.tensor(-3.0))
        self.log_sharpness = nn.Parameter(torch.tensor(1.4))
        self.rows_by_class = examples.rows_by_class()
        self.samplers: dict[tuple[int, int], ClassSampler] = {}

    def tables(self) -> tuple[Tensor, Tensor]:
        by_cell = torch.from_numpy(defaults.by_cell()).log() + sum(self.cell_tables)
        by_commonness = (
            torch.from_numpy(defaults.by_commonness()).log() + sum(self.common_tables) / 2
        )
        return by_cell.exp().flatten(), (by_commonness + self.by_kind).exp().flatten()

    def episodes(
        self, count: int, shots: int, ways: int, random: np.random.Generator
    ) -> Iterator[Episode]:
        """Yield episodes of one group of classes."""
        with_dense = bool(random.random() < 0.5)
        pool = (
            self.spared
            if with_dense
            else np.flatnonzero(self.examples.counts >= defaults.LEAST_FLOWS_A_CLASS)
        )
        group = random.permutation(pool)[: len(self.spared)]
        commonness, ways = self.census.commonness(without=group), min(ways, len(group))
        shots = min(shots, self.examples.counts[group].min() - QUERIES)
        for label in group:
            if (label, shots) not in self.samplers:
                rows = self.rows_by_class[label]
                self.samplers[label, shots] = ClassSampler(
                    rows, self.examples.captures[rows], shots, QUERIES, random
                )
        drawn = draw_episodes([self.samplers[label, shots] for label in group], ways, count, random)
        for support, queries in zip(drawn.support, drawn.queries):
            yield Episode(support, queries, ways, commonness, with_dense)

    def batches(self, rows: Array, random: np.random.Generator) -> Iterator[Episode]:
        for shots in np.resize(SHOTS, EPISODES_AN_EPOCH // EPISODES_A_GROUP):
            yield from self.episodes(EPISODES_A_GROUP, shots, WAYS, random)

    def scores(self, episode: Episode) -> Tensor:
        census, enrolled = self.census, len(episode.support)
        rows = np.concatenate([episode.support, episode.queries])
        lengths = np.diff(census.offsets)[rows]
        offsets, at = spans(census.offsets[rows], lengths)
        cells, tokens, owners = (
            census.cells[at],
            census.tokens[at],
            np.arange(len(rows)).repeat(lengths),
        )
        common = cells // CELLS_A_KIND * COMMONNESS_BINS + episode.commonness[tokens]
        by_cell, by_commonness = self.tables()
        weights = _pick(by_cell, cells) * _pick(by_commonness, common)
        lengths = (
            torch.zeros(len(rows)).index_add(0, torch.from_numpy(owners), weights.square()).sqrt()
        )
        # Only the support's tokens can add to a similarity.
        vocabulary = np.unique(tokens[: offsets[enrolled]])
        columns = np.searchsorted(vocabulary, tokens).clip(max=len(vocabulary) - 1)
        shared = np.flatnonzero(vocabulary[columns] == tokens)
        places = torch.from_numpy(owners[shared] * len(vocabulary) + columns[shared])
        vectors = torch.zeros(len(rows) * len(vocabulary)).index_add(
            0, places, _pick(weights, shared)
        )
        vectors = vectors.view(len(rows), -1)
        similarity = vectors @ vectors[:enrolled].T / lengths[:, None] / lengths[:enrolled]
        if episode.with_dense:
            dense = self.dense[rows]
            similarity = similarity.lerp(dense @ dense[:enrolled].T, self.dense_logit.sigmoid())
        targets = torch.eye(episode.ways).repeat_interleave(enrolled // episode.ways, dim=0)
        ridge = (self.log_ridge.exp() + defaults.LEAST_RIDGE) * torch.eye(enrolled)
        duals: Tensor = torch.linalg.solve(similarity[:enrolled] + ridge, targets)
        return similarity[enrolled:] @ duals

    def loss(self, batch: Episode) -> Tensor:
        logits = (self.scores(batch) / defaults.SCORE_UNIT).asinh() * self.log_sharpness.exp()
        truth = torch.arange(batch.ways).repeat_interleave(QUERIES)
        tables = (*self.cell_tables, *self.common_tables, self.by_kind)
        return functional.cross_entropy(logits, truth) + TABLE_PENALTY * sum(
            t.square().sum() for t in tables
        )

    @torch.no_grad()
    def prior(self, random: np.random.Generator) -> Array:
        """Measure what calibration should expect of classes that are enrolled later."""
        rows = []
        for shots in PRIOR_SHOTS:
            groups = (
                self.episodes(PRIOR_EPISODES, shots, PRIOR_WAYS, random)
                for _ in range(PRIOR_GROUPS)
            )
            scores = np.stack(
                [
                    self.scores(episode._replace(with_dense=True)).numpy()
                    for group in groups
                    for episode in group
                ]
            )
            ways = scores.shape[2]
            flat, truth = (
                scores.reshape(-1, ways),
                np.tile(np.arange(ways).repeat(QUERIES), len(scores)),
            )
            own = flat[np.arange(len(flat)), truth].reshape(-1, QUERIES).mean(axis=1)
            thresholds = (np.quantile(values, 0.05) for values in (flat.max(axis=1), own))
            rows.append(
                [
                    shots,
                    fit_sharpness(
                        logit_gaps(np.arcsinh(flat / defaults.SCORE_UNIT)),
                        flat.argmax(axis=1) == truth,
                    )
                    / OPTIMISM,
                    *thresholds,
                ]
            )
        return np.array(rows)


def _pick(values: Tensor, at: Array) -> Tensor:
    return values.index_select(0, torch.from_numpy(at))


def learn(census: Census, examples: Examples, dense_inputs: Array, options: Options) -> Tensors:
    """Return the learned part of the method's weights."""

    def schedule(default: int) -> Options:
        return (
            options
            if isinstance(options.epochs, int)
            else dataclasses.replace(options, epochs=default)
        )

    random = np.random.default_rng(options.seed)
    usable = np.flatnonzero(examples.counts >= defaults.LEAST_FLOWS_A_CLASS)
    spared = random.permutation(usable)[: max(len(usable) // 4, min(WAYS, len(usable) // 2))]
    inputs = torch.from_numpy(dense_inputs)
    with training.seeded(options.seed):
        view = DenseView(inputs, examples.labels, schedule(CONTRAST_EPOCHS))
        skipped = np.isin(examples.labels, spared)
        training.run(view, training.Schedule(0), 2e-3, skipped, view.options, "Training (SupCon)")
        with torch.no_grad():
            weighting = Weighting(census, examples, view(inputs), spared)
        episodic = schedule(EPISODE_EPOCHS)
        halving = training.Schedule(0, halving=max(int(episodic.epochs or 0) // 4, 1))
        training.run(weighting, halving, 0.02, skipped, episodic, "Training (Episodic)")
    by_cell, by_commonness = weighting.tables()
    learned = {
        "by_cell": by_cell,
        "by_commonness": by_commonness,
        "ridge": weighting.log_ridge.exp()[None] + defaults.LEAST_RIDGE,
        "dense_share": weighting.dense_logit.sigmoid()[None],
        **view.state_dict(),
    }
    return {name: value.detach().numpy() for name, value in learned.items()} | {
        "prior": weighting.prior(random)
    }
