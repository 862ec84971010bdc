"""One linear row in place of several, fitted to decide as the highest of their logits would."""

import math
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._errors import MVCNError
from mvcn_fast._head.task import Head

_RIVALS = 64  # the other classes that count: those most like a merged one
_SAMPLES = 1024  # stand-ins on each side
_TYPICAL = 2.6  # a photo's recentred logit for its own class, in units of log(classes)
_NOISE = 0.15  # of the other logits, as a share of that
_SPREAD = 0.25  # how much that logit varies over the class's photos, as a share of itself
_KINSHIP = 0.5  # photos vary most along what many rows share, so like rows answer more alike than their cosine says
_SHARPNESS = 5.0  # log-odds for a typical logit: soft, since the stand-ins are only a guess
_RIDGE = 0.4  # against leaning on the other classes' logits
_REAL = 10.0  # the unlabelled photos of a class that count as much as its stand-ins


@torch.no_grad()
def merged(head: Head, rows: Sequence[int] | Tensor, memory: Mapping[str, Tensor], second_width: int = 0) -> Head:
    """The row that replaces `rows`. It is a mix of the head's rows whose shares add up to 1, plus a bias."""
    count, given = len(head.bias), head
    chosen = torch.as_tensor(rows, device=head.bias.device).long().unique()
    if len(chosen) < 2 or chosen[0] < 0 or chosen[-1] >= count:
        raise MVCNError(f"merging needs two or more different rows from 0 to {count - 1}, not {chosen.tolist()}")
    if len(chosen) == count:
        return Head(*(part.mean(0, keepdim=True) for part in head))
    classes = torch.arange(count, device=chosen.device)
    added = torch.isin(classes, memory.get("classes", classes[:0]).to(classes))
    origin = ~added if (~added).sum() > 1 else torch.ones_like(added)
    head = Head(head.weight.float(), head.bias.float())
    mean = Head(*(part[origin].mean(0, keepdim=True) for part in head))
    head = Head(head.weight - mean.weight, head.bias - mean.bias)

    directions = F.normalize(head.weight[:, : head.weight.shape[1] - second_width])
    closeness = (directions @ directions[chosen].T).amax(1).index_fill(0, chosen, -math.inf)
    used = torch.cat([chosen, closeness.topk(min(_RIVALS, count - len(chosen))).indices])
    head, typical = Head(head.weight[used], head.bias[used]), _TYPICAL * math.log(count)
    logits, weights = _samples(head, directions[used], used, len(chosen), memory, typical)
    shares, bias = _fitted(logits / typical, weights, len(chosen))
    row = Head(shares @ head.weight + mean.weight, shares @ head.bias + typical * bias + mean.bias)
    return Head(row.weight.to(given.weight), row.bias.to(given.bias))


def _samples(
    head: Head, directions: Tensor, used: Tensor, count: int, memory: Mapping[str, Tensor], typical: float
) -> tuple[Tensor, Tensor]:
    """The logits of stand-ins and of unlabelled photos, and what each counts for. Every class weighs the same."""
    generator, total = torch.Generator().manual_seed(0), len(used)
    cosines = directions @ directions.T
    kin = cosines @ cosines
    scale = kin.diagonal().clamp_min(1e-12).rsqrt()
    kin = kin * scale * scale[:, None]
    centers = typical * cosines.lerp(kin, _KINSHIP)
    real, rows = _remembered(head, memory)
    members = (rows[:, None] == used).to(real)
    sizes = members.sum(0)[:, None]
    centers = torch.where(sizes > 0, members.T @ real / sizes.clamp_min(1), centers)
    steps = torch.arange(_SAMPLES, device=used.device)
    labels = torch.cat([steps % count, count + steps % (total - count)])
    noise = torch.randn(len(labels), total + 1, generator=generator).to(centers)
    lower = torch.linalg.cholesky(cosines.lerp(kin, _KINSHIP) + 1e-3 * torch.eye(total).to(kin))
    logits = centers[labels] * (1 + _SPREAD * noise[:, :1]) + _NOISE * typical * noise[:, 1:] @ lower.T
    weights = 1 / labels.bincount()[labels].to(logits)
    real = real[rows < 0]
    found = real.argmax(1)
    sizes = found.bincount(minlength=total).to(logits) + _REAL
    logits, weights = torch.cat([logits, real]), torch.cat([weights * _REAL / sizes[labels], 1 / sizes[found]])
    return logits, weights / count


def _remembered(head: Head, memory: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The logits of the remembered photos, or else of the class means, and their rows."""
    for name, rows in (("photos/features", "photos/rows"), ("means", "classes")):
        if name in memory and len(memory[name]) and memory[name].shape[1] == head.weight.shape[1]:
            return head.logits(memory[name].to(head.weight)), memory[rows].to(head.bias.device)
    return head.logits(head.weight[:0]), head.bias[:0].long()


def _fitted(logits: Tensor, weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Logistic regression on whether one of the first `count` logits is the highest, by Newton's method."""
    rival = logits[:, count:].amax(1)
    target = (_SHARPNESS * (logits[:, :count].amax(1) - rival)).sigmoid()
    start = logits[:, :count].mean(1) - rival
    inputs = torch.cat([logits, torch.ones_like(rival)[:, None]], 1)
    ridge = torch.full_like(inputs[0], _RIDGE)
    ridge[:count], ridge[-1] = _RIDGE / 100, _RIDGE / 100
    found = torch.zeros_like(ridge)

    def loss(values: Tensor) -> Tensor:
        odds = _SHARPNESS * (start + inputs @ values)
        return weights @ (F.softplus(odds) - target * odds) / _SHARPNESS + ridge @ values.square() / 2

    for _ in range(10):
        guess = (_SHARPNESS * (start + inputs @ found)).sigmoid()
        gradient = (weights * (guess - target)) @ inputs + ridge * found
        curvature = inputs.T * (_SHARPNESS * weights * guess * (1 - guess)) @ inputs + ridge.diag()
        step = torch.linalg.solve(curvature, gradient)
        found = min((found - step * size for size in (1, 0.5, 0.1, 0)), key=lambda values: float(loss(values)))
    found[:count] += 1 / count
    return found[:-1], found[-1]
