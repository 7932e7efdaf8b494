"""The second paper's reference: a CNN trained from scratch on the enrolled flows alone."""

from typing import Any

import numpy as np
import torch
from torch import nn

from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.requirements import InputRequirements
from trafficfsl.models.data.scores import Scores
from trafficfsl.models.methods.neural import training
from trafficfsl.models.methods.neural.learner import FLOWS_AT_ONCE, to_arrays, to_tensors
from trafficfsl.models.methods.neural.objectives import ClassifierObjective
from trafficfsl.models.methods.neural.options import NeuralOptions
from trafficfsl.models.methods.neural.series_encoders import Cnn
from trafficfsl.models.methods.neural.stages import CrossEntropy, train_stages
from trafficfsl.models.methods.neural.threads import sharing_cores
from trafficfsl.table.settings import Settings

STAGE = CrossEntropy(paper_epochs=200)
HELD_OUT_SHARE = 0.1
LEAST_FLOWS_TO_SPARE = 100  # a smaller class is trained on whole


class Monolithic(Learner):
    options_type = NeuralOptions
    options: NeuralOptions
    option_names = (*Cnn.option_names, *STAGE.option_names)

    def __init__(self, options: NeuralOptions, settings: Settings) -> None:
        super().__init__(options, settings)
        self.device = training.choose_device(options.device)

    def __reduce__(self) -> tuple[Any, ...]:
        """Let a Dask worker pick its own device."""
        return type(self), (self.options.for_another_machine(), self.settings)

    def requirements(self) -> InputRequirements:
        return Cnn.requirements(self.options, self.settings)

    def _new_encoder(self) -> Cnn:
        with training.seeded(self.options.seed):
            return Cnn(self.options, self.reader).to(self.device)

    def embed(self, flows: Flows) -> Array:
        """Its input: the whole network belongs to the head."""
        encoder = self._new_encoder()
        return encoder.unscaled(flows).reshape(len(flows), np.prod(encoder.shape))

    def fit_head(self, examples: Examples) -> Tensors:
        chance = np.random.default_rng(self.options.seed).random(len(examples))
        can_be_spared = examples.counts[examples.labels] >= LEAST_FLOWS_TO_SPARE
        held_out = (chance < HELD_OUT_SHARE) & can_be_spared
        encoder = self._new_encoder()
        (trained,) = train_stages((STAGE,), encoder, None, examples, held_out).finished
        assert isinstance(trained, ClassifierObjective)
        return to_arrays(nn.Sequential(encoder, trained.classifier).state_dict())

    @sharing_cores()
    @torch.no_grad()
    def score(self, head: Tensors, flows: Flows, class_count: int) -> Scores:
        encoder = self._new_encoder()
        with training.seeded(0):
            network = nn.Sequential(encoder, nn.Linear(encoder.width, class_count))
        network.to(self.device).eval().load_state_dict(to_tensors(head, self.device))
        parts = encoder.inputs(flows).split(FLOWS_AT_ONCE)
        return Scores(torch.cat([network(part) for part in parts]).cpu().numpy())
