"""Whether more photos would help: the head is solved again on parts of the memory, and scored on the rest."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._recipes.task import ranks_in_class
from mvcn_fast._solver.estimates import within_limit
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.solve import solve
from mvcn_fast._teaching.model import Model

_FEWEST_PHOTOS = 3  # of a class. With two, there is only one size of part
# Never the whole: the solver's leave-one-out scores are more cautious than these, and the curve would seem to fall.
_SHARES, _DRAWS = (0.125, 0.25, 0.5, 0.8), 5
_MOST_UNLABELLED = 300  # bounds the time of each solution
_MORE_PHOTOS, _MOST_WANTED = 5, 3


class LearningCurve(NamedTuple):
    """Of the added classes that have three photos or more, on photos that the head did not learn from."""

    photos: list[int]
    """Rising numbers of labelled photos, of those classes together. The last is about four fifths of them."""
    accuracy: list[float]
    """The mean of the classes' accuracies at each number, in percent."""
    most_to_gain: list[str]
    """Up to three classes that a few more photos would help most, the neediest first."""


def learning_curve(model: Model) -> LearningCurve:
    if model.memory is None or not (is_judged := model.memory.added & (model.memory.counts >= _FEWEST_PHOTOS)).any():
        raise MVCNError("to tell whether more photos would help, the model must remember three photos of a new class")
    memory = _shuffled(model.memory)
    counts, ranks = memory.counts, ranks_in_class(memory.labels)
    sizes, is_scored = F.pad(counts, (0, 1), value=1)[memory.labels], F.pad(is_judged, (0, 1))[memory.labels]

    accuracies: dict[int, Tensor] = {}
    turned = [(ranks + draw * sizes // _DRAWS) % sizes for draw in range(_DRAWS)]
    for share in _SHARES:
        if (total := int((share * counts).long().clamp_min(1)[is_judged].sum())) not in accuracies:
            held_out = [is_scored & (each >= (share * sizes).long().clamp_min(1)) for each in turned]
            accuracies[total] = torch.stack([_without(memory, each) for each in held_out]).mean(0)

    # A class gains by the mistakes that it has left, and by how much a few more photos add to those that it has.
    *_, half, most = accuracies.values()
    gains = (1 - (half + most) / 2) / (counts[is_judged] + _MORE_PHOTOS)
    rows = is_judged.nonzero()[:, 0]
    neediest = [int(rows[at]) for at in gains.argsort(descending=True, stable=True)[:_MOST_WANTED] if gains[at] > 0]
    means = [100 * float(each.mean()) for each in accuracies.values()]
    return LearningCurve(list(accuracies), means, [model.classes.names[row] for row in neediest])


def _shuffled(memory: Memory) -> Memory:
    memory, generator = memory.in_fixed_order()[0], torch.Generator().manual_seed(memory.settings.seed)
    memory = memory.only_photos(torch.randperm(len(memory.labels), generator=generator))
    return memory.only_photos((memory.labels >= 0) | ((memory.labels < 0).cumsum(0) <= _MOST_UNLABELLED))


def _without(memory: Memory, is_held_out: Tensor) -> Tensor:
    """Return each class's share of right answers on the held-out photos, from a head that learnt from the others."""
    part = memory.only_photos(~is_held_out)
    logits = within_limit(part, solve(part)).head.logits(memory.features[is_held_out].float())
    labels = memory.labels[is_held_out]
    classes = labels.unique(return_inverse=True)[1]
    return classes.bincount((logits.argmax(1) == labels).float()) / classes.bincount()
