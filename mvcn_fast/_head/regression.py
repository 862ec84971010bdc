"""The solver's third term: a ridge regression from the photos' features to their classes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.constants import Constants
from mvcn_fast._head.memory import Memory
from mvcn_fast._head.ridge import Ridge
from mvcn_fast._head.task import Head, class_means, margins

_GUESSES, _LIFTS = 4, 8  # rounds
_LEAST_MARGIN, _COVERED = 0.2, 0.75  # an original class's margin, and the coverage from which it has the full one
_APART, _ALIKE = 2.0, 0.75  # for want of pairs: squared distance between classes over that within, and cosine within


class Fitted(NamedTuple):
    """In the solver's unit."""

    head: Head
    start: Tensor
    """Each class's head start."""
    start_without_one: Tensor
    """And what that would be with one photo less."""
    excess: Tensor
    """How much higher `head` scores each photo for having learnt from it, shape (photos, classes)."""


class Regression:
    """On a memory whose labelled photos come first. The inverses are computed once, for any number of fits."""

    def __init__(self, memory: Memory, constants: Constants) -> None:
        self._memory, self._c = memory, constants
        self._photos, columns, widths = _what_it_sees(memory)
        self._labels = memory.labels[self._photos & (memory.labels >= 0)]
        features, count = memory.features[self._photos, columns].double(), len(self._labels)
        # With no label to go by, the unlabelled photos stand for one class.
        classes = self._labels.unique(return_inverse=True)[1] if count else memory.labels.new_zeros(len(features))
        self._centre, self._scale = _coordinates(features[: len(classes)], classes, widths, constants.centring)
        self._points, self._columns = (features - self._centre) * self._scale, columns

        labelled = constants.ridge * classes.bincount()[classes][:count].double()
        self._labelled_ridge = self._ridge = Ridge(self._points[:count], labelled)
        if guessed := len(features) - count:
            self._ridge = Ridge(
                self._points, torch.cat([labelled, constants.guessed_ridge * features.new_ones(guessed)])
            )

    def fit(self, prior: Tensor) -> Fitted:
        """`prior` holds the other two terms for every photo of the memory."""
        excess, prior, count = torch.zeros_like(prior), prior[self._photos], len(self._labels)
        known = F.one_hot(self._labels, prior.shape[1]).double()
        targets, counts = self._with_guesses(known, prior[count:])
        evidence, start = self._weights(counts)

        # A labelled photo that is not yet clearly right asks for more. With a wide margin, a corrected class would
        # take the photos of the original classes that have none to answer with.
        share = (self._coverage(known.sum(0)) / _COVERED).square().clamp_max(1)
        of_original = _LEAST_MARGIN + (self._c.margin - _LEAST_MARGIN) * share
        wanted = torch.where(self._memory.added[self._labels], self._c.margin, of_original)
        weights, shown = self._ridge.fit(targets), self._labels.unique()
        for _ in range(_LIFTS):
            leads = margins(prior[:count] + evidence * self._points[:count] @ weights + start, self._labels)
            if not (lacking := (wanted - leads / evidence).relu()).any():
                break
            lifts = F.pad(known * lacking[:, None], (0, 0, 0, len(targets) - count))
            weights, targets = weights.index_add(1, shown, self._ridge.fit(lifts[:, shown])), targets + lifts

        excess[self._photos] = evidence * (self._points @ weights - self._ridge.left_out(targets)).float()
        rows, weight = evidence * weights.T * self._scale, torch.zeros_like(self._memory.original.weight)
        weight[:, self._columns] = rows.float()
        higher = start * (self._c.half_known + counts) / (self._c.half_known + (counts - 1).relu())
        return Fitted(Head(weight, (-rows @ self._centre).float()), start, higher, excess)

    def _with_guesses(self, known: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """Return targets for all photos, and each class's count. An unlabelled one takes the others' answer."""
        targets, counts, surplus = known, known.sum(0).float(), torch.zeros(known.shape[1])
        fitted = self._points[len(known) :] @ self._labelled_ridge.fit(known)
        for _ in range(_GUESSES if len(prior) else 0):
            evidence, start = self._weights(counts)
            guesses = (prior + evidence * fitted + start + surplus).softmax(1)
            targets = torch.cat([known, guesses - self._c.levelling * guesses.mean(0)])
            counts, surplus = (known.sum(0) + guesses.sum(0)).float(), self._c.surplus * self._surplus(guesses)
            fitted = self._ridge.left_out(targets)[len(known) :]
        return targets, counts

    def _weights(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Return the evidence, and each class's head start, for these numbers of photos."""
        evidence = self._c.evidence * (1 + self._c.coverage * self._coverage(counts))
        return evidence, evidence * self._c.head_start * self._c.half_known / (self._c.half_known + counts)

    def _coverage(self, counts: Tensor) -> Tensor:
        """Return from 0 to 1 how well these numbers of photos show the original classes."""
        return (counts / (self._c.half_known + counts))[~self._memory.added].mean().nan_to_num()

    def _surplus(self, guesses: Tensor) -> Tensor:
        """Return for the added classes the log-odds of their share of `guesses`, against their share of the classes."""
        added = self._memory.added
        if added.all() or not added.any():
            return torch.zeros(len(added))
        share = (guesses[:, added].sum() + 1) / (len(guesses) + 2)
        return added * (share.logit() - added.float().mean().logit()).float()


def _what_it_sees(memory: Memory) -> tuple[Tensor, slice, list[int]]:
    """Return the photos and the columns of the regression, and the widths of the backbones among those."""
    own, second, is_whole = memory.own_width, memory.second_width, memory.is_whole
    if second and not memory.added.all():
        return is_whole, slice(own, None), [second]
    # Without original rows nothing else knows the classes, so no labelled photo can be left out.
    if second and is_whole[memory.labels >= 0].all():
        return is_whole, slice(None), [own, second]
    return torch.ones_like(is_whole), slice(own), [own]


def _coordinates(features: Tensor, classes: Tensor, widths: list[int], centring: float) -> tuple[Tensor, Tensor]:
    """Return a centre where a photo of another class would lie, and a scale that gives a mean length of 1 about it."""
    if not len(features):
        return features.sum(0), features.sum(0)
    shares = (1 / classes.bincount()[classes].double() / len(classes.unique()))[:, None]  # every class weighs the same

    def energy(values: Tensor) -> Tensor:
        return (shares * values.square()).sum().clamp_min(1e-20)

    scale = torch.cat(
        [(len(widths) * energy(block)).rsqrt().expand(block.shape[1]) for block in features.split(widths, 1)]
    )
    centre = centring * _shared(features * scale, classes) * (shares * features).sum(0)
    return centre, scale * energy((features - centre) * scale).rsqrt()


def _shared(points: Tensor, classes: Tensor) -> float:
    """Return the share of the points' mean that a photo of another class has too. The points have mean length 1."""
    means, count = class_means(points, classes), len(points)
    products = means @ means.T
    if len(means) > 1:
        between = (products.sum() - products.trace()) / (len(means) * (len(means) - 1))
    else:
        within = (count * products[0, 0] - 1) / (count - 1) if count > 1 else _ALIKE
        between = 1 - _APART * (1 - torch.as_tensor(within))
    return float((between / products.mean().clamp_min(1e-20)).clamp(0, 1))
