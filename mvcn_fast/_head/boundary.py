"""Biases that place new rows against the old ones."""

import math

import torch
from torch import Tensor

from mvcn_fast._head.base_photos import vouched_share, worth
from mvcn_fast._head.discriminant import class_means, discriminant, is_lone, optimism
from mvcn_fast._head.original import origin, top_logits
from mvcn_fast._head.stand_ins import stand_ins
from mvcn_fast._head.task import Head, Task

_ASSUMED_IMAGES = 1.7  # the new side's margins spread as the old side's do, until more images than this say otherwise
_IF_ONE_IMAGE = 1.1  # a shift towards the old classes, in their spreads, for classes of one image


def boundary(rows: Tensor, task: Task, share: float = 1.0) -> tuple[Tensor, Tensor]:
    """A bias for each recentred row, of which the new classes' come first, and the spread of the old side's margins.

    A margin is the added logit less the top original one. The boundary lies equally many spreads from the margins of
    the stand-ins and from those of the support images. `share` is what tempering left of the rows' differences.
    """
    fakes, labels = task.derived(stand_ins), task.labels
    responses = fakes.features @ rows.T
    bias = -responses.mean(0)  # no new class is to draw more old images than another
    old = (responses + bias).amax(1) - fakes.logits
    own = (task.features[0] * rows[labels]).sum(1)
    unseen = own - _optimism(rows, task).gather(1, labels[:, None])[:, 0]
    new = unseen + bias[labels] - task.derived(top_logits)

    new_mean = class_means(new[:, None], labels).mean()
    variance = class_means((new[:, None] - new_mean).square(), labels).mean() * len(new) / max(len(new) - 1, 1)
    old_spread = old.std().clamp_min(1e-12)
    evidence = len(new) - task.n_novel  # a class's first image tells nothing of its spread
    trust = evidence / (evidence + _ASSUMED_IMAGES)
    new_spread = torch.lerp(old_spread.square(), variance, trust).sqrt()
    between = torch.lerp(old.mean(), new_mean, old_spread / (old_spread + new_spread))
    caution = _IF_ONE_IMAGE * share**2 * is_lone(task).sum() / task.n_novel  # tempered rows are cautious already
    return bias - between - caution * old_spread, old_spread


def unseen_logits(novel: Head, task: Task) -> Tensor:
    """(images, new classes): what the finished new rows would give the plain support images, had they not seen them."""
    return novel.logits(task.features[0]) - _optimism(novel.weight - task.derived(origin).weight, task)


def _optimism(rows: Tensor, task: Task) -> Tensor:
    """The discriminant's optimism, by how much of it is in `rows`: in their mean, and in their differences."""

    def gain(part: Tensor, unit: Tensor) -> Tensor:
        return (part * unit).sum() / unit.square().sum().clamp_min(1e-12)

    units, excess = task.derived(discriminant)[: len(rows)], task.derived(optimism)
    common = excess.sum(1, keepdim=True) / len(rows)
    apart = gain(rows - rows.mean(0), units - units.mean(0))
    return gain(rows.mean(0), units.mean(0)) * common + apart * (excess - common)


def affordable_shift(novel: Head, task: Task, points: float, spread: Tensor) -> float:
    """What to add to the finished new biases, so that the task's base images lose at most `points`.

    Where they are enough to vouch for unseen images, they lose less, to leave room for chance. Only then can the shift
    be positive, and only as far as the new classes gain.
    """
    assert task.base_features is not None and task.base_labels is not None
    top, predicted = task.base.logits(task.base_features).max(1)
    gaps = (top - novel.logits(task.base_features).amax(1) - 1e-3 * spread)[predicted == task.base_labels]
    rooms = [*gaps.sort().values.tolist(), *[math.inf] * (len(top) + 1)]
    share = vouched_share(points, worth(task.base_labels, task.n_base))
    if share is None:
        return min(rooms[int(points * len(top) / 100)], 0.0)
    own = unseen_logits(novel, task).gather(1, task.labels[:, None])[:, 0]
    useful = float((task.base.top_logits(task.features[0]) - own).max() + spread)
    return min(rooms[int(share * len(top))], max(0.0, useful))
