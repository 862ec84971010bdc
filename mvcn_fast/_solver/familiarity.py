"""How much a photo looks like any class of the model, as the share of known photos that look less so.

Most classes have no photos to calibrate on. So each labelled photo is scored as if its class had not been taught,
and a photo of a known class should do as well. `benchmarks/unknown.py` measures that.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvcn_fast._recipes.task import Head, class_means
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.names import names_fit

_FEWEST_PHOTOS = 3  # in a mean, which would otherwise give a photo away
_NAMES = 2.0  # the weight of a cosine to a name, against one to photos
_WIDTH = 0.45  # the deviations of likeness in one unit of log-odds
_MEASURED = 0.25  # the share of that deviation that is measured on the photos
_OF_THE_KIND = math.log(0.05 / 0.95)  # the log-odds above which likeness soon leaves the answer to the logits
_LEAST_RESPONSE = 1.6  # of the original rows to photos of their own kind, where rows in random directions give 1
_MOST_GAP = 0.6  # the deviations by which photos may be nearer to each other's names than to the other classes'
_MOST_UNSEEN = 100  # classes without photos. A model with more is too broad for a few photos to speak for it


@torch.no_grad()
def familiarity_of(head: Head, memory: Memory) -> nn.Module | None:
    """Return a module from features to familiarity, or None where the model cannot tell. It holds no single photo."""
    width = memory.second_width or (memory.own_width if memory.added.all() else 0)
    memory = memory.only_photos((memory.labels >= 0) & memory.is_whole).in_fixed_order()[0]
    counts = memory.counts
    is_few = counts < _FEWEST_PHOTOS
    groups = (torch.arange(len(counts)) + 1) * ~is_few  # classes with too few photos for a mean share one
    is_summarised = (counts > 0) & (~is_few | (counts[is_few].sum() >= _FEWEST_PHOTOS))
    if not width or is_summarised.sum() < 2 or not counts[memory.added].all():
        return None
    names = memory.names if memory.settings.use_names else None
    if not counts.all() and not _photos_represent_all_classes(memory, names):
        return None
    names = torch.zeros(len(counts), 1) if names is None else _NAMES * names_fit(memory) * names
    memory, head = memory.only_photos(is_summarised[memory.labels]), Head(*(part.cpu().float() for part in head))
    return _Familiarity(head.recentred(head.mean_row()), memory, groups[memory.labels], width, names)


class _Familiarity(nn.Module):
    """A p-value for each photo: about a share `p` of unseen known photos, or fewer, fall below `p`."""

    def __init__(self, head: Head, memory: Memory, groups: Tensor, width: int, names: Tensor) -> None:
        super().__init__()
        features, labels, counts = memory.features.float(), memory.labels, memory.counts[memory.labels, None]
        points, groups = F.normalize(features[:, -width:]), groups.unique(return_inverse=True)[1]
        means, own, classes = class_means(points, groups), F.one_hot(groups), labels.unique(return_inverse=True)[1]
        sizes = (own / counts).sum(0).round()  # the classes in each mean

        to_own_class = counts * (points * class_means(points, classes)[classes]).sum(1, keepdim=True)
        cosines = (own.sum(0) * (points @ means.T) - own * to_own_class) / (own.sum(0) - own * counts).clamp_min(1)
        to_photos, logits = _likeness(cosines, sizes - own), head.logits(features)
        to_names, top = (
            each.scatter(1, labels[:, None], -math.inf).amax(1) for each in (_to_names(points, names), logits)
        )
        scores = torch.stack([to_photos + to_names, top], 1)
        usual, cosine = class_means(scores, classes).mean(0), class_means(to_photos[:, None], classes).mean().abs()
        deviation = class_means((scores - usual).square(), classes)[:, 0].mean().sqrt()
        # A few classes say little about that deviation, so it leans on what cosines of this size usually have.
        deviation = (cosine * (1 - cosine) / 4).lerp(deviation, _MEASURED) * (1 + 2 / len(labels))
        widths = torch.stack([_WIDTH * deviation, logits.std() / 2]).clamp_min(1e-4)

        self.means, self.sizes, self.names, self.weight, self.bias, self.usual, self.widths = (
            nn.Parameter(each, requires_grad=False) for each in (means, sizes[None], names, *head, usual, widths)
        )

    def forward(self, features: Tensor) -> Tensor:
        features = features.to(self.means.dtype)
        points = F.normalize(features[:, -self.means.shape[1] :])
        likeness = _likeness(points @ self.means.T, self.sizes) + _to_names(points, self.names).amax(1)
        top = F.linear(features, self.weight, self.bias).amax(1)
        odds = (torch.stack([likeness, top], 1) - self.usual) / self.widths
        return torch.minimum(odds[:, 0] + 10 * (odds[:, 0] - _OF_THE_KIND).relu(), odds[:, 1]).sigmoid()


def _likeness(cosines: Tensor, sizes: Tensor) -> Tensor:
    """Return for each photo the average of its highest and its mean cosine. A column stands for `sizes` classes."""
    return (cosines.masked_fill(sizes == 0, -1).amax(1) + (cosines * sizes).sum(1) / sizes.sum(1)) / 2


def _to_names(points: Tensor, names: Tensor) -> Tensor:
    return points[:, -names.shape[1] :] @ names.T


def _photos_represent_all_classes(memory: Memory, names: Tensor | None) -> bool:
    """Return whether the photos seem to be of one kind with the classes that have none."""
    features, is_unseen, width = memory.features.float(), memory.counts == 0, memory.own_width
    rows = memory.original.weight[~memory.added, :width]
    cosines = F.normalize(features[:, :width]) @ F.normalize(rows - rows.mean(0)).T
    if is_unseen.sum() > _MOST_UNSEEN or cosines.square().mean(1).sqrt().mean() * width**0.5 < _LEAST_RESPONSE:
        return False
    if names is None:
        return True
    cosines, is_other = _to_names(features, names), ~is_unseen & (F.one_hot(memory.labels, len(names)) == 0)
    return bool(cosines[is_other].mean() - cosines[:, is_unseen].mean() <= _MOST_GAP * cosines.std())
