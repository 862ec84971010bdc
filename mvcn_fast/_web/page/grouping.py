"""Group photos by likeness, so that those of a missing class stand together."""

import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from mvcn_fast._recipes.task import class_means

# The mean cosine at which two groups still join, by own and by second features.
LIKENESS = (0.4, 0.6)
_SMALLEST = 3  # two photos that look alike are no sign of a class
_MOST_LINKED = 600  # linking takes quadratic time, so further photos join the nearest group


def groups_of(features: Tensor, others: Tensor, second_width: int) -> list[list[int]]:
    """Positions, the most typical photo of each group first. A photo that is like no other is in none.

    What the photos share with `others`, the rest of the collection, does not count as likeness.
    """
    if len(features) < _SMALLEST:
        return []
    likeness = LIKENESS[second_width > 0]
    points = _directions(torch.cat([features, others]), second_width)[: len(features)]
    linked = points[:: 1 + (len(points) - 1) // _MOST_LINKED]
    pairs = torch.triu_indices(len(linked), len(linked), 1)
    distances = (1 - linked @ linked.T)[pairs[0], pairs[1]].clamp_min(0)
    labels = torch.from_numpy(fcluster(linkage(distances.numpy(), "average"), 1 - likeness, "distance")).long() - 1
    means = class_means(linked, labels)[labels.bincount() >= _SMALLEST]
    if not len(means):
        return []
    cosines, nearest = (points @ means.T).max(1)
    groups: dict[int, list[int]] = {}
    order = cosines.argsort(descending=True, stable=True)[: int((cosines >= likeness).sum())]
    for position, group in zip(order.tolist(), nearest[order].tolist(), strict=True):
        groups.setdefault(group, []).append(position)
    return [group for group in groups.values() if len(group) >= _SMALLEST]


def _directions(features: Tensor, second_width: int) -> Tensor:
    """A second backbone's alone, since a model's own features blur what it was never taught."""
    points = F.normalize(features[:, -second_width:])
    return F.normalize(points - points.mean(0))
