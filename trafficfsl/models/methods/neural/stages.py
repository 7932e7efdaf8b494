"""The stages of training that classify, reconstruct or run episodes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.methods.neural import training
from trafficfsl.models.methods.neural.encoders import Encoder
from trafficfsl.models.methods.neural.heads import LOG_SCALES, SCALE_RATE, Head, cosine_logits
from trafficfsl.models.methods.neural.training import Objective, low_precision, shuffled_batches

NORMALISING_FLOWS = 4096
TAUGHT_FLOWS_AT_ONCE = 4096
DECODER_WIDTH = 256
DISTILLATION_TEMPERATURE = 4.0
EPISODES_AN_EPOCH = 100
TRAINING_QUERIES = 15
SETTLED_RATE_SHARE = 1 / 30


@dataclass
class TrainingContext:
    """What the stages of one training share."""

    encoder: Encoder
    head: Head | None
    inputs: Tensor
    labels: Tensor
    class_count: int
    finished: list[Objective] = field(default_factory=list)  # of the stages so far


class Stage(Objective):
    """An objective over shuffled batches of flows."""

    option_names: ClassVar[tuple[str, ...]] = ("learning_rate", "batch_size")
    own_rate: float | None = None  # in the place of the encoder's

    def __init__(self, context: TrainingContext) -> None:
        super().__init__()
        self.context = context
        self.encoder = context.encoder
        self.options = self.encoder.options
        self.paper_rate = self.own_rate or self.encoder.learning_rate
        self.fastest_rate = self.encoder.fastest_rate
        self.enough_steps = self.encoder.enough_steps

    def rate_of(self, name: str, parameter: nn.Parameter, rate: float) -> float:
        return SCALE_RATE if name.endswith(LOG_SCALES) else rate

    def batches(self, rows: Array, random: np.random.Generator) -> Iterator[Tensor]:
        size = self.options.batch_size or self.encoder.batch_size
        for batch in shuffled_batches(rows, size, random, self.options):
            yield torch.from_numpy(batch).to(self.context.inputs.device)

    def loss(self, batch: Tensor) -> Tensor:
        return self.batch_loss(self.context.inputs[batch], self.context.labels[batch])

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def end_epoch(self) -> None:
        """Measure batch normalisation on plain flows: its running means lag behind the weights."""
        if not (self.context.head and self.context.head.adapts_encoder):
            self.measure_normalisation()

    def measure_normalisation(self) -> None:
        inputs = self.context.inputs
        shuffled = torch.randperm(max(len(inputs), 2)) % len(inputs)  # it needs two rows
        update_bn([inputs[shuffled[:NORMALISING_FLOWS]]], self.encoder)

    def embed(self, inputs: Tensor) -> Tensor:
        with low_precision(inputs.device):
            embeddings: Tensor = self.encoder.forward(inputs)
        return embeddings.float()


class CrossEntropy(Stage):
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.classifier = nn.Linear(self.encoder.width, context.class_count)

    def logits(self, inputs: Tensor) -> Tensor:
        return self.classifier.forward(self.embed(inputs))

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.logits(inputs), labels)


class CosineCrossEntropy(CrossEntropy):
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.log_scales = nn.Parameter(torch.zeros(context.class_count, 1))

    def logits(self, inputs: Tensor) -> Tensor:
        return cosine_logits(self.embed(inputs), self.classifier.weight, self.log_scales)


def distillation_loss(student: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    """Equal parts of cross-entropy and of divergence from the teacher's softened logits (RFS)."""
    soft_student = (student / DISTILLATION_TEMPERATURE).log_softmax(dim=1)
    soft_teacher = (teacher / DISTILLATION_TEMPERATURE).log_softmax(dim=1)
    divergence = functional.kl_div(
        soft_student, soft_teacher, reduction="batchmean", log_target=True
    )
    hard = functional.cross_entropy(student, labels)
    return (hard + divergence * DISTILLATION_TEMPERATURE**2) / 2


class Distillation(CrossEntropy):
    """The network starts afresh, with the classifier of the stage before as its teacher."""

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        teacher = context.finished[-1]
        assert isinstance(teacher, CrossEntropy)
        with torch.no_grad():
            parts = context.inputs.split(TAUGHT_FLOWS_AT_ONCE)
            self.teacher_logits = torch.cat([teacher.logits(part) for part in parts])
        for module in self.encoder.modules():
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]

    def loss(self, batch: Tensor) -> Tensor:
        logits = self.logits(self.context.inputs[batch])
        return distillation_loss(logits, self.teacher_logits[batch], self.context.labels[batch])


def new_decoder(context: TrainingContext) -> nn.Module:
    """Return a network from an embedding back to the flattened inputs."""
    return nn.Sequential(
        nn.Linear(context.encoder.width, DECODER_WIDTH),
        nn.ReLU(),
        nn.Linear(DECODER_WIDTH, context.inputs[0].numel()),
    )


class Reconstruction(Stage):
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.decoder = new_decoder(context)

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return functional.mse_loss(self.decoder(self.embed(inputs)), inputs.flatten(1))


def episode_rows(members: Array, shots: int, random: np.random.Generator) -> Array:
    """Draw a class's support, then its queries. A small class repeats flows, on one side only."""
    wanted = shots + TRAINING_QUERIES
    drawn = random.choice(members, min(len(members), wanted), replace=False)
    support_count = max(len(drawn) * shots // wanted, 1)
    support = drawn[:support_count]
    queries = drawn[support_count:] if len(drawn) > 1 else drawn
    return np.concatenate([np.resize(support, shots), np.resize(queries, TRAINING_QUERIES)])


class Episodic(Stage):
    """Few-shot episodes, through the method's own head."""

    option_names = ("learning_rate", "train_ways", "train_shots")
    paper_epochs = 100
    most_epochs = 15
    ways = 5

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        assert context.head
        self.head = context.head
        self.ways = self.options.train_ways or self.ways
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
        for _ in range(EPISODES_AN_EPOCH):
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


class RelationEpisodic(Episodic):
    """The second paper's episodes."""

    paper_epochs = 200
    ways = 16


class ProtoNetEpisodic(RelationEpisodic):
    halving = 10


class MamlEpisodic(Episodic):
    paper_epochs = 200
    own_rate = 1e-4


def train_stages(
    stages: tuple[type[Stage], ...],
    encoder: Encoder,
    head: Head | None,
    examples: Examples,
    held_out: Array,
) -> TrainingContext:
    options = encoder.options
    encoder.fit_scaler(examples.flows, np.flatnonzero(~held_out))
    inputs = encoder.inputs(examples.flows)
    labels = torch.from_numpy(examples.labels.astype(np.int64)).to(inputs.device)
    context = TrainingContext(encoder, head, inputs, labels, examples.class_count)
    with training.seeded(options.seed):
        for stage in stages:
            objective = stage(context).to(inputs.device)
            training.run(objective, held_out, options)
            context.finished.append(objective)
    return context
