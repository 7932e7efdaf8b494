"""The stages of training. Each is a schedule, and an objective for the loop to lower."""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.methods.neural import contrastive, objectives, training
from trafficfsl.models.methods.neural.encoders import Encoder
from trafficfsl.models.methods.neural.episodic import EpisodeObjective
from trafficfsl.models.methods.neural.heads import Head
from trafficfsl.models.methods.neural.objectives import FlowObjective, TrainingContext
from trafficfsl.models.methods.neural.threads import sharing_cores

EPISODES_AN_EPOCH = 100
BATCH_OPTIONS = ("learning_rate", "batch_size")


@dataclass(frozen=True)
class Stage(training.Schedule):
    objective_type: ClassVar[type[FlowObjective]]
    option_names: ClassVar[tuple[str, ...]] = BATCH_OPTIONS

    def objective(self, context: TrainingContext) -> FlowObjective:
        return self.objective_type(context)


class CrossEntropy(Stage):
    objective_type = objectives.ClassifierObjective


class CosineCrossEntropy(Stage):
    objective_type = objectives.CosineClassifierObjective


class Distillation(Stage):
    objective_type = objectives.DistillationObjective


class Reconstruction(Stage):
    objective_type = objectives.ReconstructionObjective


class SupCon(Stage):
    objective_type = contrastive.SupConObjective
    option_names = (*BATCH_OPTIONS, "augment", "supcon_mean")


class SimClr(Stage):
    objective_type = contrastive.SimClrObjective
    option_names = (*BATCH_OPTIONS, "augment")


class ViewSupCon(Stage):
    objective_type = contrastive.ViewSupConObjective
    option_names = (*BATCH_OPTIONS, "supcon_mean", "supcon_views")


class MaskedContrast(Stage):
    objective_type = contrastive.MaskedContrastObjective


@dataclass(frozen=True)
class Episodic(Stage):
    option_names = ("learning_rate", "train_ways", "train_shots")
    most_epochs = 15
    ways: int = 5

    def objective(self, context: TrainingContext) -> FlowObjective:
        return EpisodeObjective(context, self.ways, EPISODES_AN_EPOCH)


def train_stages(
    stages: tuple[Stage, ...],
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
    with sharing_cores(), training.seeded(options.seed):
        for stage in stages:
            objective = stage.objective(context).to(inputs.device)
            rate = options.learning_rate or stage.rate or encoder.learning_rate
            fastest_rate = options.learning_rate or encoder.fastest_rate
            schedule = dataclasses.replace(
                stage, fastest_rate=fastest_rate, enough_steps=encoder.enough_steps
            )
            title = f"Training ({type(stage).__name__})"
            training.run(objective, schedule, rate, held_out, options, title)
            context.finished.append(objective)
    return context
