"""Torch's Adam without its `Optimizer` class, whose first use imports torch's compiler (0.8 s)."""

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    def __init__(self, rates: dict[Tensor, float]) -> None:
        self.rates = rates  # of each parameter
        self._means = {each: torch.zeros_like(each) for each in rates}
        self._squares = {each: torch.zeros_like(each) for each in rates}
        self._steps = {each: torch.zeros((), device=each.device) for each in rates}

    def lower(self, loss: Tensor) -> None:
        """Take one step. A parameter that the loss does not depend on stays as it is."""
        loss.backward()
        for rate in {*self.rates.values()}:
            slopes = {
                each: each.grad
                for each, own in self.rates.items()
                if own == rate and each.grad is not None
            }
            self._step(slopes, rate)
        for each in self.rates:
            each.grad = None

    @torch.no_grad()
    def _step(self, slopes: dict[Tensor, Tensor], rate: float) -> None:
        adam(
            params=list(slopes),
            grads=list(slopes.values()),
            exp_avgs=[self._means[each] for each in slopes],
            exp_avg_sqs=[self._squares[each] for each in slopes],
            max_exp_avg_sqs=[],
            state_steps=[self._steps[each] for each in slopes],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )
