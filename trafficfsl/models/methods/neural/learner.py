"""A method made of an encoder, its stages of training and a head; and a plain CNN."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner, Scores
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.requirements import InputRequirements
from trafficfsl.models.methods.neural import training
from trafficfsl.models.methods.neural.encoders import Encoder
from trafficfsl.models.methods.neural.heads import Adapter, Head
from trafficfsl.models.methods.neural.options import NeuralOptions
from trafficfsl.models.methods.neural.series_encoders import Cnn
from trafficfsl.models.methods.neural.stages import CrossEntropy, Episodic, Stage, train_stages
from trafficfsl.table.settings import Settings

FLOWS_AT_ONCE = 1024
VALUES_AT_ONCE = 1 << 23
# A head is fitted on an even share of so many flows, though never on fewer of a class than this.
MOST_FITTED = 100_000
ENOUGH_A_CLASS = 200
HELD_OUT_SHARE = 0.1
LEAST_FLOWS_TO_SPARE = 100  # a smaller class is trained on whole


@dataclass(frozen=True)
class Composition:
    """Makes the learner of one row of the table of methods."""

    encoder: type[Encoder]
    stages: tuple[type[Stage], ...]
    head: type[Head]
    options_type: type[NeuralOptions] = NeuralOptions

    @property
    def option_names(self) -> list[str]:
        of_stages = [name for stage in self.stages for name in stage.option_names]
        return [*self.encoder.option_names, *of_stages]

    def __call__(self, options: NeuralOptions, settings: Settings) -> "NeuralLearner":
        return NeuralLearner(self, options, settings)


def to_arrays(state: dict[str, Tensor]) -> Tensors:
    return {name: value.detach().cpu().contiguous().numpy() for name, value in state.items()}


def to_tensors(arrays: Tensors, device: torch.device) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


class NeuralLearner(Learner):
    options: NeuralOptions

    def __init__(
        self, composition: Composition, options: NeuralOptions, settings: Settings
    ) -> None:
        self.composition = composition
        super().__init__(options, settings)
        self.stages = composition.stages
        self.device = training.choose_device(options.device)
        with training.seeded(options.seed):
            self.encoder = composition.encoder(options, self.reader)  # type: ignore[call-arg]
            self.head = composition.head(self.encoder)
        self.network = nn.ModuleDict({"encoder": self.encoder, "head": self.head})
        self.network.to(self.device).eval()
        self.encoder_key: object = None
        if not any(issubclass(stage, Episodic) for stage in composition.stages):
            self.encoder_key = (composition.encoder, composition.stages, options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel as NumPy arrays, so that a Dask worker needs no GPU and picks its own device."""
        arguments = self.composition, self.options.for_another_machine(), self.settings
        return type(self), arguments, to_arrays(self.network.state_dict())

    def __setstate__(self, weights: Tensors) -> None:
        self.restore(weights)

    def requirements(self) -> InputRequirements:
        of_encoder = self.composition.encoder.requirements(self.options, self.settings)
        return dataclasses.replace(of_encoder, needs_base_classes=bool(self.composition.stages))

    def train(self, examples: Examples, held_out: Array) -> Tensors:
        if not self.stages:
            return {}
        train_stages(self.stages, self.encoder, self.head, examples, held_out)
        return to_arrays(self.network.state_dict())

    def restore(self, weights: Tensors) -> None:
        self.network.load_state_dict(to_tensors(weights, self.device))

    @torch.no_grad()
    def _embed(self, flows: Flows) -> Tensor:
        inputs = self.encoder.inputs(flows)
        # Filled in place: joining the parts would hold a million flows' vectors twice.
        vectors = torch.empty(len(inputs), self.encoder.width, device=inputs.device)
        for part, room in zip(inputs.split(FLOWS_AT_ONCE), vectors.split(FLOWS_AT_ONCE)):
            room.copy_(self.encoder(part))
        return vectors

    def _for_head(self, flows: Flows) -> Tensor:
        return self.encoder.inputs(flows) if self.head.adapts_encoder else self._embed(flows)

    def embed(self, flows: Flows) -> Array:
        return self._embed(flows).cpu().numpy()

    @torch.no_grad()
    def fit_head(self, examples: Examples) -> Tensors:
        most = max(MOST_FITTED // examples.class_count, ENOUGH_A_CLASS)
        if len(examples) > MOST_FITTED and not self.head.needs_every_flow:
            examples = examples.take(examples.sample_rows(most, np.random.default_rng(0)))
        labels = torch.from_numpy(examples.labels.astype(np.int64)).to(self.device)
        support = self._for_head(examples.flows)[None]
        return to_arrays(self.head.fit(support, labels, examples.class_count))

    @torch.no_grad()
    def score(self, head: Tensors, flows: Flows, class_count: int) -> Scores:
        state = to_tensors(head, self.device)
        # A flow is compared with every enrolled one, or passes a hidden layer for every class.
        values_a_flow = max(len(head.get("labels", ())), Adapter.HIDDEN * class_count)
        at_once = min(VALUES_AT_ONCE // values_a_flow + 1, FLOWS_AT_ONCE)
        parts = self._for_head(flows).split(at_once)
        scores = [self.head.score(state, part[None], class_count)[0] for part in parts]
        return Scores(torch.cat(scores).cpu().numpy())

    @torch.no_grad()
    def episode_logits(self, flows: Flows, support: Array, queries: Array, ways: int) -> Array:
        """Embeds each flow once, however many episodes it is in."""
        used, positions = np.unique(np.hstack([support, queries]), return_inverse=True)
        vectors = self._for_head(flows.take(used))
        enrolled = support.shape[1]
        rows = torch.from_numpy(positions.reshape(len(support), -1)).to(self.device)
        labels = torch.arange(ways, device=self.device).repeat_interleave(enrolled // ways)
        at_once = VALUES_AT_ONCE // (rows.shape[1] * vectors[0].numel()) + 1
        scores = []
        for episodes in rows.split(min(at_once, self.head.episodes_at_once)):
            state = self.head.fit(vectors[episodes[:, :enrolled]], labels, ways)
            scores.append(self.head.score(state, vectors[episodes[:, enrolled:]], ways))
        return torch.cat(scores).cpu().numpy()


class Monolithic(Learner):
    """The second paper's reference: a CNN trained from scratch on the enrolled flows alone."""

    options_type = NeuralOptions
    options: NeuralOptions
    option_names = (*Cnn.option_names, *CrossEntropy.option_names)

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
        examples, numbers = examples.renumbered()  # a class's random start goes by its number
        (trained,) = train_stages((CrossEntropy,), encoder, None, examples, held_out).finished
        assert isinstance(trained, CrossEntropy)
        for parameter in trained.classifier.parameters():
            parameter.data = parameter.data[numbers]
        return to_arrays(nn.Sequential(encoder, trained.classifier).state_dict())

    @torch.no_grad()
    def score(self, head: Tensors, flows: Flows, class_count: int) -> Scores:
        encoder = self._new_encoder()
        with training.seeded(0):
            network = nn.Sequential(encoder, nn.Linear(encoder.width, class_count))
        network.to(self.device).eval().load_state_dict(to_tensors(head, self.device))
        parts = encoder.inputs(flows).split(FLOWS_AT_ONCE)
        return Scores(torch.cat([network(part) for part in parts]).cpu().numpy())
