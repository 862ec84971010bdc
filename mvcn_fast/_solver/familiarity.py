"""How much a photo looks like any class of the model, as the share of known photos that look less so.

Where photos cover the classes, that is a p-value which they calibrate (`typical`). With a few photos of new classes
alone, names must stand for the old ones. Each photo is then scored as if its class had not been taught, and a photo
of a known class should do as well. `benchmarks/unknown.py` measures both.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.answers import NO_FAMILIARITY
from mvcn_fast._recipes.task import Head, class_means
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.names import names_fit
from mvcn_fast._solver.typical import FEWEST_PHOTOS, Typical, typical_of

COVERING_PHOTOS = 60
"""Unlabelled photos, from which they stand for every class."""
MOST_UNSHOWN = 0.05
"""The share of the classes that labelled photos may leave out, and still cover the model."""

_COVER = f"give it photos of every old class (--base-data), or {COVERING_PHOTOS} or more unsorted ones (--unlabelled)"
_FEWEST_IN_A_MEAN = 3  # photos, since it would otherwise give a photo away
_NAMES = 2.0  # the weight of a cosine to a name, against one to photos
_WIDTH = 0.45  # the deviations of likeness in one unit of log-odds
_MEASURED = 0.25  # the share of that deviation that is measured on the photos
_OF_THE_KIND = math.log(0.05 / 0.95)  # the log-odds above which likeness soon leaves the answer to the logits
_LEAST_RESPONSE = 1.6  # of the original rows to photos of their own kind, where rows in random directions give 1
_MOST_GAP = 0.6  # the deviations by which photos may be nearer to each other's names than to the other classes'
_MOST_UNSEEN = 100  # classes without photos. A model with more is too broad for a few photos to speak for it


class CannotTell(MVCNError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{NO_FAMILIARITY}, since {cause}.")


@torch.no_grad()
def familiarity_of(head: Head, memory: Memory, trained_on: Typical | None = None, has_middle: bool = True) -> nn.Module:
    """Return a module from the middle stage and the features to familiarity. It holds no single photo.

    `trained_on` sums up the middle stage of photos that cover the original classes, and that `memory` lacks.
    `has_middle` is whether the first backbone has a middle stage at all.
    """
    earlier = [] if trained_on is None else [_Calibrated(trained_on, 0)]
    if not len(memory.labels):
        if earlier and not memory.added.any():
            return earlier[0]
        raise CannotTell("it remembers no photos")
    if not (has_middle or memory.second_width or memory.added.all()):
        raise CannotTell("its network has no middle stage: give its photos with a second backbone (--second-backbone)")
    spaces = [(memory.second_width, memory.is_whole)] * bool(memory.second_width) + [(0, memory.middles.any(1))]
    for width, is_seen in spaces:
        if is_seen.sum() >= FEWEST_PHOTOS and _covers(memory.only_photos(is_seen), bool(earlier)):
            seen = memory.only_photos(is_seen).in_fixed_order()[0]
            points = seen.features[:, -width:] if width else seen.middles
            return _Either([*earlier, _Calibrated(typical_of(points, seen.labels), width)])
    if earlier and not memory.added.any():
        return earlier[0]
    if not memory.counts[memory.added].all():
        raise CannotTell("an added class has no photo")
    if _covers(memory, bool(earlier)) and not memory.added.all():
        if len(memory.labels) < FEWEST_PHOTOS:
            raise CannotTell(f"it remembers fewer than {FEWEST_PHOTOS} photos")
        lacked = "its second backbone" if memory.second_width else "its middle stage"
        raise CannotTell(f"it has not seen all its photos with {lacked}: give them again (--extend)")
    return _from_new_photos(head, memory)


def _covers(memory: Memory, has_summary: bool) -> bool:
    """Return whether the photos stand for every class."""
    counts, is_unlabelled = memory.counts, memory.labels < 0
    if is_unlabelled.sum() >= COVERING_PHOTOS or (memory.added.all() and counts.sum() >= COVERING_PHOTOS):
        return True
    if memory.added.all() or not counts[memory.added].all():
        return False
    return has_summary or int((counts == 0).sum()) <= MOST_UNSHOWN * len(counts)


class _Calibrated(nn.Module):
    """A `Typical` of the last `width` features or, with 0, of the middle stage."""

    def __init__(self, typical: Typical, width: int) -> None:
        super().__init__()
        self.width, self.parts = width, nn.ParameterList(nn.Parameter(part, False) for part in typical)

    def forward(self, middles: Tensor, features: Tensor) -> Tensor:
        return Typical(*self.parts).p_value((features[:, -self.width :] if self.width else middles).float())


class _Either(nn.ModuleList):
    """A photo is familiar where any group of known photos finds it so."""

    def forward(self, middles: Tensor, features: Tensor) -> Tensor:
        return torch.stack([group(middles, features) for group in self]).amax(0)


def _from_new_photos(head: Head, memory: Memory) -> nn.Module:
    """For a model whose original classes, if it has any, are known by their names alone."""
    width = memory.second_width or memory.own_width
    memory = memory.only_photos((memory.labels >= 0) & memory.is_whole).in_fixed_order()[0]
    counts, names = memory.counts, memory.names if memory.settings.use_names else None
    unshown = f"its photos show {'too few' if counts[~memory.added].any() else 'none'} of its old classes"
    needs_names = not memory.added.all()
    if needs_names and (names is None or not memory.second_width):
        raise CannotTell(f"{unshown}: {_COVER}")
    is_few = counts < _FEWEST_IN_A_MEAN
    groups = (torch.arange(len(counts)) + 1) * ~is_few  # classes with too few photos for a mean share one
    is_summarised = (counts > 0) & (~is_few | (counts[is_few].sum() >= _FEWEST_IN_A_MEAN))
    if is_summarised.sum() < 2 or not counts[memory.added].all():
        raise CannotTell("it needs a few photos of every added class, and two such classes or more")
    if needs_names and names is not None and not (names_fit(memory) and _names_stand_for_old_classes(memory, names)):
        raise CannotTell(f"{unshown}, and their names do not stand in: {_COVER}")
    names = torch.zeros(len(counts), 1) if names is None else _NAMES * names_fit(memory) * names
    memory, head = memory.only_photos(is_summarised[memory.labels]), Head(*(part.cpu().float() for part in head))
    return _Likeness(head.recentred(head.mean_row()), memory, groups[memory.labels], width, names)


class _Likeness(nn.Module):
    """For each photo a score such that about a share `p` of unseen known photos, or fewer, fall below `p`."""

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

    def forward(self, _: Tensor, features: Tensor) -> Tensor:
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


def _names_stand_for_old_classes(memory: Memory, names: Tensor) -> bool:
    """Return whether the photos seem to be of one kind with the classes that have none."""
    features, is_unseen, width = memory.features.float(), memory.counts == 0, memory.own_width
    rows = memory.original.weight[~memory.added, :width]
    cosines = F.normalize(features[:, :width]) @ F.normalize(rows - rows.mean(0)).T
    if is_unseen.sum() > _MOST_UNSEEN or cosines.square().mean(1).sqrt().mean() * width**0.5 < _LEAST_RESPONSE:
        return False
    cosines, is_other = _to_names(features, names), ~is_unseen & (F.one_hot(memory.labels, len(names)) == 0)
    return bool(cosines[is_other].mean() - cosines[:, is_unseen].mean() <= _MOST_GAP * cosines.std())
