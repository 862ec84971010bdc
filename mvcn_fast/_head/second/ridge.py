"""A ridge discriminant on both backbones' features, which labels the unlabelled photos as it learns from them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.cholesky import solve_positive_definite
from mvcn_fast._head.task import Head

_STRENGTH = 12.0  # logit units for a cosine of 1
_OWN_SHARE = 0.1  # of the joined features' variance
_WHITENING = 1200.0  # how hard a direction is damped for its share of the variance
_GUESSED = 0.25  # what an unlabelled photo counts for in that, since a guessed label is not to be fitted as closely
_HALFWAY_PHOTOS = 11.0  # with so many photos a class's threshold is half of its limit, which is half of their cosine
_ROUNDS = 5


class Discriminant(NamedTuple):
    evidence: Head
    """For each class, in logit units. It is zero for a class without photos."""
    labels: Tensor
    """Of the labelled photos, and then the likeliest of the unlabelled ones."""


def discriminant(photos: Tensor, labels: Tensor, first_guess: Tensor, prior: Tensor, own_width: int) -> Discriminant:
    """`photos` are those that `labels` names, and then the unlabelled ones.

    For those, `first_guess` and `prior` are logits of every class: to start from, and to add to the evidence.
    """
    center = photos.mean(0)
    points = photos - center
    scale = _block_scale(points, own_width)
    points *= scale
    damping = _WHITENING * (len(labels) + _GUESSED * len(prior)) / len(points) ** 2
    whitened = _whitened(points, damping)
    squares = (whitened * points).sum(1, keepdim=True)
    # The share of a photo's fit that is its own doing, which also makes its whitened length too short.
    leverage, typical = damping * squares, squares.mean().clamp_min(1e-12)
    whitened, squares = whitened / typical, squares / typical

    known, guess = F.one_hot(labels, prior.shape[1]).to(photos), first_guess
    for remaining in reversed(range(_ROUNDS + 1 if len(guess) else 1)):
        members = torch.cat([known, guess.softmax(1)])
        rows, sizes = members.T @ whitened, members.sum(0)
        products = points @ rows.T
        energy = (members * products).sum(0).clamp_min(0)
        lengths = (energy + 1).sqrt()  # one more photo's worth, so that a class with next to none says next to nothing
        thresholds = energy / lengths / (sizes + _HALFWAY_PHOTOS) / 2
        if remaining:
            # Each photo is judged without its own vote, or it would only ever confirm its first label.
            others = (energy - 2 * members * products + members.square() * squares).clamp_min(0)
            cosines = (products - members * squares) / (others + 1).sqrt() / (1 - leverage).clamp_min(1e-6)
            guess = prior + _STRENGTH * (cosines[len(labels) :] - thresholds)
    weight = _STRENGTH * rows * scale / lengths[:, None]
    return Discriminant(Head(weight, -weight @ center - _STRENGTH * thresholds), members.argmax(1))


def _block_scale(points: Tensor, own_width: int) -> Tensor:
    """A factor for each column, which gives the backbones their shares of a total variance of 1."""
    own, second = points.square().mean(0).tensor_split([own_width])
    blocks = [(own, _OWN_SHARE), (second, 1 - _OWN_SHARE)]
    return torch.cat([(share / block.sum().clamp_min(1e-8)).sqrt().expand(len(block)) for block, share in blocks])


def _whitened(points: Tensor, damping: float) -> Tensor:
    """`points` times the inverse of (1 + damping · pointsᵀ points), through the smaller of the two Gram matrices."""
    tall = points if len(points) >= points.shape[1] else points.T
    gram = damping * tall.T @ tall
    gram.diagonal().add_(1)
    solved = solve_positive_definite(gram, tall.T)
    return solved.T if tall is points else solved
