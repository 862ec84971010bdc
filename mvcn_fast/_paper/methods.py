"""The methods that MVCN is compared with. Tables A2 and A3 are those of Kim and Choi, AAAI 2023."""

from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast import ops
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._recipes.sgd import Schedule
from mvcn_fast.recipes import Head, Paper, Recipe, Task


@dataclass(frozen=True, kw_only=True)
class Cosine(Recipe):
    """Table A2: fine-tune a cosine classifier (Gidaris and Komodakis, CVPR 2018)."""

    scale: float = 10.0

    def loss(self, raw: Head, features: Tensor, labels: Tensor, base: Head) -> Tensor:
        lengths = raw.weight.norm(dim=-1, keepdim=True)  # dividing the logits is cheaper than the rows
        logits = self.scale * (raw.weight @ F.normalize(features, dim=-1).mT) / lengths.clamp_min(1e-12)
        return F.cross_entropy(logits, labels, reduction="none").mean(-1)

    def finish(self, raw: Head, task: Task) -> Head:
        return _unit_rows(raw.weight)


@dataclass(frozen=True, kw_only=True)
class Penalized(Recipe):
    """Table A2: an L1 or L2 penalty on the novel rows, in place of mean centering. The paper gives no strengths."""

    power: int = 2
    strength: float = 0.05

    def loss(self, raw: Head, features: Tensor, labels: Tensor, base: Head) -> Tensor:
        penalty = raw.weight[:, len(base.weight) :].abs().pow(self.power).sum((1, 2))
        return super().loss(raw, features, labels, base) + self.strength * penalty


@dataclass(frozen=True, kw_only=True)
class BalancedInTraining(Paper):
    """Table A2: variance balancing after every update, not once at the end."""

    def constrain(self, weight: Tensor, n_base: int) -> None:
        for rows in weight if weight.ndim == 3 else [weight]:
            ops.normalize_(rows, n_base)


@dataclass(frozen=True, kw_only=True)
class WithBaseData(Paper):
    """Table A3: the base classes train too, undersampled to as many images each as a novel class has."""

    @property
    def uses_base_data(self) -> bool:
        return True

    def training_set(self, task: Task) -> tuple[Tensor, Tensor]:
        if task.base_features is None or task.base_labels is None:
            raise MVCNError("balanced fine-tuning needs images of the base classes: pass base_data")
        features, labels = super().training_set(task)
        base_features = task.base_features.expand(len(features), -1, -1)
        return torch.cat([features, base_features], 1), torch.cat([labels, task.base_labels])

    def schedule(self, task: Task) -> Schedule:
        plain, dilution = super().schedule(task), self._dilution(task)
        return plain._replace(lr=plain.lr * dilution, weight_decay=plain.weight_decay / dilution)

    def _linear_schedule(self, task: Task) -> Schedule:
        linear = super()._linear_schedule(task)  # without a rate of its own it has the rows', raised already
        return linear if self.linear_lr is None else linear._replace(lr=linear.lr * self._dilution(task))

    @staticmethod
    def _dilution(task: Task) -> float:
        """The loss is a mean, so base images weaken each novel image's pull by this factor. The rates undo that."""
        return 1 if task.base_labels is None else 1 + len(task.base_labels) / len(task.labels)


@dataclass(frozen=True, kw_only=True)
class Imprinting(Recipe):
    """Qi, Brown and Lowe, CVPR 2018: a novel row is the mean of its unit features, and all rows have unit length."""

    steps: int = 0

    def prepare(self, task: Task) -> Head:
        return _unit_rows(torch.cat([task.base.weight, _class_sums(F.normalize(task.features, dim=-1), task)]))


@dataclass(frozen=True, kw_only=True)
class Teen(Recipe):
    """Wang et al., NeurIPS 2023: move each novel prototype towards similar base ones, here the head's rows."""

    steps: int = 0
    temperature: float = 16.0
    shift: float = 0.5

    def prepare(self, task: Task) -> Head:
        base, novel = F.normalize(task.base.weight), F.normalize(_class_sums(task.features, task))
        similar = F.normalize((self.temperature * novel @ base.T).softmax(1) @ base)
        return _unit_rows(torch.cat([base, novel.lerp(similar, self.shift)]))


@dataclass(frozen=True, kw_only=True)
class Subspace(Recipe):
    """Akyürek et al., ICLR 2022: pull novel rows into the span of the base rows, and those towards their old values."""

    pull: float = 1.0
    anchor: float = 0.2

    def loss(self, raw: Head, features: Tensor, labels: Tensor, base: Head) -> Tensor:
        old, new = raw.weight.tensor_split([len(base.weight)], 1)
        outside, drift = new - new @ _projection(base.weight), old - base.weight
        penalty = self.pull * outside.square().sum((1, 2)) + self.anchor * drift.square().sum((1, 2))
        return super().loss(raw, features, labels, base) + penalty


def _unit_rows(weight: Tensor) -> Head:
    return Head(F.normalize(weight, dim=-1), weight.new_zeros(weight.shape[:-1]))


def _class_sums(features: Tensor, task: Task) -> Tensor:
    return F.one_hot(task.labels).T.to(features) @ features.sum(0)


@lru_cache(maxsize=1)  # by the tensor's identity: every step of every episode asks for the same one
def _projection(rows: Tensor) -> Tensor:
    return torch.linalg.pinv(rows) @ rows
