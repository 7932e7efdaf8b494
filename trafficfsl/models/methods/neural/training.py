"""The one training loop."""

import contextlib
import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from trafficfsl import progress
from trafficfsl.errors import TrafficError
from trafficfsl.kernels import Array
from trafficfsl.models.options import Options

FASTEST_RATE = 1e-3
PATIENCE = 3
LEAST_HELD_OUT = 30  # flows; fewer say nothing of when to stop
HELD_OUT_BATCHES = 20
LEAST_STEPS, LONGEST_EPOCH = 10, 100_000  # the second in flows, on the default schedule


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise TrafficError("PyTorch finds no CUDA device. Use --device auto or cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Make torch repeatable inside the block, and leave the caller's random state as it was."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with (
        torch.random.fork_rng(devices),
        torch.backends.cudnn.flags(enabled=True, deterministic=True),
    ):
        torch.manual_seed(seed)
        yield


def low_precision(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Use bfloat16 where the processor has instructions for it; emulated, it is slower."""
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    enabled = native if device.type == "cpu" else torch.cuda.is_bf16_supported(False)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


class Objective(nn.Module):
    """One stage at work: what it trains, how it draws batches, and its loss."""

    def batches(self, rows: Array, random: np.random.Generator) -> Iterator[Any]:
        """Yield one epoch's batches of `rows`."""
        raise NotImplementedError

    def loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def end_epoch(self) -> None:
        pass


@dataclass(frozen=True)
class Schedule:
    paper_epochs: int
    rate: float | None = None  # None: the encoder's
    halving: int | None = None  # epochs after which the rate halves
    most_epochs: ClassVar[int] = 30  # when stopping early
    fastest_rate: ClassVar[float] = FASTEST_RATE


def shuffled_batches(
    rows: Array, size: int, random: np.random.Generator, options: Options
) -> Sequence[Array]:
    longest = LONGEST_EPOCH if options.epochs is None else None
    rows = rows.repeat(2) if len(rows) == 1 else rows  # batch normalisation needs two
    batches: list[Array] = []
    while len(batches) < LEAST_STEPS:
        order = random.permutation(rows)[:longest]
        # Equal sizes, since the processor's kernels are prepared anew for each shape.
        batches += np.split(order[: len(order) // size * size or None], max(len(order) // size, 1))
    return batches


def run(
    objective: Objective,
    schedule: Schedule,
    rate: float,
    held_out: Array,
    options: Options,
    title: str,
) -> None:
    """Train for the epochs asked for or, by default, until the held-out loss stops falling."""
    epochs = schedule.paper_epochs if options.epochs == "paper" else options.epochs
    stops_early = epochs is None and held_out.sum() >= LEAST_HELD_OUT
    if epochs is None:
        epochs = schedule.most_epochs if stops_early else schedule.most_epochs // 6
    # A shorter schedule covers the same ground in longer strides.
    shortening = max(schedule.paper_epochs / max(int(epochs), 1), 1)
    rate = max(rate, min(rate * shortening, schedule.fastest_rate))
    parameters = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    optimiser = torch.optim.Adam(parameters, rate, fused=True)
    random, rows = np.random.default_rng(options.seed), np.flatnonzero(~held_out)
    lowest, best_epoch, best = math.inf, 0, None
    with progress.stage(title, int(epochs)) as advance:
        for epoch in range(int(epochs)):
            if schedule.halving:
                optimiser.param_groups[0]["lr"] = rate / 2 ** (epoch // schedule.halving)
            objective.train()
            for batch in objective.batches(rows, random):
                optimiser.zero_grad()
                objective.loss(batch).backward()
                optimiser.step()
            objective.end_epoch()
            objective.eval()
            advance(1)
            if stops_early:
                if (loss := _held_out_loss(objective, np.flatnonzero(held_out))) < lowest:
                    lowest, best_epoch, best = loss, epoch, copy.deepcopy(objective.state_dict())
                elif epoch - best_epoch >= PATIENCE:
                    break
    objective.eval()
    if best:
        objective.load_state_dict(best)
    if not all(parameter.isfinite().all() for parameter in parameters):
        raise TrafficError(f"{title} diverged. Try another --seed, or fewer --epochs.")


@torch.no_grad()
def _held_out_loss(objective: Objective, rows: Array) -> float:
    with seeded(0):  # the same batches and augmentations each time
        batches = zip(range(HELD_OUT_BATCHES), objective.batches(rows, np.random.default_rng(0)))
        return sum(objective.loss(batch).item() for _, batch in batches)
