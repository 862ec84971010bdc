"""One linear row in place of several, fitted to decide as the highest of their logits would."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._recipes.task import Head

_RIVALS = 64  # the other classes that count: those most like a merged one
_SAMPLES = 1024  # synthetic photos on each side
_TYPICAL = 2.6  # a photo's recentred logit for its own class, in units of log(classes)
_NOISE = 0.15  # of the other logits, as a share of that
_SPREAD = 0.25  # how much that logit varies over the class's photos, as a share of itself
_KINSHIP = 0.5  # photos vary most along what many rows share, so like rows answer more alike than their cosine says
_SHARPNESS = 5.0  # log-odds for a typical logit: soft, since the synthetic photos are only a guess
_RIDGE = 0.4  # against leaning on the other classes' logits


@torch.no_grad()
def merged(head: Head, rows: Sequence[int] | Tensor) -> Head:
    """The row that replaces `rows`. It is a mix of the head's rows whose shares add up to 1, plus a bias."""
    count = len(head.bias)
    chosen = torch.as_tensor(rows, device=head.bias.device).long().unique()
    if len(chosen) < 2 or chosen[0] < 0 or chosen[-1] >= count:
        raise MVCNError(f"merging needs two or more different rows from 0 to {count - 1}, not {chosen.tolist()}")
    if len(chosen) == count:
        return Head(*(part.mean(0, keepdim=True) for part in head))
    mean = head.mean_row()
    head = head.recentred(mean)
    directions = F.normalize(head.weight)
    closeness = (directions @ directions[chosen].T).amax(1).index_fill(0, chosen, -math.inf)
    used = torch.cat([chosen, closeness.topk(min(_RIVALS, count - len(chosen))).indices])
    head, typical = head.rows(used), _TYPICAL * math.log(count)
    logits, weights = _synthetic_logits(directions[used], len(chosen), typical)
    shares, bias = _fitted(logits / typical, weights, len(chosen))
    return Head(shares @ head.weight + mean.weight, shares @ head.bias + typical * bias + mean.bias)


def _synthetic_logits(directions: Tensor, count: int, typical: float) -> tuple[Tensor, Tensor]:
    """Sample the logits of photos of these classes, and return what each counts for. Every class weighs the same."""
    total, cosines = len(directions), directions @ directions.T
    kin = cosines @ cosines
    scale = kin.diagonal().clamp_min(1e-12).rsqrt()
    likeness = cosines.lerp(kin * scale * scale[:, None], _KINSHIP)
    steps = torch.arange(_SAMPLES)
    labels = torch.cat([steps % count, count + steps % (total - count)])
    noise = torch.randn(len(labels), total + 1, generator=torch.Generator().manual_seed(0))
    lower = torch.linalg.cholesky(likeness + 1e-3 * torch.eye(total))
    logits = typical * (likeness[labels] * (1 + _SPREAD * noise[:, :1]) + _NOISE * noise[:, 1:] @ lower.T)
    return logits, 1 / labels.bincount()[labels] / count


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
