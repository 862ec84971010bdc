"""The share of old photos that a head with a second backbone loses, from whatever photos there are."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.second.parts import evenly, ramp
from mvcn_fast._head.second.rounds import at_once
from mvcn_fast._head.second.shares import likely_range, soft_wins
from mvcn_fast._head.second.unlabelled import related, trust
from mvcn_fast._head.task import Head, Task

# Old photos lost: for each photo of another new class that is taken, at most, and for the square of those missed.
_PER_STRAY, _MOST_STRAYS, _PER_OVERLAP = 2.5, 0.22, 1.5
_ASSUMED_STRAYS, _ASSUMED_MISSED = 0.02, 0.35  # with one new class, and with one photo a class
_PER_CLOSE_CALL = 1.5  # for each unlabelled photo that a new class nearly takes
_RIGHT_BEFORE = 0.8  # the share of the photos taken that the old head would have got right
_NEW_WORTH, _UNLABELLED_WORTH = 12, 30  # in old photos
_GENERAL_HEAD = (100, 1000)  # classes. New photos are then far more like each other than like most old ones
_IF_GENERAL = 0.05  # what is left of the loss that they suggest
_SAMPLING, _DRIFT, _LEAST_REACH = 0.5, 0.4, 0.015
_CHANGE_DOUBT = 0.22  # of a revision's gain, as a share of the answers that it changes
_ASSUMED_GAIN = 0.08


class Forgetting(NamedTuple):
    low: float
    likely: float
    high: float
    taken: float
    """By the new classes, before what a revision wins back."""


def forgetting(head: Head, new: Tensor, old: Tensor, unit: float, task: Task) -> Forgetting:
    """`new` and `old` are the held-out logits of those photos, in `unit`."""
    n_base, (pool, trusted) = task.n_base, _pool(head, task)
    is_revised = not torch.equal(head.weight[:n_base], task.base.weight)
    generality = ramp(math.log(n_base - len(task.added) or 1), *map(math.log, _GENERAL_HEAD))
    kinship = _IF_GENERAL**generality
    from_new, missed = (kinship * share for share in _from_new_photos(new, task))
    # Against revised old classes, photos of a class that they do not know no longer stand in for theirs.
    clues: list[tuple[float, float]] = [(from_new, 1 if is_revised else _NEW_WORTH / math.sqrt(kinship))]
    if task.base_labels is not None:
        coverage = len(task.base_labels.unique()) / n_base
        clues.append((_RIGHT_BEFORE * _close_calls(old, n_base), coverage * len(old)))
    if len(pool):
        clues.append((_PER_CLOSE_CALL * _close_calls(head.logits(pool) / unit, n_base), trusted * _UNLABELLED_WORTH))
    worth = sum(photos for _, photos in clues)
    taken = sum(share * photos for share, photos in clues) / worth
    low, high = likely_range(taken, math.hypot(_SAMPLING / math.sqrt(worth), _DRIFT * missed, _DRIFT * taken))
    gain, doubt = _gain(head, pool, unit, task) if is_revised else (0.0, 0.0)
    likely = taken - gain
    low = likely - math.hypot(taken - low, doubt) - _LEAST_REACH
    high = likely + math.hypot(high - taken, doubt) + _LEAST_REACH
    return Forgetting(low if is_revised else max(low, 0.0), likely, min(high, 1.0), taken)


def _pool(head: Head, task: Task) -> tuple[Tensor, float]:
    """The unlabelled photos, remembered ones too, that `head` gives to old classes, and the trust in them."""
    whole = task.derived(at_once).task
    if whole.unlabelled is None:
        return task.features[0, :0], 0.0
    pool = whole.unlabelled[evenly(whole.derived(related).nonzero()[:, 0], 4096)]
    logits = head.logits(pool)
    trusted = trust(pool, logits, task)
    return pool[(logits.argmax(1) < task.n_base) & (trusted > 0)], trusted


def _from_new_photos(new: Tensor, task: Task) -> tuple[float, float]:
    """The loss that the new photos suggest, and the share of them that old classes take.

    Photos of the other new classes stand in for old ones. And where old classes take new photos, the two overlap.
    """
    margins = new[:, task.n_base :] - new[:, : task.n_base].amax(1, keepdim=True)
    members, judged = F.one_hot(task.labels).bool(), task.labels.bincount()[task.labels] > 1
    strays = _ASSUMED_STRAYS
    if task.n_novel > 1:
        others = margins[~members]
        strays = 1 - float(torch.special.ndtr(-others.mean() / others.std().clamp_min(1e-6))) ** task.n_novel
    loss = _PER_STRAY * strays / (1 + _PER_STRAY * strays / _MOST_STRAYS)
    if not judged.any():
        return loss, _ASSUMED_MISSED
    missed = float(soft_wins(-margins[members][judged]).mean())
    return min(loss + _PER_OVERLAP * missed**2, 2 * _MOST_STRAYS), missed


def _close_calls(logits: Tensor, n_base: int) -> float:
    return float(soft_wins(logits[:, n_base:].amax(1) - logits[:, :n_base].amax(1)).mean())


def _gain(head: Head, pool: Tensor, unit: float, task: Task) -> tuple[float, float]:
    """What a revision wins among the old classes by its own probabilities, and how far that may be off.

    Old photos cannot tell, as the base may have been trained on them.
    """
    if not len(pool):
        return _ASSUMED_GAIN, _ASSUMED_GAIN
    chances = (head.logits(pool)[:, : task.n_base] / unit).softmax(1)
    (best, after), before = chances.max(1), task.base.logits(pool).argmax(1)
    gain = (best - chances.gather(1, before[:, None])[:, 0]).mean()
    return float(gain), _CHANGE_DOUBT * float((before != after).to(pool).mean())
