"""The first classes of a backbone that had none: a ridge regression on its features, in closed form."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.estimates import Estimates
from mvcn_fast._head.recipe import Recipe
from mvcn_fast._head.task import Head, Task

_RIDGE = 0.3  # of a centred feature's squared length. benchmarks/first_head.py compares other values
_FOLDS = 5
_STANDARD_ERRORS = 1.645
_SHARPNESS = 10.0  # from scores between 0 and 1 to logits, where no class has a second photo to try it on


@dataclass(frozen=True, kw_only=True)
class FirstHead(Recipe):
    """For a task without base rows. Training has nothing to add to the closed form, so `finish` returns that."""

    steps: int = 0

    def prepare(self, task: Task) -> Head:
        return task.derived(_head).clone()

    def finish(self, raw: Head, task: Task) -> Head:
        return task.derived(_head).clone()


def estimate_first(task: Task) -> Estimates:
    scores, labels = task.derived(_held_out)
    confusion = F.one_hot(labels, task.n_novel).T.to(scores) @ F.one_hot(scores.argmax(1), task.n_novel).to(scores)
    counts = confusion.sum(1)
    shares = confusion / counts[:, None].clamp_min(1)
    return Estimates(
        novel_accuracy=[
            100 * float(share) if count else None for share, count in zip(shares.diag(), counts, strict=True)
        ],
        accuracy_range=_accuracy_range(shares.diag(), counts),
        base_loss=0.0,
        base_loss_range=(0.0, 0.0),
        measured_base_loss=None,
        at_risk=[],
        confusable=[(a, b) for a, b in ((shares + shares.T).triu(1) >= 0.5).nonzero().tolist()],
    )


def _accuracy_range(accuracies: Tensor, counts: Tensor) -> tuple[float, float]:
    """Wilson's 90% interval. A class without held-out photos may do as well as chance, or be always right."""
    photos, unknown = float(counts.sum()), float((counts == 0).float().mean())
    share, prior = float(accuracies[counts > 0].mean().nan_to_num()), _STANDARD_ERRORS**2
    middle = (photos * share + prior / 2) / (photos + prior)
    reach = _STANDARD_ERRORS * (photos * share * (1 - share) + prior / 4) ** 0.5 / (photos + prior)
    low, high = (1 - unknown) * (middle - reach) + unknown / len(counts), (1 - unknown) * (middle + reach) + unknown
    return 100 * max(low, 0.0), 100 * min(high, 1.0)


def _head(task: Task) -> Head:
    """The regression, at the sharpness that best predicts the held-out photos."""
    scores, labels = task.derived(_held_out)
    sharpness = torch.tensor(_SHARPNESS, device=scores.device)
    if len(labels):
        candidates = torch.logspace(0, 2, 41, device=scores.device)
        doubt = 1 / (len(labels) + 2)  # Laplace's rule, or photos that were all right would ask for certainty
        losses = [F.cross_entropy(candidate * scores, labels, label_smoothing=doubt) for candidate in candidates]
        sharpness = candidates[torch.stack(losses).argmin()]
    return Head(*(sharpness * part for part in _regression(task.features, task.labels, task.second_width)))


def _held_out(task: Task) -> tuple[Tensor, Tensor]:
    """Cross-validated scores of the plain photos, and their labels. A class's only photo is never held out."""
    labels, members = task.labels, F.one_hot(task.labels).bool()
    folds = torch.where(labels.bincount()[labels] > 1, (members.cumsum(0)[members] - 1) % _FOLDS, -1)
    scores = task.features.new_zeros(len(labels), task.n_novel)
    for fold in range(int(folds.max()) + 1):
        held = folds == fold
        scores[held] = _regression(task.features[:, ~held], labels[~held], task.second_width).logits(
            task.features[0, held]
        )
    return scores[folds >= 0], labels[folds >= 0]


def _regression(views: Tensor, labels: Tensor, second_width: int) -> Head:
    """Onto one-hot labels. Every class counts the same, however many photos it has."""
    targets = F.one_hot(labels).to(views)
    shares = (1 / (targets.sum(0) * targets.shape[1]))[labels, None]
    mean = (shares * views.mean(0)).sum(0)
    covariance = views.new_zeros(len(mean), len(mean))
    for view in views:  # one at a time, so that all the features are never copied
        covariance.addmm_((view - mean).T, shares * (view - mean), alpha=1 / len(views))
    blocks = [block for block in covariance.diagonal().tensor_split([len(mean) - second_width]) if len(block)]
    for block in blocks:  # each backbone's features have a unit of their own
        block.add_(_RIDGE * len(blocks) * block.sum() / len(labels) + 1e-12)
    weight = torch.linalg.solve(covariance, (views.mean(0) - mean).T @ (shares * targets)).T
    return Head(weight.contiguous(), -weight @ mean)
