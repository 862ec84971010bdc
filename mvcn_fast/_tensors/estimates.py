"""What a finished head is likely to do on images that it has not seen."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

from mvcn_fast._tensors.stand_ins import stand_ins
from mvcn_fast._tensors.task import Head, Task


@dataclass(frozen=True)
class Estimates:
    novel_accuracy: list[float | None]
    """Percent, per new class."""
    base_loss: float
    """The estimated points of accuracy lost on the old classes."""
    measured_base_loss: float | None
    """The points lost on the task's base images, where it has some."""
    at_risk: list[tuple[int, float]]
    """Up to five base rows, worst first, each with the estimated percentage of its images lost."""
    confusable: list[tuple[int, int]]
    """Pairs of novel labels that are hard to tell apart."""


@torch.no_grad()
def estimate(head: Head, task: Task) -> Estimates:
    fakes = task.derived(stand_ins)
    classes = task.base.logits(fakes).argmax(1)
    lost = (head.logits(fakes).argmax(1) != classes).double()
    shares = 100 * classes.bincount(lost) / classes.bincount().clamp_min(1)
    worst = shares.topk(min(5, len(shares)))
    own = F.one_hot(task.labels).to(fakes)
    confusion = own.T @ head.logits(task.features[0]).softmax(1)[:, task.n_base :] / own.sum(0)[:, None]
    measured = None
    if task.base_features is not None:
        before, after = (h.logits(task.base_features).argmax(1) == task.base_labels for h in (task.base, head))
        measured = 100 * float(before.sum() - after.sum()) / len(before)
    return Estimates(
        novel_accuracy=(100 * confusion.diagonal()).tolist(),
        base_loss=100 * float(lost.mean()),
        measured_base_loss=measured,
        at_risk=[
            (row, share) for row, share in zip(worst.indices.tolist(), worst.values.tolist(), strict=True) if share
        ],
        confusable=[(a, b) for a, b in ((confusion + confusion.T).triu(1) > 0.4).nonzero().tolist()],
    )
