"""What a finished head is likely to do on images that it has not seen."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head import fitted
from mvcn_fast._head.base_photos import evidence, informed, photos_needed
from mvcn_fast._head.boundary import unseen_logits
from mvcn_fast._head.discriminant import class_means, is_lone
from mvcn_fast._head.forecast import Forecast, forecast, kinds
from mvcn_fast._head.original import original_rows
from mvcn_fast._head.signs import signs
from mvcn_fast._head.stand_ins import stand_ins, typical_stand_ins
from mvcn_fast._head.task import Head, Task

_PRIOR_IMAGES = 3  # how many of a class's own images the average over classes counts for
_FITTED_IMAGES = 10  # the most images a class that the forecasts were fitted on
_CONFUSED = 0.5  # the two shares of a pair's images that go to the other class, summed


@dataclass(frozen=True)
class Estimates:
    novel_accuracy: list[float | None]
    """Percent, per new class. None for a class of one image. The mean of the others is in `accuracy_range`."""
    base_loss: float
    """The estimated points of accuracy lost on the old classes, from the base images too where there are some."""
    measured_base_loss: float | None
    """The points lost on the task's base images, where it has some."""
    at_risk: list[tuple[int, float]]
    """Up to five base rows, worst first, each with the estimated percentage of its images lost."""
    confusable: list[tuple[int, int]]
    """Pairs of novel labels that are hard to tell apart."""
    accuracy_range: tuple[float, float]
    """Percent, of the mean over the new classes. It holds the truth on unseen images about 8 times in 10 or more."""
    base_loss_range: tuple[float, float]
    """Points, likewise."""
    base_photos_needed: int | None = None
    """How many unseen base images, of all classes, would vouch for `max_forgetting`. None if vouched or not asked."""
    base_photos_flatter: bool = False
    """Whether the base images look like ones that the head was trained on, which lose less than unseen ones."""


@torch.no_grad()
def estimate(head: Head, task: Task, *, max_forgetting: float | None = None) -> Estimates:
    """`head` is the finished joint head, of any recipe. `max_forgetting` is a limit to vouch for, in points."""
    novel = Head(head.weight[task.n_base :], head.bias[task.n_base :])
    unseen = unseen_logits(novel, task)
    kind, found, measured = kinds(head, task), signs(head, unseen, task), evidence(head, task)
    least, accuracy, most = _accuracy(forecast(fitted.ACCURACY, kind, found), found["held-out hits"], task).percents()
    prior = forecast(fitted.LOSS, kind, found)
    low, loss, high = informed(prior, measured) if measured else prior.percents()
    if any(name.startswith("old rows trained") for name in kind) and low < 0.5:
        low -= 0.5  # such rows can also gain a little
    percents, rows = _risks(head, novel, loss, task).topk(min(5, task.n_base))
    confusion = class_means(F.one_hot(unseen.argmax(1), task.n_novel).to(unseen) * ~is_lone(task)[:, None], task.labels)
    return Estimates(
        novel_accuracy=_by_class(accuracy / 100, head, unseen, task),
        base_loss=loss,
        measured_base_loss=100 * measured.lost if measured else None,
        at_risk=[(row, percent) for row, percent in zip(rows.tolist(), percents.tolist(), strict=True) if percent >= 1],
        confusable=[(a, b) for a, b in ((confusion + confusion.T).triu(1) >= _CONFUSED).nonzero().tolist()],
        accuracy_range=(least, most),
        base_loss_range=(low, high),
        base_photos_needed=None if max_forgetting is None else photos_needed(measured, max_forgetting),
        base_photos_flatter=measured is not None and measured.flatters,
    )


def _accuracy(prior: Forecast, held_out: float, task: Task) -> Forecast:
    """With more images than the forecast knows of, cross-validation takes over."""
    trust = float((1 - _FITTED_IMAGES / task.labels.bincount()).clamp_min(0).mean())
    return prior._replace(centre=prior.centre + trust * (held_out - prior.centre))


def _by_class(average: float, head: Head, unseen: Tensor, task: Task) -> list[float | None]:
    """Cross-validated, drawn together where a class has few images, and then moved to the given average."""
    old, labels = Head(head.weight[: task.n_base], head.bias[: task.n_base]), task.labels
    rival = old.top_logits(task.features[0]).maximum(unseen.scatter(1, labels[:, None], -torch.inf).amax(1))
    hits = (unseen.gather(1, labels[:, None])[:, 0] > rival).to(unseen)
    counts = labels.bincount()
    shares = (counts * class_means(hits[:, None], labels)[:, 0] + _PRIOR_IMAGES * average) / (counts + _PRIOR_IMAGES)
    mean = float(shares[counts > 1].mean())
    if mean > average:
        shares = shares * average / mean
    elif mean < average:
        shares = 1 - (1 - shares) * (1 - average) / (1 - mean)
    return [100 * share if count > 1 else None for share, count in zip(shares.tolist(), counts.tolist(), strict=True)]


def _risks(head: Head, novel: Head, loss: float, task: Task) -> Tensor:
    """The points that each base row may lose. The original classes share `loss` by their stand-ins' margins."""

    def margins(features: Tensor, rows: Tensor) -> Tensor:
        return novel.top_logits(features) - (features * head.weight[rows]).sum(1) - head.bias[rows]

    rows, fakes = task.derived(original_rows), task.derived(stand_ins)
    typical = margins(typical_stand_ins(task), rows)
    scatter = margins(fakes.features, rows[fakes.classes]) - typical[fakes.classes]
    spread = scatter.std().clamp_min(1e-12)
    leads = (typical - typical.mean()) / spread
    shifts = torch.linspace(-6, 6, 241).to(leads)
    means = torch.special.ndtr(leads + shifts[:, None]).mean(1)
    risks = head.bias.new_zeros(task.n_base)  # of added rows without statistics, nothing is known
    risks[rows] = torch.special.ndtr(leads + shifts[(100 * means - loss).abs().argmin()])
    if task.memory:
        classes = task.memory["classes"]
        risks[classes] = torch.special.ndtr((margins(task.memory["means"], classes) + scatter.mean()) / spread)
    return 100 * risks
