"""Times training, episodes and the default method.

    python models/benchmark.py flows.parquet

The table needs 25 classes or more. Needs the `benchmark` extra.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
import torch
from pytorch_metric_learning.losses import SupConLoss
from recipe import by_popularity, of_classes, print_table
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import trafficfsl
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods import neural
from trafficfsl.models.options import Options

EPOCHS, RATE = 2, 1e-3


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    taken = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        taken.append(time.perf_counter() - started)
    return statistics.median(taken)


def train_as_usual(encoder: neural.ViewEncoder, inputs: torch.Tensor, labels: torch.Tensor) -> None:
    """Train the same network the usual way, and hand its weights to `encoder`."""

    def two_layers(*widths: int) -> nn.Sequential:
        return nn.Sequential(nn.Linear(*widths[:2]), nn.ReLU(), nn.Linear(*widths[1:]))

    torch.manual_seed(0)
    views = nn.ModuleList(
        nn.Sequential(two_layers(32, 512, 256), two_layers(256, 256, 128)) for _ in range(4)
    )
    optimiser, loss = torch.optim.Adam(views.parameters(), RATE), SupConLoss(0.07)
    loader = DataLoader(
        TensorDataset(inputs, labels), encoder.batch_size, shuffle=True, drop_last=True
    )
    for _ in range(EPOCHS):
        for batch, classes in loader:
            optimiser.zero_grad()
            loss(
                torch.cat([view(batch[:, at]) for at, view in enumerate(views)]), classes.repeat(4)
            ).backward()
            optimiser.step()
    for name, at in (("first", 0), ("second", 2)):
        getattr(encoder.branches, name).data = torch.stack([view[0][at].weight.T for view in views])
        getattr(encoder.branches, f"{name}_bias").data = torch.stack(
            [view[0][at].bias[None] for view in views]
        )


def contrastive(base: pl.DataFrame, unseen: pl.DataFrame) -> None:
    options = Options(epochs=EPOCHS, device="cpu", supcon_mean="outside")
    recipe = neural.Composition(
        neural.ViewEncoder, (neural.ViewSupCon(200),), neural.CosinePrototypes
    )
    ours, usual = (recipe(options, common_settings(base)) for _ in range(2))
    examples = examples_of(base, ours.reader)[1]
    ours.train(examples.take(np.arange(256)), np.zeros(256, bool))  # torch's first-use imports
    ours = recipe(options, common_settings(base))

    def train_usual() -> None:
        usual.encoder.fit_scaler(examples.flows)
        train_as_usual(
            usual.encoder, usual.encoder.inputs(examples.flows), torch.from_numpy(examples.labels)
        )

    rows = []
    for name, learner, work in (
        ("trafficfsl", ours, lambda: ours.train(examples, np.zeros(len(examples), bool))),
        ("DataLoader and pytorch-metric-learning", usual, train_usual),
    ):
        rate = EPOCHS * len(examples) / seconds(work)
        model = trafficfsl.Model("cl-metaflow", [], {}, learner, examples, {}, None)
        score = trafficfsl.evaluate(unseen, model, shots=5).scores[0]
        rows.append([name, f"{rate:,.0f}", f"{score.macro_f1:.3f} ± {score.macro_f1_margin:.3f}"])
    print_table("Contrastive training", ["Trainer", "Flows a second", "5-shot macro-F1"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flows", type=Path)
    flows = trafficfsl.read_flows(parser.parse_args().flows)
    base, validation, _ = (of_classes(flows, names) for names in by_popularity(flows))
    contrastive(base, validation)

    rows = []
    for method in ("protonet", "baseline-nn", "baseline"):
        model = trafficfsl.fit(base.group_by("label").head(50), method, epochs=0)
        taken = seconds(lambda: trafficfsl.evaluate(validation, model, shots=5), 3)  # noqa: B023
        rows.append([f"1,000 episodes of `{method}`", f"{taken:.2f} s"])
    model, few = trafficfsl.fit(base), validation.group_by("label").head(5).sort("label").head(25)
    rows += [
        [f"Fit on {len(flows):,} flows", f"{seconds(lambda: trafficfsl.fit(flows)):.0f} s"],
        [
            "Enrol 5 × 5 flows in place of the old classes",
            f"{1000 * seconds(lambda: model.enroll(few, True), 9):.0f} ms",
        ],
        [
            f"Enrol 5 × 5 flows beside {len(base):,}",
            f"{1000 * seconds(lambda: model.enroll(few), 9):.0f} ms",
        ],
        [
            f"Predict among {len(model.classes)} classes",
            f"{len(flows) / seconds(lambda: model.predict(flows), 3):,.0f} flows a second",
        ],
    ]
    print_table("Episodes, and the default method", ["Work", "Time"], rows)


if __name__ == "__main__":
    main()
