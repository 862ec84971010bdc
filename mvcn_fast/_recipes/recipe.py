"""The steps that every recipe has. fastai's loop and the batched solver both drive them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast import ops
from mvcn_fast._recipes.sgd import Schedule
from mvcn_fast._recipes.task import Head, Task

# The paper's mini-ImageNet rates, by shots.
_RATES = {1: 0.005, 5: 0.003, 10: 0.001}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Prepare a head, constrain it after each update, finish it. As it stands, this is plain fine-tuning.

    `steps`, `lr`, `momentum` and `weight_decay` are for the solver; a fastai fit brings its own optimiser.
    """

    mean_centering: bool = False
    center_base: bool = False
    """Whether mean centering covers the base rows too."""
    train_base: bool = True
    steps: int = 500
    lr: float | None = None
    """By default, the paper's mini-ImageNet rate for the number of shots."""
    momentum: float = 0.9
    weight_decay: float = 5e-4

    @property
    def uses_base_data(self) -> bool:
        """Whether the benchmark is to put training images of the base classes in the task."""
        return False

    def prepare(self, task: Task) -> Head:
        """The raw joint head that training starts from. Here, novel rows start as those of a new `nn.Linear`."""
        width = task.base.weight.shape[1]
        rows = (2 * torch.rand(task.n_novel, width + 1, generator=task.generator()) - 1).to(task.base.weight)
        return task.base.extended(Head(rows[:, :-1] / width**0.5, rows[:, -1] / width**0.5))

    def constrain(self, weight: Tensor, n_base: int) -> None:
        """Change the raw `weight` in place, before training and after each update. It may have an episode axis."""
        if not self.mean_centering:
            return
        first = 0 if self.center_base else n_base
        if weight.ndim == 2:
            ops.center_novel_(weight, first)
        else:
            rows = weight[:, first:]
            rows.copy_(ops.center_novel_(rows.flatten(0, 1).clone(), 0).view(rows.shape))

    def finish(self, raw: Head, task: Task) -> Head:
        """The head that the user gets. A pure function: it leaves `raw` as it is."""
        return raw.clone()

    def finish_episodes(self, raw: Head, tasks: Sequence[Task]) -> list[Head]:
        """`finish` along an episode axis, for recipes that can do that faster than a loop."""
        return [self.finish(Head(weight, bias), task) for weight, bias, task in zip(*raw, tasks, strict=True)]

    def schedule(self, task: Task) -> Schedule:
        lr = for_shots(_RATES, task) if self.lr is None else self.lr
        return Schedule(self.steps, lr, self.momentum, self.weight_decay)

    def training_set(self, task: Task) -> tuple[Tensor, Tensor]:
        """Features (views, images, width) and their labels in the joint head."""
        return task.features, task.labels + task.n_base

    def loss(self, raw: Head, features: Tensor, labels: Tensor, base: Head) -> Tensor:
        """One loss per episode. `raw`, `features` and `labels` have an episode axis; `base` has none."""
        logits = raw.weight @ features.mT + raw.bias[..., None]  # in this order, the weight's gradient is contiguous
        return F.cross_entropy(logits, labels, reduction="none").mean(-1)


def for_shots(settings: dict[int, float], task: Task) -> float:
    """The setting for the number of shots nearest to the task's."""
    shots = len(task.labels) / task.n_novel
    return settings[min(settings, key=lambda listed: abs(listed - shots))]


def training_sets(recipe: Recipe, tasks: Sequence[Task]) -> tuple[Tensor, Tensor]:
    """Features and labels along an episode axis, for reading only: a lone task's may be large, so are not copied."""
    features, labels = zip(*map(recipe.training_set, tasks), strict=True)
    if len(tasks) == 1:
        return features[0][None], labels[0][None]
    return torch.stack(features), torch.stack(labels)


def overrides(recipe: Recipe, step: str) -> bool:
    return getattr(type(recipe), step) is not getattr(Recipe, step)
