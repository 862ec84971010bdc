"""SGD with momentum, as in `torch.optim.SGD`, for many episodes at once."""

from collections.abc import Callable, Sequence
from functools import lru_cache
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
    accelerate_: Callable[[Tensor, int], object],
    schedules: Sequence[Schedule],
    constrain_: Callable[[], object] = lambda: None,
) -> None:
    """Update `parameters`, which are (episodes, rows, columns), in place. The schedules differ in their rates alone.

    `accelerate_(velocity, step)` sets the velocity to momentum * velocity + gradient: one pass for `baddbmm_`.
    """
    steps, _, _, weight_decay = schedules[0]
    rates = parameters.new_tensor([-schedule.lr for schedule in schedules]).view(-1, 1, 1)
    velocity = torch.zeros_like(parameters)
    for step in range(steps):
        accelerate_(velocity, step)
        if weight_decay:
            velocity.add_(parameters, alpha=weight_decay)
        parameters.addcmul_(velocity, rates)
        constrain_()


@lru_cache(maxsize=16)
def influences(schedule: Schedule) -> list[float]:
    """SGD is linear in the gradients. These are their factors in the result, by step, and then that of the start."""
    steps, lr, momentum, weight_decay = schedule

    def coast(value: float, velocity: float) -> list[float]:
        values = [value]
        for _ in range(steps):
            velocity = momentum * velocity + weight_decay * values[-1]
            values.append(values[-1] - lr * velocity)
        return values

    return [*reversed(coast(-lr, 1.0)[:steps]), coast(1.0, 0.0)[-1]]
