"""How like a new class a photo looks to the second backbone, judged from the new photos alone."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.second.parts import class_means, own_width, second
from mvcn_fast._head.task import Head, Task

_STRENGTH = 7.0  # logit units for a cosine of 1
_SHARED = 0.5  # the share of the class means' average that is taken out of each
_SLACK = 0.33  # where the zero lies, from a class's own unseen photos (0) to the other new classes' photos (1)
_CROWDING = 0.3  # how far the zero rises with the cosine between new classes, as old ones then lie close too
# For want of pairs of photos: how far two classes are from chance to identity, and one class from there to identity.
_ASSUMED_BETWEEN, _ASSUMED_WITHIN = 0.15, 0.5


def likeness(task: Task) -> Head:
    """A row for every class, in logit units. It is a cosine less a threshold for a new class, and zero for an old one.

    Nothing shows where the old classes lie, so the other new classes stand in for them.
    """
    photos, count = second(task.features[0], task), task.n_novel
    means, sizes = class_means(photos, task.labels), task.labels.bincount().to(photos)
    chance = means.mean().square() * means.shape[1]  # the cosine with shuffled columns: far from zero after a ReLU
    between = _off_diagonal_mean(means @ means.T) if count > 1 else chance + _ASSUMED_BETWEEN * (1 - chance)
    shared = _SHARED if count > 1 else 0.0
    rows = means - shared * means.mean(0)
    lengths = rows.norm(dim=1).clamp_min(1e-12)
    responses = rows @ means.T / lengths[:, None]
    # A class's photos meet themselves in its mean, which an unseen photo does not.
    optimism = (1 - shared / count) * (means.square().sum(1) - _within(means, sizes, between)) / lengths
    unseen = responses.diagonal() - optimism
    others = _off_diagonal_mean(responses) if count > 1 else between / lengths[0]
    thresholds = unseen - _SLACK * (unseen.mean() - others).clamp_min(0) + _CROWDING * (between - chance)
    weight = F.pad(rows / lengths[:, None], (own_width(task), 0, task.n_base, 0))
    return Head(_STRENGTH * weight, -_STRENGTH * F.pad(thresholds, (task.n_base, 0)))


def _within(means: Tensor, sizes: Tensor, between: Tensor) -> Tensor:
    """For each class, the mean cosine between two of its photos. A class of one photo takes that of the others."""
    paired = sizes > 1
    measured = (sizes * means.square().sum(1) - 1) / (sizes - 1).clamp_min(1)
    return torch.where(
        paired, measured, measured[paired].mean() if paired.any() else between + _ASSUMED_WITHIN * (1 - between)
    )


def _off_diagonal_mean(square: Tensor) -> Tensor:
    return (square.sum() - square.diagonal().sum()) / (len(square) * (len(square) - 1))
