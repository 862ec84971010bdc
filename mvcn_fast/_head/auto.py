"""The default recipe. docs/method.md explains its steps, and benchmarks/ablation.py measures each."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mvcn_fast import ops
from mvcn_fast._errors import MVCNError
from mvcn_fast._head.boundary import affordable_shift, boundary
from mvcn_fast._head.discriminant import class_means, discriminant, standard_softmax
from mvcn_fast._head.original import by_head_size, origin, original_head, recentered
from mvcn_fast._head.recipe import Recipe
from mvcn_fast._head.sgd import Schedule
from mvcn_fast._head.task import Head, Task
from mvcn_fast._head.temper import temperature, tempered

_SCALE = (0.65, 1.2)  # the new rows' spread over the old ones', on a small and on a large head
_RATE = 0.2  # over the features' squared norm, so that their unit does not matter


@dataclass(frozen=True, kw_only=True)
class Auto(Recipe):
    """MVCN for any head. It leaves the old rows and biases bit-identical."""

    mean_centering: bool = True
    train_base: bool = False
    steps: int = 50
    weight_decay: float = 0.0
    balance: float = 0.0
    """Positive values favour the new classes, negative ones the old. Useful from about -1 to 1."""
    max_forgetting: float | None = None
    """The points of accuracy that the task's base images may lose. The balance then moves as far as that allows."""

    def __post_init__(self) -> None:
        if not math.isfinite(self.balance):
            raise MVCNError(f"balance must be a finite number, not {self.balance}")
        if self.max_forgetting is not None and not 0 <= self.max_forgetting <= 100:
            raise MVCNError(f"max_forgetting must be from 0 to 100 points, not {self.max_forgetting}")

    def prepare(self, task: Task) -> Head:
        """The raw head has recentred old rows, as the paper assumes. `finish` takes only its new ones."""
        if self.max_forgetting is not None and task.base_features is None:
            raise MVCNError("max_forgetting needs images of the old classes: pass base_data, or use balance")
        rows = _balanced(task.derived(discriminant), task)
        bias, _ = boundary(rows, task)
        return recentered(task).extended(Head(rows[: task.n_novel], bias[: task.n_novel]))

    def schedule(self, task: Task) -> Schedule:
        lr = _RATE / max(float(task.features.norm(dim=-1).square().mean()), 1e-12) if self.lr is None else self.lr
        return Schedule(self.steps, lr, self.momentum, self.weight_decay)

    def finish(self, raw: Head, task: Task) -> Head:
        remembered = task.derived(discriminant)[task.n_novel :]
        rows = _balanced(torch.cat([raw.weight[task.n_base :], remembered]), task)
        share = temperature(rows, task)
        rows = tempered(rows, share)
        bias, spread = boundary(rows, task, share)
        weight, bias = _aligned(Head(rows, bias), task) if task.memory else (rows, bias)
        mean = task.derived(origin)
        novel = Head(weight + mean.weight, bias + mean.bias + self.balance * spread)
        if self.max_forgetting is not None:
            novel = Head(novel.weight, novel.bias + affordable_shift(novel, task, self.max_forgetting, spread))
        return task.base.extended(novel)


def _balanced(rows: Tensor, task: Task) -> Tensor:
    """`rows` with a mean of zero, and a spread in proportion to the original rows'."""
    original = task.derived(original_head).weight
    joint = ops.normalize_(torch.cat([original, rows]), len(original), rescale="novel")
    return by_head_size(task, *_SCALE) * joint[len(original) :]


def _aligned(ideal: Head, task: Task) -> Head:
    """The new classes of `ideal`, which also holds the remembered ones as they would be if all were added at once.

    Their real rows cannot move. So each new class takes on the error of those that its images are mistaken for.
    """
    classes, count = task.memory["classes"], task.n_novel
    chunks = task.features[0].split(1024)
    likely = [standard_softmax(task.base.logits(chunk))[:, classes] for chunk in chunks]
    mistaken = class_means(torch.cat(likely), task.labels)
    real = recentered(task, classes)
    return Head(*(part[:count] + mistaken @ (fixed - part[count:]) for part, fixed in zip(ideal, real, strict=True)))
