"""MVCN as published: Kim and Choi, Better Generalized Few-Shot Learning Even Without Base Data, AAAI 2023."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast import ops
from mvcn_fast._recipes.recipe import Recipe, for_shots, training_sets
from mvcn_fast._recipes.sgd import Schedule, descend_
from mvcn_fast._recipes.task import Head, Task

# The paper's mini-ImageNet steps of linear optimisation, by shots.
_LINEAR_STEPS: dict[int, float] = {1: 500, 5: 50, 10: 5}


@dataclass(frozen=True, kw_only=True)
class Paper(Recipe):
    """Mean centering (MC), variance balancing (VB) and linear optimisation (LO), each of which can be left out."""

    mean_centering: bool = True
    variance_balancing: bool = True
    linear_optimization: bool = True
    linear_steps: int | None = None
    """By default, the paper's mini-ImageNet count for the number of shots."""
    linear_lr: float | None = None
    """By default, the rate of the rows."""

    def finish(self, raw: Head, task: Task) -> Head:
        return self._finish_together(Head(raw.weight[None], raw.bias[None]), [task])[0]

    def finish_episodes(self, raw: Head, tasks: Sequence[Task]) -> list[Head]:
        if type(self).finish is not Paper.finish:  # a subclass finishes in its own way
            return super().finish_episodes(raw, tasks)
        return self._finish_together(raw, tasks)

    def _finish_together(self, raw: Head, tasks: Sequence[Task]) -> list[Head]:
        weight = raw.weight.clone()
        ratio = torch.ones_like(raw.bias)
        if self.variance_balancing:
            balance_ = ops.normalize_ if self.mean_centering else ops.balance_
            for rows, factors, task in zip(weight, ratio, tasks, strict=True):
                # The op scales a bias along with its row, so a bias of ones comes back as the factors.
                balance_(rows, task.n_base, bias=factors)
        scale, offset = ratio, torch.zeros_like(ratio)
        if self.linear_optimization:
            scale, offset = self._optimize_linear(raw, tasks, ratio)
            weight *= (scale / ratio)[..., None]
        return [Head(*head) for head in zip(weight, scale * raw.bias + offset, strict=True)]

    def _optimize_linear(self, raw: Head, tasks: Sequence[Task], ratio: Tensor) -> tuple[Tensor, Tensor]:
        """Learn a scale and an offset per class. As in the authors' code, VB is the scale's starting value."""
        features, labels = training_sets(self, tasks)
        schedules = [self._linear_schedule(task) for task in tasks]
        views = [raw.logits(view) for view in features.unbind(1)[: schedules[0].steps]]
        targets = F.one_hot(labels, ratio.shape[-1]).to(ratio)
        parameters = torch.stack([ratio, torch.zeros_like(ratio)], 1)
        scale, offset = parameters.split(1, 1)

        def accelerate_(velocity: Tensor, step: int) -> None:
            logits = views[step % len(views)]
            errors = torch.addcmul(offset, scale, logits).softmax(-1).sub_(targets)
            gradient = torch.stack([(errors * logits).sum(1), errors.sum(1)], 1)
            velocity.mul_(schedules[0].momentum).add_(gradient, alpha=1 / labels.shape[1])

        descend_(parameters, accelerate_, schedules)
        return scale[:, 0], offset[:, 0]

    def _linear_schedule(self, task: Task) -> Schedule:
        rows = self.schedule(task)
        return rows._replace(
            steps=int(for_shots(_LINEAR_STEPS, task)) if self.linear_steps is None else self.linear_steps,
            lr=rows.lr if self.linear_lr is None else self.linear_lr,
        )
