"""The objective of few-shot episodes, through the method's own head."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from trafficfsl.kernels import Array
from trafficfsl.models.methods.neural.objectives import FlowObjective, TrainingContext

TRAINING_QUERIES = 15
SETTLED_RATE_SHARE = 1 / 30


def episode_rows(members: Array, shots: int, random: np.random.Generator) -> Array:
    """Draw a class's support, then its queries. A small class repeats flows, on one side only."""
    wanted = shots + TRAINING_QUERIES
    drawn = random.choice(members, min(len(members), wanted), replace=False)
    support_count = max(len(drawn) * shots // wanted, 1)
    support = drawn[:support_count]
    queries = drawn[support_count:] if len(drawn) > 1 else drawn
    return np.concatenate([np.resize(support, shots), np.resize(queries, TRAINING_QUERIES)])


class EpisodeObjective(FlowObjective):
    def __init__(self, context: TrainingContext, ways: int, episodes_an_epoch: int) -> None:
        super().__init__(context)
        assert context.head
        self.head = context.head
        self.ways = self.options.train_ways or ways
        self.episodes_an_epoch = episodes_an_epoch
        if self.head.adapts_encoder:  # it will keep to the running statistics, so they need a start
            self.measure_normalisation()

    def rate_of(self, name: str, parameter: nn.Parameter, rate: float) -> float:
        if self.context.finished and parameter in set(self.encoder.settled_parameters()):
            return rate * SETTLED_RATE_SHARE
        return super().rate_of(name, parameter, rate)

    def batches(self, rows: Array, random: np.random.Generator) -> Iterator[Tensor]:
        """Yield (ways, shots + queries) rows."""
        labels = self.context.labels.cpu().numpy()[rows]
        classes = [rows[labels == label] for label in np.unique(labels)]
        splittable = [members for members in classes if len(members) > 1]
        if len(splittable) > 1:
            classes = splittable
        for _ in range(self.episodes_an_epoch):
            chosen = random.permutation(len(classes))[: self.ways]
            episode = [episode_rows(classes[at], self.options.train_shots, random) for at in chosen]
            yield torch.from_numpy(np.stack(episode)).to(self.context.inputs.device)

    def loss(self, batch: Tensor) -> Tensor:
        ways = len(batch)
        shots = self.options.train_shots
        inputs = self.context.inputs[batch.flatten()]
        vectors = inputs if self.head.adapts_encoder else self.embed(inputs)
        by_class = vectors.unflatten(0, batch.shape)
        support = by_class[:, :shots].flatten(0, 1)
        queries = by_class[:, shots:].flatten(0, 1)
        classes = torch.arange(ways, device=batch.device)
        state = self.head.fit(support[None], classes.repeat_interleave(shots), ways)
        scores = self.head.score(state, queries[None], ways)[0]
        return self.head.loss(scores, classes.repeat_interleave(TRAINING_QUERIES))
