"""The default recipe."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast import ops
from mvcn_fast._errors import MVCNError
from mvcn_fast._tensors.recipe import Recipe
from mvcn_fast._tensors.sgd import Schedule
from mvcn_fast._tensors.stand_ins import centered_base, stand_ins
from mvcn_fast._tensors.task import Head, Task


@dataclass(frozen=True, kw_only=True)
class Auto(Recipe):
    """MVCN for any head. It leaves the old rows and biases bit-identical."""

    mean_centering: bool = True
    train_base: bool = False
    steps: int = 50
    balance: float = 0.0
    """Positive values favour the new classes, negative ones the old. Useful from about -1 to 1."""
    max_forgetting: float | None = None
    """The points of accuracy that the task's base images may lose."""

    def __post_init__(self) -> None:
        if not math.isfinite(self.balance):
            raise MVCNError(f"balance must be a finite number, not {self.balance}")
        if self.max_forgetting is not None and not 0 <= self.max_forgetting <= 100:
            raise MVCNError(f"max_forgetting must be from 0 to 100 points, not {self.max_forgetting}")

    def prepare(self, task: Task) -> Head:
        if self.max_forgetting is not None and task.base_features is None:
            raise MVCNError("max_forgetting needs images of the old classes: pass base_data, or use balance")
        base = task.derived(centered_base)
        rows = F.normalize(F.one_hot(task.labels).T.to(base.weight) @ _directions(task))
        return base.extended(Head(rows * base.weight.norm(dim=1).mean(), rows.new_zeros(len(rows))))

    def schedule(self, task: Task) -> Schedule:
        lr = 0.2 / max(float(task.features.square().sum(-1).mean()), 1e-12) if self.lr is None else self.lr
        return Schedule(self.steps, lr, self.momentum, 0.0)

    def finish(self, raw: Head, task: Task) -> Head:
        rows = 0.75 * ops.normalize_(raw.weight.clone(), task.n_base, rescale="novel")[task.n_base :]
        base, features, fakes = task.derived(centered_base), task.features[0], task.derived(stand_ins)
        old = (fakes @ rows.T).amax(1) - base.logits(fakes).amax(1)
        directions, own = _directions(task), F.one_hot(task.labels).to(rows)
        others = F.normalize(own @ (own.T @ directions) - directions, eps=1e-4) * rows.norm(dim=1).mean()
        logits = features @ rows.T
        single = (own @ own.sum(0)) == 1
        alone = 0.7 * (logits * (1 - own)).amax(1) + 0.3 * (logits * own).sum(1)
        new = torch.where(single, alone, (others * features).sum(1)) - base.logits(features).amax(1)
        old_spread = old.std().clamp_min(1e-6)
        new_spread = (new.var(correction=0) + old_spread**2 / len(new)).sqrt()
        share = old_spread / (old_spread + new_spread)
        offset = self.balance * old_spread - old.mean() - share * (new.mean() - old.mean())
        rows = rows + task.base.weight.mean(0)
        offset = offset + task.base.bias.mean()
        if self.max_forgetting is not None and task.base_features is not None:
            top, predicted = task.base.logits(task.base_features).max(1)
            room = (top - (task.base_features @ rows.T).amax(1))[predicted == task.base_labels].sort().values
            if (allowed := int(self.max_forgetting * len(top) / 100)) < len(room):
                offset = offset.minimum(room[allowed] - 1e-3 * old_spread)
        return task.base.extended(Head(rows, offset.expand(len(rows))))


def _directions(task: Task) -> Tensor:
    features = task.features.mean(0)
    return F.normalize(features - features.mean(1, keepdim=True))
