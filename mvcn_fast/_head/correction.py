"""Move the rows of original classes towards photos that the model got wrong, as far as the others can afford."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._errors import MVCNError
from mvcn_fast._head.second.parts import evenly
from mvcn_fast._head.task import Head

_STEP, _POWER = 0.07, 0.75  # a step adds _STEP · classes ^ _POWER logit units at most: many classes share its cost
_LARGEST_UNIT = 3.0  # logits spread about so far in a trained head. Corrections spread them, and must not feed on that
_GROWTH = 0.3  # the share of a step that lengthens the row itself, which helps photos unlike the given ones
_CEILING = 1.25  # of the other rows' upper quartile: where a row's length stops corrections
_LOSS = 0.007  # the share of labelled photos that may turn wrong, which leaves room for chance
_FLATTERY = 2.0  # the model may have been trained on them, so they must bear a step this many times as long
_BOLDEST = 4.0  # times the step that nothing vouches for
_MOST_ROWS = 1024  # of rows or photos in a linear system


@torch.no_grad()
def corrected(
    head: Head,
    features: Tensor,
    rows: Tensor,
    memory: Mapping[str, Tensor],
    second_width: int = 0,
    base_features: Tensor | None = None,
    base_labels: Tensor | None = None,
) -> Head:
    """`head` with only `rows` changed, so that no plain photo's class becomes less probable.

    `features` is (views, photos, width), plain view first.
    """
    rows, result = torch.as_tensor(rows, device=head.bias.device).long(), head.clone()
    _check(head, features, rows)
    if len(head.bias) < 2:
        return result
    classes = torch.arange(len(head.bias), device=rows.device)
    original = ~torch.isin(classes, memory.get("classes", classes[:0]).to(classes))
    original |= original.sum() < 2
    head = Head(*(part.float() - part[original].float().mean(0) for part in head))
    features, (changed, labels) = features.to(head.weight), rows.unique(return_inverse=True)
    plain, members = features[0], F.one_hot(labels).bool()
    logits = head.logits(plain)
    unit = min(float(logits[:, original].std(1).mean()), _LARGEST_UNIT)
    affordable = _STEP * len(classes) ** _POWER * unit
    lacking = (min(max(unit, affordable), 2 * unit) - _margins(logits, rows)).clamp_min(0)

    shares = members * (lacking[:, None] + 1e-12)
    change = _directions(head, original, features, (shares / shares.sum(0)).T, changed, memory, second_width)
    # The row's own growth, at a photo of which it is sure.
    growth = _GROWTH / max(2 * math.log(len(classes)), 3 * unit)
    change = Head(*(part + growth * own[changed] for part, own in zip(change, head, strict=True)))
    responses = change.logits(plain)
    lift = (0.1 - responses.masked_fill(~members, 1).amin(0)).clamp_min(0)
    change, responses = Head(change.weight, change.bias + lift), responses + lift

    needed = (members * lacking[:, None] / responses.clamp_min(0.1)).amax(0)
    # The classes that move share the step, and fewer others are left to bear it.
    moving = int((needed > 0).sum())
    steps = (needed > 0) * affordable / max(moving, 1) * max(len(classes) - moving, 1) / (len(classes) - 1)
    if base_features is not None and base_labels is not None:
        steps = steps * _vouched(head, change, steps, changed, base_features.to(plain), base_labels.to(rows))
    steps = torch.minimum(steps, needed)
    steps = torch.minimum(steps, _room(head, change, changed, original, second_width))
    steps = _harmless(steps, responses, logits, rows, changed)
    result.weight[changed] += (steps[:, None] * change.weight).to(result.weight)
    result.bias[changed] += (steps * change.bias).to(result.bias)
    return result


def _check(head: Head, features: Tensor, rows: Tensor) -> None:
    count, width = head.weight.shape
    if rows.ndim != 1 or features.ndim != 3 or features.shape[1:] != (len(rows), width) or not features.numel():
        raise MVCNError(f"a correction needs (views, {rows.numel()}, {width}) features, not {tuple(features.shape)}")
    if rows.min() < 0 or rows.max() >= count:
        raise MVCNError(f"a correction needs rows from 0 to {count - 1}, not {rows.unique().tolist()}")
    if not features.isfinite().all():
        raise MVCNError("the features hold non-finite values (NaN or infinity): the model may be damaged")


def _margins(logits: Tensor, rows: Tensor) -> Tensor:
    """How far each photo's logit for its row is above its highest other one."""
    return logits.gather(1, rows[:, None])[:, 0] - logits.scatter(1, rows[:, None], -math.inf).amax(1)


