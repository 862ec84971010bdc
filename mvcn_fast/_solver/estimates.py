"""What a solved head does on photos that it has not seen, measured on the memory's photos, each left out in turn."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._common.intervals import wilson_interval
from mvcn_fast._recipes.task import Head, margins
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.solve import Solution, Solver

WIDEST_LOSS_RANGE = 20.0  # points. A wider one tells a user nothing

# benchmarks/report.py checks these together.
_SURE = 1.645  # standard errors: 9 times in 10 for a range of accuracy, and 19 in 20 for a limit
_SURE_OF_LOSS = 2.0  # wider, since only the narrow ranges are given
_DRIFT = 0.15  # on the arcsine scale: photos that were taken together are more alike than later ones will be
_LOSS_DRIFT = 0.01  # and likewise for the share of photos lost
_PRIOR_PHOTOS = 3  # how many of a class's own photos the mean over the classes counts for
_ALIKE = 0.2  # the correlation between the fates of two photos of one class
_TRAINED = 1.75  # original margins whose mean is this many of their spreads are typical of training photos
_CONFUSED = 0.5  # the shares of two classes' photos that go to the other, summed
_FEW_CLASSES = 16  # among fewer, half of an even share is no confident denial
_SUSPECT = 0.5  # of an even share: the probability below which a photo's own label is in doubt
_OUTLIER = 4.45  # median absolute deviations, which are three standard deviations
_PHOTOS = 2048  # at once

Range = tuple[float, float]


@dataclass(frozen=True)
class Loss:
    """What the original classes lose, in points of accuracy."""

    measured: float | None = None
    """On their labelled photos."""
    range: Range | None = None
    """On unseen photos. None where nothing narrows it to `WIDEST_LOSS_RANGE`."""
    likely: float | None = None
    changed: float | None = None
    """The percentage of the unlabelled photos whose answer is no longer the original head's."""
    looks_trained: bool = False
    """Whether the labelled photos look like the original head's training data, which says little of other photos."""


def class_accuracies(memory: Memory, left_out: Tensor) -> dict[int, float]:
    """Return the estimated percentage right for each class that has two photos or more, by row."""
    counts, hits = memory.counts, _hits(memory, left_out)
    is_judged = counts > 1
    added, original = (_mean_share(hits, counts, is_judged & side)[0] for side in (memory.added, ~memory.added))
    shares = (hits + _PRIOR_PHOTOS * torch.where(memory.added, added, original)) / (counts + _PRIOR_PHOTOS)
    return {row: 100 * float(shares[row]) for row in is_judged.nonzero()[:, 0].tolist()}


def accuracy_range(memory: Memory, left_out: Tensor, rows: list[int]) -> Range | None:
    """Return the range of the mean accuracy over `rows`, or None where one of them has too few photos to tell."""
    counts = memory.counts[rows]
    if not rows or counts.min() < 2:
        return None
    share, photos = _mean_share(_hits(memory, left_out), memory.counts, rows)
    angle, reach = math.asin(share**0.5), math.hypot(_SURE / 2 / photos**0.5, _DRIFT)
    return 100 * math.sin(max(angle - reach, 0)) ** 2, 100 * math.sin(min(angle + reach, math.pi / 2)) ** 2


def gain(memory: Memory, first: Tensor, second: Tensor) -> float | None:
    """Return the points of mean class accuracy that the `second` left-out logits have over the `first`."""
    counts = memory.counts
    gains = ((_hits(memory, second) - _hits(memory, first)) / counts)[counts > 1]
    return 100 * float(gains.mean()) if len(gains) else None


def confusable(memory: Memory, left_out: Tensor) -> list[tuple[int, int]]:
    """Return the pairs of added classes that are often taken for each other."""
    counts, chosen = memory.counts, F.pad(memory.added & (memory.counts > 1), (0, 1))[memory.labels]
    shares: dict[tuple[int, int], float] = defaultdict(float)  # a table of all pairs could take gigabytes
    for (label, answer), photos in Counter(
        zip(memory.labels[chosen].tolist(), left_out.argmax(1)[chosen].tolist(), strict=True)
    ).items():
        if answer != label and memory.added[answer]:
            shares[min(label, answer), max(label, answer)] += photos / int(counts[label])
    return sorted(pair for pair, share in shares.items() if share >= _CONFUSED)


