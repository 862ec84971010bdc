"""What a user's images of the old classes say about the loss on unseen ones, and what they can vouch for."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mvcn_fast._head.forecast import Forecast
from mvcn_fast._head.task import Head, Task

# benchmarks/honesty.py checks these together.
_SURE = 1.645  # standard deviations, for 19 times in 20: the images that judge a limit are a sample too
_ALIKE = 0.2  # the correlation between the fates of two images of one class
_FLATTERING = 1.75  # margins whose mean is this many of their spreads are typical of training images
_FLATTERY = 0.55  # the share of the true loss that training images show
_MOST_UNSEEN, _MOST_TRAINED = 100, 30  # what any number of images is worth, as those to come differ from them


class Evidence(NamedTuple):
    lost: float
    """The share of the images that the addition cost."""
    images: int
    worth: float
    """The number of images, drawn from all old classes, that would say as much."""
    clearance: float
    """The mean margin of the right class under the untouched head, over its spread. Training removes low margins."""

    @property
    def flatters(self) -> bool:
        return self.clearance > _FLATTERING


def evidence(head: Head, task: Task) -> Evidence | None:
    if task.base_features is None or task.base_labels is None:
        return None
    labels, logits = task.base_labels, task.base.logits(task.base_features)
    before, after = (each.argmax(1).eq(labels).sum() for each in (logits, head.logits(task.base_features)))
    margins = logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    clearance = float((margins.mean() / margins.std()).nan_to_num(0)) if len(labels) > 1 else 0.0
    return Evidence(float(before - after) / len(labels), len(labels), worth(labels, task.n_base), clearance)


def worth(labels: Tensor, classes: int) -> float:
    """Losses cluster in a few classes, so images of only some classes count for less."""
    uneven = float((labels.bincount() / len(labels)).square().sum()) - 1 / classes
    return min(len(labels), 1 / ((1 - _ALIKE) / len(labels) + _ALIKE * uneven))


def vouched_share(points: float, images: float) -> float | None:
    """The most that `images` may lose for unseen ones to lose at most `points`. None where they are too few."""
    limit = points / 100
    share = limit - _SURE * math.sqrt(limit * (1 - limit) / images)  # Wilson's bound
    return share if share > 0 else None


def photos_needed(found: Evidence | None, points: float) -> int | None:
    """None where the images vouch for losing at most `points`. No number vouches for 0, so that is taken as 0.1."""
    enough = math.ceil(300 / max(points, 0.1))  # the rule of three
    if found is None or found.flatters:
        return enough
    allowed = vouched_share(points, found.worth)
    if allowed is not None and found.lost <= allowed:
        return None
    return enough if found.images < enough else found.images + enough


def informed(prior: Forecast, found: Evidence) -> tuple[float, float, float]:
    """Low, likely and high points lost, by Bayes' rule. The images may be training images or not."""
    angles = torch.linspace(0, math.pi / 2, 2001, dtype=torch.float64)[1:-1]
    losses, lost = angles.sin().square(), max(found.lost, 0)
    belief = (1 + (1.5 * (angles - max(prior.centre, 0)) / prior.reach).square() / 4) ** -2.5  # Student's t

    def posterior(shown: Tensor, most: int) -> Tensor:
        images = 1 / (1 / found.worth + 1 / most)
        return (belief.log() + images * (lost * shown.log() + (1 - lost) * (-shown).log1p())).softmax(0)

    doubt = math.hypot(0.3, 1.5 / math.sqrt(found.images))  # of the clearance: between heads, and from sampling
    trained = (1 + math.erf((found.clearance - _FLATTERING) / doubt)) / 2
    chances = torch.lerp(posterior(losses, _MOST_UNSEEN), posterior(_FLATTERY * losses, _MOST_TRAINED), trained)
    points = 100 * losses[torch.searchsorted(chances.cumsum(0), chances.new_tensor([0.05, 0.5, 0.95]))]
    low, likely, high = points.tolist()
    return low if lost else 0.0, likely, high
