"""The one training loop."""

import contextlib
import copy
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trafficfsl import progress
from trafficfsl.errors import TrafficError
from trafficfsl.kernels import Array
from trafficfsl.models.methods.neural.options import NeuralOptions

FASTEST_RATE = 1e-3
PATIENCE = 3
LEAST_HELD_OUT = 30  # flows; fewer say nothing of when to stop
HELD_OUT_BATCHES = 20
LEAST_STEPS = 10  # in an epoch
LONGEST_EPOCH_FLOWS = 100_000  # on the default schedule
BLIND_SHORTENING = 6  # of the default schedule, where no held-out flows can stop it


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
    if device.type == "cpu":
        is_native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    else:
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native)


class Objective(nn.Module):
    """What the loop asks of a stage: its schedule, how it draws batches, and its loss."""

    paper_epochs = 200
    most_epochs = 30  # when stopping early
    halving: int | None = None  # epochs after which the rate halves
    enough_steps = math.inf  # the default schedule ends with the epoch that reaches these
    paper_rate: float
    fastest_rate = FASTEST_RATE  # to which a short schedule may raise it

    def batches(self, rows: Array, random: np.random.Generator) -> Iterator[Any]:
        """Yield one epoch's batches of `rows`."""
        raise NotImplementedError

    def loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def rate_of(self, name: str, parameter: nn.Parameter, rate: float) -> float:
        """Return a parameter's learning rate, given the stage's."""
        return rate

    def end_epoch(self) -> None:
        pass


def shuffled_batches(
    rows: Array, size: int, random: np.random.Generator, options: NeuralOptions
) -> Sequence[Array]:
    longest = LONGEST_EPOCH_FLOWS if options.epochs is None else None
    if len(rows) == 1:  # batch normalisation needs two
        rows = rows.repeat(2)
    batches: list[Array] = []
    while len(batches) < LEAST_STEPS:
        order = random.permutation(rows)[:longest]
        count = max(len(order) // size, 1)
        # Equal sizes, since the processor's kernels are prepared anew for each shape.
        batches += np.split(order[: count * size], count)
    return batches


class EarlyStopping:
    """Keeps the weights of the epoch with the lowest loss on the held-out rows."""

    def __init__(self, objective: Objective, rows: Array) -> None:
        self._objective = objective
        self._rows = rows
        self._lowest_loss = math.inf
        self._epochs_without_gain = 0
        self._best_weights: dict[str, Any] | None = None

    @torch.no_grad()
    def _loss(self) -> float:
        with seeded(0):  # the same batches and augmentations each time
            batches = self._objective.batches(self._rows, np.random.default_rng(0))
            first = itertools.islice(batches, HELD_OUT_BATCHES)
            return sum(self._objective.loss(batch).item() for batch in first)

    def should_stop(self) -> bool:
        """Judge the epoch that has just ended."""
        loss = self._loss()
        self._epochs_without_gain += 1
        if loss < self._lowest_loss:
            self._lowest_loss = loss
            self._epochs_without_gain = 0
            self._best_weights = copy.deepcopy(self._objective.state_dict())
        return self._epochs_without_gain >= PATIENCE

    def restore_best(self) -> None:
        if self._best_weights:
            self._objective.load_state_dict(self._best_weights)


def adam(rates: Mapping[Tensor, float]) -> torch.optim.Adam:
    """Parameters of one learning rate share a group, which takes one fused step."""
    groups = [
        {"params": [each for each in rates if rates[each] == rate], "lr": rate}
        for rate in sorted({*rates.values()})
    ]
    return torch.optim.Adam(groups, fused=True)


def lower(loss: Tensor, optimiser: torch.optim.Adam) -> None:
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()


def _epochs(objective: Objective, options: NeuralOptions, stops_early: bool) -> int:
    if options.epochs is None:
        return objective.most_epochs // (1 if stops_early else BLIND_SHORTENING)
    return objective.paper_epochs if options.epochs == "paper" else int(options.epochs)


def _raised_rate(objective: Objective, epochs: int) -> float:
    """Let a shorter schedule than the paper's cover the same ground in longer strides."""
    raised = objective.paper_rate * (objective.paper_epochs / max(epochs, 1))
    return max(objective.paper_rate, min(raised, objective.fastest_rate))


def run(objective: Objective, held_out: Array, options: NeuralOptions) -> None:
    """Train for the epochs asked for or, by default, until the held-out loss stops falling."""
    title = f"Training ({type(objective).__name__})"
    stops_early = options.epochs is None and bool(held_out.sum() >= LEAST_HELD_OUT)
    epochs = _epochs(objective, options, stops_early)
    rate = options.learning_rate or _raised_rate(objective, epochs)
    trained = (pair for pair in objective.named_parameters() if pair[1].requires_grad)
    optimiser = adam({each: objective.rate_of(name, each, rate) for name, each in trained})
    stopping = EarlyStopping(objective, np.flatnonzero(held_out))
    random = np.random.default_rng(options.seed)
    rows = np.flatnonzero(~held_out)
    steps = 0
    with progress.stage(title, epochs) as advance:
        for epoch in range(1, epochs + 1):
            objective.train()
            for batch in objective.batches(rows, random):
                lower(objective.loss(batch), optimiser)
                steps += 1
            objective.end_epoch()
            objective.eval()
            advance(1)
            if stops_early and stopping.should_stop():
                break
            if options.epochs is None and steps >= objective.enough_steps:
                break
            if objective.halving and epoch % objective.halving == 0:
                for group in optimiser.param_groups:
                    group["lr"] /= 2
    objective.eval()
    stopping.restore_best()
    if not all(parameter.isfinite().all() for parameter in objective.parameters()):
        raise TrafficError(
            f"{title} diverged. Try another --seed, fewer --epochs or a lower --learning-rate."
        )