def _directions(
    head: Head,
    original: Tensor,
    features: Tensor,
    shares: Tensor,
    changed: Tensor,
    memory: Mapping[str, Tensor],
    second_width: int,
) -> Head:
    """For each class, a row that gives its photos about 1, and little to what the other classes look like."""
    width, means = features.shape[2] - second_width, shares @ features[0]
    own = features[..., :width]
    # The square root keeps a photo's few strongest features from making the whole row.
    targets = _centered(shares @ (own.abs().sqrt() * own.sign()).mean(0))
    nuisance = F.normalize(_centered(evenly(head.weight[original, :width], _MOST_ROWS)))
    found = [F.pad(_damped(targets, nuisance, 0.3), (0, second_width))]
    photos = memory.get("photos/features")
    if second_width and photos is not None and len(photos) and photos.shape[1] == features.shape[2]:
        # Only other photos can tell what is special about these in the second backbone.
        scale = torch.ones_like(means[0])
        scale[:width] = 0.3 / own[0].norm(dim=1).mean().clamp_min(1e-12)
        others = evenly(photos.to(means)[~torch.isin(memory["photos/rows"].to(changed), changed)], _MOST_ROWS) * scale
        if len(others):
            found.append(scale * _damped(shares @ features.mean(0) * scale, others, len(others) / 50))
    weight = torch.stack([_answering_one(each, means) for each in found]).mean(0)
    return Head(weight, weight.new_zeros(len(weight)))


def _centered(rows: Tensor) -> Tensor:
    return rows - rows.mean(1, keepdim=True)


def _damped(rows: Tensor, nuisance: Tensor, ridge: float) -> Tensor:
    """What is left of `rows` after a ridge regression on `nuisance`."""
    gram = nuisance @ nuisance.T
    gram.diagonal().add_(ridge)
    return rows - torch.linalg.solve(gram, nuisance @ rows.T).T @ nuisance


def _answering_one(rows: Tensor, features: Tensor) -> Tensor:
    """Each row, scaled to give its feature 1. One that can hardly see its feature stays short."""
    least = 0.05 * rows.norm(dim=1) * features.norm(dim=1)
    return rows / torch.maximum((rows * features).sum(1), least).clamp_min(1e-20)[:, None]


def _vouched(head: Head, change: Head, steps: Tensor, changed: Tensor, photos: Tensor, labels: Tensor) -> float:
    """By how much labelled photos of the other classes lengthen or shorten the steps."""
    others = ~torch.isin(labels, changed)
    photos, labels = photos[others], labels[others]
    if not len(labels):
        return 1.0
    logits = head.logits(photos)
    gaps = logits.gather(1, labels[:, None]) - logits[:, changed]
    turning = (gaps / (steps * change.logits(photos)).clamp_min(1e-12)).amin(1)
    turning = turning.masked_fill(_margins(logits, labels) <= 0, math.inf).sort().values
    # A further photo turns before the k-th of n with a chance of k / (n + 1).
    rank = int(_LOSS * (len(labels) + 1))
    shows_most = len(labels.unique()) >= 0.9 * (len(head.bias) - len(changed))
    bolder = float(turning[rank - 1]) / _FLATTERY if rank and shows_most else 1.0
    return min(max(bolder, 1.0), _BOLDEST, float(turning[min(rank + 1, len(labels) - 1)]))


def _room(head: Head, change: Head, changed: Tensor, original: Tensor, second_width: int) -> Tensor:
    """Half of the step at which each row would reach its ceiling. A row's length is the record of its corrections."""
    width = head.weight.shape[1] - second_width
    rows, towards = head.weight[changed, :width], change.weight[:, :width]
    ceiling = _CEILING * head.weight[original, :width].norm(dim=1).quantile(0.75, interpolation="lower")
    a, b = towards.square().sum(1).clamp_min(1e-30), (rows * towards).sum(1)
    c = (ceiling.square() - rows.square().sum(1)).clamp_min(0)
    return ((b.square() + a * c).sqrt() - b) / a / 2


def _harmless(steps: Tensor, responses: Tensor, logits: Tensor, rows: Tensor, changed: Tensor) -> Tensor:
    """The steps, shortened until none takes probability from a photo of another corrected class."""
    # Tiny probabilities meet huge gains here, which takes float64, and Apple's GPUs have none.
    before, is_own = logits.cpu().double().softmax(1)[:, changed.cpu()], (rows[:, None] == changed).cpu()
    for attempt in range(16 + len(steps)):
        gains = (steps * responses).cpu().double()
        own = (gains * is_own).sum(1, keepdim=True)
        falls = (before * gains.expm1()).sum(1, keepdim=True) > own.expm1()
        if not falls.any():
            return steps
        steps = torch.where((falls & (gains > own)).any(0).to(steps.device), steps * 0.7 * (attempt < 15), steps)
    return torch.zeros_like(steps)
