"""SGD with momentum, as in `torch.optim.SGD`, for many episodes at once."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Schedule(NamedTuple):
    """Full-batch SGD at a constant rate. Step t sees view t of the features, modulo their number."""

    steps: int
    lr: float
    momentum: float = 0.9
    weight_decay: float = 5e-4


def descend_(
    parameters: Tensor,
    gradient: Callable[[int], Tensor],
    schedule: Schedule,
    rates: Tensor | None = None,
    constrain: Callable[[], None] = lambda: None,
) -> None:
    """Update `parameters` in place. `gradient(step)` returns a tensor of its own; `rates` sets one rate an episode."""
    rates = parameters.new_tensor(schedule.lr) if rates is None else rates
    velocity = torch.zeros_like(parameters)
    for step in range(schedule.steps):
        velocity = gradient(step).add_(velocity, alpha=schedule.momentum).add_(parameters, alpha=schedule.weight_decay)
        parameters.addcmul_(velocity, rates, value=-1)
        constrain()