def suspects(memory: Memory, left_out: Tensor) -> list[tuple[int, int, float]]:
    """Return the photos whose label the others confidently contradict, the likeliest first.

    Each is its position in the memory, the row that it looks like, and that row's probability.
    """
    counts = memory.counts
    is_judged, shown = F.pad(counts, (0, 1))[memory.labels] > 2, counts.nonzero()[:, 0]
    if not is_judged.any() or len(shown) < 2:
        return []
    # A class without photos is no place to move one to.
    among_shown, labels = left_out[:, shown], torch.searchsorted(shown, memory.labels.clamp_min(0))
    leads, rows = margins(among_shown, labels), among_shown.argmax(1)
    totals = torch.cat([part.logsumexp(1, keepdim=True) for part in left_out.split(_PHOTOS)])
    own, best = (among_shown.gather(1, torch.stack([labels, rows], 1)) - totals).exp().T
    is_denied = (own * max(len(shown), _FEW_CLASSES) < _SUSPECT) & (counts > 0)[left_out.argmax(1)]
    # Among few photos a wrong label makes the whole head unsure. Its margin still stands out from the others'.
    usual = leads[is_judged].median()
    is_outlier = (leads < -usual / 2) & (leads < usual - _OUTLIER * (leads[is_judged] - usual).abs().median())
    order, is_suspect = own.argsort(), is_judged & (rows != labels) & (is_denied | is_outlier)
    return [(at, int(shown[rows[at]]), float(best[at])) for at in order[is_suspect[order]].tolist()]


def loss_of(memory: Memory, left_out: Tensor) -> Loss:
    """Measure the original classes' loss on their labelled photos, and bound it by the unlabelled ones."""
    if memory.added.all():
        return Loss()
    after, loss, ranges = left_out.argmax(1), Loss(), []
    if (is_old := _is_old(memory)).any():
        labels, before = memory.labels[is_old], _original_logits(memory, is_old)
        was_right, is_right = before.argmax(1) == labels, after[is_old] == labels
        lost, gained = (float(each.float().mean()) for each in (was_right & ~is_right, is_right & ~was_right))
        loss = Loss(100 * (lost - gained), looks_trained=_looks_trained(before, labels))
        if not loss.looks_trained:
            (least, most), gains = (
                wilson_interval(share, _worth(memory, labels), _SURE_OF_LOSS) for share in (lost, gained)
            )
            below, above = math.hypot(lost - least, gains[1] - gained), math.hypot(most - lost, gained - gains[0])
            ranges.append((lost - gained - below - _LOSS_DRIFT, lost - gained + above + _LOSS_DRIFT))
    if (is_unlabelled := memory.labels < 0).any():
        # Any photo whose answer changes may be one that is lost and, unless an added class takes it, one that is won.
        changes = _original_logits(memory, is_unlabelled).argmax(1) != after[is_unlabelled]
        count = len(changes)
        among_old = float((changes & ~memory.added[after[is_unlabelled]]).float().mean())
        loss = replace(loss, changed=100 * float(changes.float().mean()))
        ranges.append((-among_old, wilson_interval(float(changes.float().mean()), count, _SURE_OF_LOSS)[1]))
    low, high = min(ranges, key=lambda each: each[1] - each[0], default=(-1.0, 1.0))
    if 100 * (high - low) > WIDEST_LOSS_RANGE:
        return loss
    is_measured = loss.measured is not None and not loss.looks_trained and low <= loss.measured / 100 <= high
    return replace(
        loss, range=(100 * low + 0.0, 100 * high), likely=loss.measured if is_measured else 50 * (low + high)
    )


def unchecked_classes(memory: Memory, left_out: Tensor) -> int:
    """Return the number of original classes that no photo shows.

    Unlabelled photos stand for them all, where clearly more get one than the new photos' mistakes would explain.
    """
    gets_original = (~memory.added[left_out.argmax(1)]).float()
    unlabelled, new = gets_original[memory.labels < 0], gets_original[F.pad(memory.added, (0, 1))[memory.labels]]
    mistaken = wilson_interval(float(new.mean()), len(new), _SURE_OF_LOSS)[1] if len(new) else 0.0
    if len(unlabelled) and wilson_interval(float(unlabelled.mean()), len(unlabelled), _SURE_OF_LOSS)[0] > mistaken:
        return 0
    return int((memory.counts[~memory.added] == 0).sum())


def at_risk(memory: Memory, left_out: Tensor) -> dict[int, float]:
    """Return up to five original classes that lose labelled photos, worst first, with the percentage lost."""
    is_old, size = _is_old(memory), len(memory.added)
    labels = memory.labels[is_old]
    is_lost = (_original_logits(memory, is_old).argmax(1) == labels) & (left_out.argmax(1)[is_old] != labels)
    shares = labels[is_lost].bincount(minlength=size) / labels.bincount(minlength=size).clamp_min(1)
    worst = shares.topk(min(5, size))
    return {row: 100 * share for row, share in zip(worst.indices.tolist(), worst.values.tolist(), strict=True) if share}


