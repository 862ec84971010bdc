"""Bring the new classes' logits closer together, where few images would make the head too sure of itself."""

from torch import Tensor

from mvcn_fast._head.discriminant import class_means
from mvcn_fast._head.task import Task

# How far a class's only image may lead the mean new logit. Unseen images keep about a third of that lead, which
# makes the head as sure as it is right. More images keep more, so the limit grows with their fourth root.
_LEAD = 5.0


def temperature(rows: Tensor, task: Task) -> float:
    """The share of their differences that `rows`, of which the new classes' come first, may keep."""
    leads = (class_means(task.features[0], task.labels) * (rows - rows.mean(0))[: task.n_novel]).sum(1)
    limit = _LEAD * (len(task.labels) / task.n_novel) ** 0.25
    return limit / max(float(leads.mean()), limit)


def tempered(rows: Tensor, share: float) -> Tensor:
    """The new classes keep their order. What they have in common grows a little, to hold off the old ones alone."""
    common = rows.mean(0)
    return share * (rows - common) + share**-0.4 * common
