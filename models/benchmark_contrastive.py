"""CL-MetaFlow's first stage as the paper prints it, here and as it would usually be written."""

import time

import numpy as np
import polars as pl
import torch
from pytorch_metric_learning.losses import SupConLoss
from recipe import print_table, trained_model
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import trafficfsl
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods import neural
from trafficfsl.models.methods.neural.learner import NeuralLearner
from trafficfsl.models.methods.neural.options import NeuralOptions
from trafficfsl.models.state import Base

EPOCHS = 2
RATE = 1e-3
TEMPERATURE = 0.07
WARMING_FLOWS = 256
FIRST_STAGE = neural.Composition(
    neural.ViewEncoder, (neural.ViewSupCon(200),), neural.CosinePrototypes
)
# The library's loss has the mean outside the logarithm.
OPTIONS = NeuralOptions(
    epochs=EPOCHS, device="cpu", learning_rate=RATE, supcon_mean="outside", supcon_views="pooled"
)


def two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def train_here(learner: NeuralLearner, examples: Examples) -> None:
    learner.train(examples, np.zeros(len(examples), bool))


def train_as_usual(learner: NeuralLearner, examples: Examples) -> None:
    """Train the same network with a data loader and a library's loss, and hand its weights over."""
    encoder = learner.encoder
    encoder.fit_scaler(examples.flows, np.arange(len(examples)))
    data = TensorDataset(encoder.inputs(examples.flows), torch.from_numpy(examples.labels))
    loader = DataLoader(data, encoder.batch_size, shuffle=True, drop_last=True)
    torch.manual_seed(0)
    branches = [two_layers(32, 512, 256) for _ in OPTIONS.views]
    views = nn.ModuleList(nn.Sequential(branch, two_layers(256, 256, 128)) for branch in branches)
    optimiser = torch.optim.Adam(views.parameters(), RATE)
    loss = SupConLoss(TEMPERATURE)
    for _ in range(EPOCHS):
        for batch, labels in loader:
            projections = torch.cat([view(batch[:, at]) for at, view in enumerate(views)])
            optimiser.zero_grad()
            loss(projections, labels.repeat(len(views))).backward()
            optimiser.step()
    weights = {}
    for name, at in (("first", 0), ("second", 2)):
        weights[name] = torch.stack([branch[at].weight.T for branch in branches])
        weights[f"{name}_bias"] = torch.stack([branch[at].bias[None] for branch in branches])
    encoder.branches.load_state_dict(weights)


def compare_trainers(base: pl.DataFrame, unseen: pl.DataFrame) -> None:
    settings = common_settings(base)
    warming = FIRST_STAGE(OPTIONS, settings)
    _, examples = examples_of(base, warming.reader)
    train_here(warming, examples.take(np.arange(WARMING_FLOWS)))  # torch's first-use imports
    trainers = {"trafficfsl": train_here, "DataLoader and pytorch-metric-learning": train_as_usual}
    rows = []
    for name, train in trainers.items():
        learner = FIRST_STAGE(OPTIONS, settings)
        started = time.perf_counter()
        train(learner, examples)
        rate = EPOCHS * len(examples) / (time.perf_counter() - started)
        model = trained_model(Base("cl-metaflow", learner), base)
        (score,) = trafficfsl.evaluate(unseen, model, shots=5).scores
        rows.append([name, f"{rate:,.0f}", f"{score.macro_f1:.3f} ± {score.macro_f1_margin:.3f}"])
    print_table("Contrastive training", ["Trainer", "Flows a second", "5-shot macro-F1"], rows)
