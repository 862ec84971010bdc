"""Methods that build every class, old or new, from statistics of its images, and ignore the trained head.

A recipe gives one linear head. Where a paper's classifier is not one, `classifier` is the method as published.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._common.errors import MVCNError
from mvcn_fast.recipes import Head, Recipe, Task

Scores = Callable[[Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class _FromImages(Recipe):
    steps: int = 0

    @property
    def uses_base_data(self) -> bool:
        return True

    def training_set(self, task: Task) -> tuple[Tensor, Tensor]:
        """The plain images of all classes, as one view."""
        if task.base_features is None or task.base_labels is None or len(task.base_labels.unique()) < task.n_base:
            raise MVCNError(f"{type(self).__name__} needs images of every base class: pass base_data")
        labels = torch.cat([task.base_labels, task.labels + task.n_base])
        return torch.cat([task.base_features, task.features[0]])[None], labels

    def classifier(self, task: Task) -> Scores:
        """From features (images, width) to a score for each class."""
        return self.prepare(task).logits


@dataclass(frozen=True, kw_only=True)
class NearestMean(_FromImages):
    """Mensink et al., TPAMI 2013, without a learnt metric: the class whose mean is nearest."""

    def prepare(self, task: Task) -> Head:
        (features,), labels = self.training_set(task)
        means = _means(features, labels)
        return Head(means, -means.square().sum(1) / 2)


@dataclass(frozen=True, kw_only=True)
class FeCam(_FromImages):
    """Goswami et al., NeurIPS 2023: the nearest mean by Mahalanobis distance, under a shrunk correlation matrix.

    The head has one matrix for all classes, and takes the features as they are.
    """

    shrinkage: float = 100.0
    """The paper's two γ, for few images."""

    def prepare(self, task: Task) -> Head:
        (features,), labels = self.training_set(task)
        means = _means(features, labels)
        rows = self._times_precision(means, features - means[labels])
        return Head(rows, -(rows * means).sum(1) / 2)

    def classifier(self, task: Task) -> Scores:
        """A matrix for each class, and unit features, of which unsigned ones first have their square root taken."""
        (features,), labels = self.training_set(task)
        power = 0.5 if features.min() >= 0 else 1.0
        features = features**power
        means = _means(features, labels)

        def scores(queries: Tensor) -> Tensor:
            queries, distances = F.normalize(queries**power), []
            for label, mean in enumerate(means):
                offsets = queries - F.normalize(mean, dim=0)
                distances.append((self._times_precision(offsets, features[labels == label] - mean) * offsets).sum(1))
            return -torch.stack(distances, 1)

        return scores

    def _times_precision(self, rows: Tensor, deviations: Tensor) -> Tensor:
        """`rows` times the inverse of the shrunk correlation matrix of `deviations`, by Woodbury's identity."""
        count, width = deviations.shape
        variances = deviations.square().sum(0)  # a correlation does not depend on their divisor
        if not variances.any():
            return rows
        on = self.shrinkage * variances.mean()
        off = self.shrinkage * (deviations.sum(1).square().sum() - variances.sum()) / (width * (width - 1))
        # The shrunk covariance is (on - off) I + factorsᵀ diag(weights) factors.
        factors, weights = F.pad(deviations, (0, 0, 0, 1), value=1), torch.cat([off.new_ones(count), off[None]])
        inner = weights[:, None] * (factors @ factors.T)
        inner.diagonal().add_(on - off)
        spreads = (variances + on).sqrt()
        rows = rows * spreads
        return (
            (rows - (rows @ factors.T) @ torch.linalg.solve(inner, weights[:, None] * factors)) * spreads / (on - off)
        )


@dataclass(frozen=True, kw_only=True)
class RanPac(_FromImages):
    """McDonnell et al., NeurIPS 2023, on a frozen backbone: ridge regression from features to one-hot labels.

    The head leaves out the random projection.
    """

    projected_width: int = 10_000

    def prepare(self, task: Task) -> Head:
        (features,), labels = self.training_set(task)
        rows = _ridge_rows(features, labels, task.generator())
        return Head(rows, rows.new_zeros(len(rows)))

    def classifier(self, task: Task) -> Scores:
        """The features first pass through a fixed random layer and a ReLU."""
        (features,), labels = self.training_set(task)
        projection = torch.randn(features.shape[1], self.projected_width, generator=task.generator()).to(features)
        rows = _ridge_rows((features @ projection).relu(), labels, task.generator())
        return lambda queries: (queries @ projection).relu() @ rows.T


def _means(features: Tensor, labels: Tensor) -> Tensor:
    members = F.one_hot(labels).to(features)
    return members.T @ features / members.sum(0)[:, None]


def _ridge_rows(features: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
    """The penalty is the power of ten, from -8 to 8, with the least squared error on a fifth of the images."""
    targets = F.one_hot(labels).to(features)
    order = torch.randperm(len(labels), generator=generator).to(labels.device)
    train, check = order.tensor_split([len(order) * 4 // 5])
    rows = _ridge_path(features[train], targets[train])
    penalties = [10.0**power for power in range(-8, 9)]
    best = min(penalties, key=lambda penalty: float(F.mse_loss(features[check] @ rows(penalty).T, targets[check])))
    return _ridge_path(features, targets)(best)


def _ridge_path(features: Tensor, targets: Tensor) -> Callable[[float], Tensor]:
    left, values, right = torch.linalg.svd(features, full_matrices=False)
    values = values * (values > 1e-6 * values[0])  # the smallest penalties would blow up rounding errors
    return lambda penalty: (targets.T @ left * values / (values.square() + penalty)) @ right