def within_limit(memory: Memory, solution: Solution) -> Solution:
    """Shift the added classes so that the original ones' labelled photos lose at most `max_forgetting`.

    Where those photos are enough to vouch for unseen ones they lose less, to leave room for chance. Only then can the
    shift be upwards, and only as far as the added classes gain.
    """
    points, is_old, added = memory.settings.max_forgetting, _is_old(memory), memory.added
    if points is None or not is_old.any() or not added.any():
        return solution
    labels, seen = memory.labels[is_old], solution.head.logits(memory.features[is_old].float())
    # A photo stays right up to a shift of its room, whether or not the head has learnt from it.
    rooms = torch.minimum(*(_room(logits, labels, added) for logits in (seen, solution.left_out[is_old])))
    share = _vouched_share(memory, points)
    allowed = int((points / 100 if share is None else share) * len(labels))
    needed = int((_original_logits(memory, is_old).argmax(1) == labels).sum()) - allowed
    if needed > rooms.isfinite().sum() and memory.revises_old:
        # No shift wins back the photos that revised classes take from each other.
        unrevised = replace(memory, settings=replace(memory.settings, revise_old=False))
        return within_limit(unrevised, Solver(unrevised).solve())
    rooms = rooms[rooms.isfinite()].sort(descending=True).values
    room = float(rooms[min(needed, len(rooms)) - 1]) - 1e-3 * solution.unit if needed > 0 and len(rooms) else math.inf
    new = solution.left_out[F.pad(added, (0, 1))[memory.labels]]
    behind = new[:, ~added].amax(1) - new[:, added].amax(1) + solution.unit
    may_rise = share is not None and not _looks_trained(_original_logits(memory, is_old), labels)
    shift = added * min(room, float(F.pad(behind, (0, 1)).max()) if may_rise else 0.0)
    return Solution(Head(solution.head.weight, solution.head.bias + shift), solution.left_out + shift, solution.unit)


def photos_needed(memory: Memory, loss: Loss) -> int | None:
    """Return how many unseen photos would vouch for `max_forgetting`. None without a limit, or where these do."""
    if (points := memory.settings.max_forgetting) is None:
        return None
    if not loss.looks_trained and _vouched_share(memory, points) is not None:
        return None
    enough, given = math.ceil(300 / max(points, 0.1)), int(_is_old(memory).sum())  # the rule of three
    return enough if loss.looks_trained or given < enough else given + enough


def _hits(memory: Memory, left_out: Tensor) -> Tensor:
    return memory.labels[left_out.argmax(1) == memory.labels].bincount(minlength=len(memory.added))


def _mean_share(hits: Tensor, counts: Tensor, rows: Tensor | list[int]) -> tuple[float, float]:
    """Return the classes' mean share of hits by Laplace's rule, and how many photos in equal classes say as much."""
    hits, counts = hits[rows], counts[rows]
    photos = len(counts) ** 2 / float((1 / counts).sum() or 1)
    return (photos * float((hits / counts).mean().nan_to_num()) + 1) / (photos + 2), photos


def _is_old(memory: Memory) -> Tensor:
    return F.pad(~memory.added, (0, 1))[memory.labels]


def _original_logits(memory: Memory, photos: Tensor) -> Tensor:
    return memory.original.logits(memory.features[photos].float()).masked_fill_(memory.added, -torch.inf)


def _looks_trained(logits: Tensor, labels: Tensor) -> bool:
    """Training removes the low margins."""
    found = margins(logits, labels)
    return len(labels) > 1 and float((found.mean() / found.std()).nan_to_num(0)) > _TRAINED


def _worth(memory: Memory, labels: Tensor) -> float:
    """Return the number of photos, of all original classes, that would say as much. Losses cluster in a few classes."""
    uneven = float((labels.bincount() / len(labels)).square().sum()) - 1 / int((~memory.added).sum())
    return min(len(labels), 1 / ((1 - _ALIKE) / len(labels) + _ALIKE * uneven))


def _room(logits: Tensor, labels: Tensor, added: Tensor) -> Tensor:
    """Return each photo's lead over the added classes, or minus infinity where another original class beats it."""
    top, rows = logits.masked_fill(added, -torch.inf).max(1)
    return (top - logits[:, added].amax(1)).masked_fill(rows != labels, -torch.inf)


def _vouched_share(memory: Memory, points: float) -> float | None:
    """Return the most that the old photos may lose for unseen ones to lose at most `points`, if they can tell."""
    labels, limit = memory.labels[_is_old(memory)], points / 100
    if not len(labels):
        return None
    share = limit - _SURE * math.sqrt(limit * (1 - limit) / _worth(memory, labels))
    return share if share > 0 else None
