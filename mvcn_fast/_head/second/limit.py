"""Hold a head with a second backbone to `max_forgetting`, on old photos that it has also learnt from."""

import math

import torch
from torch import Tensor

from mvcn_fast._head.second.held_out import held_out_logits
from mvcn_fast._head.task import Head, Task

_RISK = 0.15  # the chance that the photos vouch for a head that loses more than the limit
_AIM = 0.6  # of the limit, since the base may have been trained on the photos, and later ones then lose more
_FINEST = 0.1  # no number of photos vouches for a limit of zero, so it counts as this many points


def affordable_shift(head: Head, task: Task, points: float, spread: float) -> float:
    """What to add to the new biases, so that unseen old photos are likely to lose at most `points`.

    It is positive only as far as the new classes gain, and only if there are enough old photos to vouch for it.
    """
    assert task.base_features is not None

    def leads(logits: Tensor) -> Tensor:
        return logits[:, : task.n_base].amax(1) - logits[:, task.n_base :].amax(1)

    new, old = held_out_logits(head, task).tensor_split([len(task.labels)])
    seen = head.logits(task.base_features)
    right = seen[:, : task.n_base].argmax(1) == task.base_labels
    gaps = (leads(old).minimum(leads(seen)) - 1e-3 * spread)[right]
    rooms = [*gaps.sort().values.tolist(), *[math.inf] * (len(old) + 1)]
    useful = 0.0 if photos_needed(task, points) else max(float(leads(new).max()) + spread, 0.0)
    return min(rooms[_losses_allowed(len(old), points)], useful)


def photos_needed(task: Task, points: float) -> int | None:
    """How many old photos would vouch for a limit of `points`. None where the task's do, which takes most classes."""
    needed = math.ceil(math.log(_RISK) / math.log1p(-_chance(points)))
    labels = task.labels[:0] if task.base_labels is None else task.base_labels
    is_spread = 2 * len(labels.unique()) > min(task.n_base, len(labels))
    return None if len(labels) >= needed and is_spread else max(needed, task.n_base)


def loss_among_old(head: Head, task: Task) -> int:
    """How many more old photos the old rows of `head` get wrong than those of the base."""
    assert task.base_features is not None and task.base_labels is not None
    before, after = (each.logits(task.base_features)[:, : task.n_base].argmax(1) for each in (task.base, head))
    return int(before.eq(task.base_labels).sum() - after.eq(task.base_labels).sum())


def _losses_allowed(photos: int, points: float) -> int:
    """The most lost photos that a head which loses `points` would seldom get away with, or else none."""
    losses = torch.distributions.Binomial(photos, torch.tensor(_chance(points), dtype=torch.float64))
    at_most = losses.log_prob(torch.arange(photos + 1, dtype=torch.float64)).exp().cumsum(0)
    return max(int((at_most <= _RISK).sum()) - 1, 0)


def _chance(points: float) -> float:
    return _AIM * max(points, _FINEST) / 100
