"""The head for a task whose old rows know the model's own features alone."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.auto import Auto
from mvcn_fast._head.second.likeness import likeness
from mvcn_fast._head.second.parts import added_to, evenly, logit_unit, own_task, own_width, ramp
from mvcn_fast._head.second.ridge import discriminant
from mvcn_fast._head.second.unlabelled import labelled_photos, related, trust
from mvcn_fast._head.solver import solve
from mvcn_fast._head.task import Head, Task

_LIKENESS_KEPT = 0.15  # beside the discriminant
_COVERAGE_TO_REVISE = (0.55, 0.9)  # a revised class would take photos from the old classes that have none to show
_ENOUGH_GUESSES = 0.4  # of the size of a typical photo's class
_RELATED_TO_REVISE = (0.5, 0.9)  # where many photos are unrelated, some slip through and pass for old classes
_MOST_UNLABELLED = 4096


class Heads(NamedTuple):
    kept: Head
    """With the old rows as they were."""
    revised: Head


def ideal_heads(task: Task) -> Heads:
    """`Auto`'s head plus the likeness, moved towards the discriminant as far as old and unlabelled photos warrant."""
    (own,) = solve(Auto(), [own_task(task)])
    own, unit = Head(F.pad(own.weight, (0, task.second_width)), own.bias), task.derived(logit_unit)
    alike = likeness(task)
    first, prior = added_to(own, alike, unit), added_to(own, alike, _LIKENESS_KEPT * unit)
    photos, labels = labelled_photos(task)
    is_new = (torch.arange(len(own.bias), device=labels.device) >= task.n_base).to(photos)

    def taught(heads: Heads, pool: Tensor, share: float, share_to_revise: float) -> Heads:
        guesses = first.logits(pool) / unit, prior.logits(pool) / unit
        known = torch.cat([photos, pool])
        evidence, found = discriminant(known, labels, *guesses, own_width(task))
        coverage = float((found.bincount(minlength=len(is_new))[: task.n_base] > 0).to(photos).mean())
        shown = _shown(found, labels, task)
        revision = ramp(shown[: task.n_base].mean(), *_COVERAGE_TO_REVISE)
        kept = added_to(prior, evidence, unit * is_new)
        revised = added_to(kept, _on_second(evidence, known.mean(0), task), unit * revision * shown)
        kept = _towards(heads.kept, kept, coverage * share)
        return Heads(kept, _towards(heads.revised, revised, coverage * share_to_revise))

    heads, need = Heads(first, first), 1.0
    if task.base_features is not None and task.base_labels is not None:
        heads = taught(heads, photos[:0], 1.0, 1.0)
        # Guessed labels add little to old photos that draw the boundary already, and can blur it.
        need -= len(task.base_labels.unique()) / task.n_base / 2
    if task.unlabelled is not None:
        is_related = task.derived(related)
        pool = task.unlabelled[evenly(is_related.nonzero()[:, 0], _MOST_UNLABELLED)]
        if share := trust(pool, first.logits(pool), task):
            purity = ramp(is_related.to(pool).mean(), *_RELATED_TO_REVISE)
            heads = taught(heads, pool, share * need, share * purity)
    return heads


def _shown(found: Tensor, labels: Tensor, task: Task) -> Tensor:
    """From 0 to 1, how surely each class is an old one that the photos show. A few guesses among many may be errors."""
    counts = found[found < task.n_base].bincount(minlength=task.n_base + task.n_novel).to(task.base.bias)
    usual = counts.square().sum() / counts.sum().clamp_min(1)
    shown = (counts / (_ENOUGH_GUESSES * usual).clamp_min(1)).clamp_max(1)
    return shown.index_fill(0, labels[labels < task.n_base], 1)


def _on_second(evidence: Head, center: Tensor, task: Task) -> Head:
    """With the own features held at `center`, so that a later round still finds the old rows' weights on them."""
    own, weight = evidence.weight.tensor_split([own_width(task)], 1)
    return Head(F.pad(weight, (own_width(task), 0)), evidence.bias + own @ center[: own_width(task)])


def _towards(start: Head, end: Head, share: float) -> Head:
    return Head(start.weight.lerp(end.weight, share), start.bias.lerp(end.bias, share))
