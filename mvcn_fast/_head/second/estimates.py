"""What a finished head with a second backbone is likely to do on photos that it has not seen."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head import estimates
from mvcn_fast._head.base_photos import evidence
from mvcn_fast._head.estimates import Estimates
from mvcn_fast._head.second.forgetting import forgetting
from mvcn_fast._head.second.held_out import held_out_logits
from mvcn_fast._head.second.limit import photos_needed
from mvcn_fast._head.second.parts import class_means, logit_unit
from mvcn_fast._head.second.rounds import at_once
from mvcn_fast._head.second.shares import likely_range, soft_wins
from mvcn_fast._head.task import Head, Task

_USUAL_ACCURACY, _PRIOR_PHOTOS = 0.85, 2
_SAMPLING, _DRIFT = 0.8, 0.2  # of the accuracy's range: few photos, and later ones that differ from them
_WITHOUT_EVIDENCE = (10.0, 100.0)
_CONFUSED = 0.5  # the two shares of a pair's photos that go to the other class, summed


@torch.no_grad()
def estimate(head: Head, task: Task, *, max_forgetting: float | None = None) -> Estimates:
    """`head` is the finished joint head of `TwoBackbones`."""
    if not task.second_width:
        return estimates.estimate(head, task, max_forgetting=max_forgetting)
    unit = task.derived(at_once).task.derived(logit_unit)
    new, old = (held_out_logits(head, task) / unit).tensor_split([len(task.labels)])
    judged = task.labels.bincount()[task.labels] > 1
    novel_accuracy, accuracy_range = _accuracies(new, judged, task)
    loss = forgetting(head, new, old, unit, task)
    guesses = F.one_hot(new[:, task.n_base :].argmax(1), task.n_novel).to(new) * judged[:, None]
    confusion = class_means(guesses, task.labels)
    shown = evidence(head, task)
    return Estimates(
        novel_accuracy=novel_accuracy,
        accuracy_range=accuracy_range,
        base_loss=100 * loss.likely,
        base_loss_range=(100 * loss.low, 100 * loss.high),
        base_photos_needed=None if max_forgetting is None else photos_needed(task, max_forgetting),
        base_photos_flatter=shown is not None and shown.flatters,
        measured_base_loss=_measured_loss(old, task),
        at_risk=_at_risk(loss.taken, new, old, task),
        confusable=[(a, b) for a, b in ((confusion + confusion.T).triu(1) >= _CONFUSED).nonzero().tolist()],
    )


def _accuracies(new: Tensor, judged: Tensor, task: Task) -> tuple[list[float | None], tuple[float, float]]:
    """Per class, drawn towards the average where a class has few photos, and the range of that average."""
    rows, count = task.labels[:, None] + task.n_base, int(judged.sum())
    hits = soft_wins(new.gather(1, rows)[:, 0] - new.scatter(1, rows, -torch.inf).amax(1))
    average = (float(hits[judged].sum()) + _PRIOR_PHOTOS * _USUAL_ACCURACY) / (count + _PRIOR_PHOTOS)
    sizes = task.labels.bincount()
    shares = (sizes * class_means(hits[:, None], task.labels)[:, 0] + _PRIOR_PHOTOS * average) / (sizes + _PRIOR_PHOTOS)
    each = [100 * share if size > 1 else None for share, size in zip(shares.tolist(), sizes.tolist(), strict=True)]
    measured = likely_range(average, math.hypot(_SAMPLING / math.sqrt(max(count, 1)), _DRIFT))
    unknown = each.count(None) / len(each)
    low, high = ((1 - unknown) * 100 * a + unknown * b for a, b in zip(measured, _WITHOUT_EVIDENCE, strict=True))
    return each, (low, high)


def _measured_loss(old: Tensor, task: Task) -> float | None:
    """On the old photos, each scored by a head that did not learn from it."""
    if task.base_features is None or task.base_labels is None:
        return None
    before, after = (logits.argmax(1) == task.base_labels for logits in (task.base.logits(task.base_features), old))
    return 100 * float(before.sum() - after.sum()) / len(before)


def _at_risk(taken: float, new: Tensor, old: Tensor, task: Task) -> list[tuple[int, float]]:
    """The loss is shared among the old classes that the new photos resemble. A class's own photos then correct it."""
    risks = (taken * task.n_base * new[:, : task.n_base].softmax(1).mean(0)).clamp_max(1)
    if task.base_labels is not None:
        members = F.one_hot(task.base_labels, task.n_base).to(old)
        lost = soft_wins(old[:, task.n_base :].amax(1) - old[:, : task.n_base].amax(1)) @ members
        risks = (lost + _PRIOR_PHOTOS * risks) / (members.sum(0) + _PRIOR_PHOTOS)
    percents, rows = (100 * risks).topk(min(5, task.n_base))
    return [(row, percent) for row, percent in zip(rows.tolist(), percents.tolist(), strict=True) if percent >= 1]
