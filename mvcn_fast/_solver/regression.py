"""The solver's third term: a ridge regression from the photos' features to their classes."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._recipes.task import Head, class_means, class_shares
from mvcn_fast._solver.boundary import coverage
from mvcn_fast._solver.constants import Constants
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.ridge import Ridge

_GUESSES = 4  # rounds
_COLUMNS, _PHOTOS = 64, 2048  # at once, in double precision
_MOST_SHARED = 0.9  # or a lone class of near-identical photos would be its own centre, and only its noise be learnt


class Term(NamedTuple):
    """One summand of the solved head."""

    head: Head
    excess: Tensor
    """How much higher `head` scores each photo for having learnt from it, shape (photos, active classes)."""


class Fitted(NamedTuple):
    """In the solver's unit."""

    term: Term
    head_start: Tensor
    """Of each class."""
    evidence: Tensor
    """The score for an output of 1."""


class Regression:
    """On a memory whose labelled photos come first. The inverses are computed once, for any number of fits.

    Scores have a column for each of the `active` rows. Those include all that have photos, or may get unlabelled ones.
    """

    def __init__(self, memory: Memory, constants: Constants, active: Tensor) -> None:
        self._memory, self._c, self._active = memory, constants, active
        self.photos, self._columns, widths = _inputs(memory)
        """Whether it learns from each of the memory's photos."""
        self._labels = memory.labels[self.photos & (memory.labels >= 0)]
        features, count = memory.features[self.photos, self._columns].double(), len(self._labels)
        # With no label to go by, the unlabelled photos stand for one class.
        classes = self._labels.unique(return_inverse=True)[1] if count else memory.labels.new_zeros(len(features))
        self._centre, self._scale, shared = _coordinates(features[: len(classes)], classes, widths)
        # The centre holds this share of each labelled photo, and would lose it with the photo.
        self._in_centre = F.pad(shared * class_shares(self._labels), (0, len(features) - count))[:, None]
        self._points = features.sub_(self._centre).mul_(self._scale)

        ridge = constants.headless_ridge if memory.added.all() else constants.ridge
        penalties = ridge * classes.bincount()[classes][:count].double()
        self._labelled_ridge = self._ridge = Ridge(self._points[:count], penalties)
        if guessed := len(features) - count:
            penalties = torch.cat([penalties, constants.guessed_ridge * features.new_ones(guessed)])
            self._ridge = Ridge(self._points, penalties)

    def fit(self, prior: Tensor) -> Fitted:
        """`prior` holds the other two terms for the memory's unlabelled photos, on all classes."""
        targets, columns = (
            torch.zeros(len(self._points), len(self._active)),
            torch.searchsorted(self._active, self._labels),
        )
        targets[torch.arange(len(columns)), columns] = 1
        counts = self._labels.bincount(minlength=len(self._memory.added)).float()
        if len(prior := prior[self.photos[self._memory.labels < 0]]):
            counts = self._guess(targets, counts, prior)
        evidence, start = self._evidence(counts), self._head_start(counts)
        term = self._term(targets.mul_(evidence))
        # Left out, a photo would leave its class one photo poorer, and so with a longer head start.
        positions, longer = self.photos.nonzero()[: len(columns), 0], self._head_start((counts - 1).relu()) - start
        term.excess[positions, columns] -= evidence * longer[self._labels]
        return Fitted(term, evidence * start, evidence)

    def towards(self, scores: Tensor) -> Term:
        """Return the regression to any `scores` of the memory's photos, shape (photos, active classes)."""
        return self._term(scores if self.photos.all() else scores[self.photos])

    def _term(self, targets: Tensor) -> Term:
        head, excess = (
            Head(*map(torch.zeros_like, self._memory.original)),
            torch.zeros(len(self.photos), len(self._active)),
        )
        for columns in targets.any(0).nonzero()[:, 0].split(_COLUMNS):
            weights = self._ridge.fit(part := targets[:, columns].double())
            rows, chosen = weights.T * self._scale, self._active[columns]
            head.weight[chosen, self._columns], head.bias[chosen] = rows.float(), (-rows @ self._centre).float()
            left_out = self._ridge.left_out(part) + self._in_centre * self._ridge.recentring_gain(part)
            excess[self.photos.nonzero(), columns] = (self._points @ weights - left_out).float()
        return Term(head, excess)

    def _guess(self, targets: Tensor, labelled: Tensor, prior: Tensor) -> Tensor:
        """Fill in the targets of the unlabelled photos with the others' answers. Return each class's count."""
        known, counts, outputs = len(self._labels), labelled, torch.empty_like(prior)
        parts = list(zip(targets.split(_COLUMNS, 1), outputs.split(_COLUMNS, 1), strict=True))
        for target, output in parts:
            output.copy_(self._points[known:] @ self._labelled_ridge.fit(target[:known].double()))
        for _ in range(_GUESSES):
            scores = outputs.add_(self._head_start(counts)).mul_(self._evidence(counts)).add_(prior)
            guesses = targets[known:].copy_(scores.mul_(self._c.sharpness).softmax(1))
            counts = labelled + guesses.sum(0)
            guesses -= guesses.mean(0)  # or the commonest class would gain on every photo
            for target, output in parts:
                output.copy_(self._ridge.left_out(target.double())[known:])
        return counts

    def _evidence(self, counts: Tensor) -> Tensor:
        """Return the score for an output of 1. It is worth more where the original classes have photos too."""
        memory, c = self._memory, self._c
        alone = c.second_evidence if memory.second_width or memory.added.all() else c.own_evidence
        return alone + c.covered_evidence * coverage(counts[~memory.added], c)

    def _head_start(self, counts: Tensor) -> Tensor:
        """Return the part of an output of 1 that a class of so few photos cannot reach on unseen ones."""
        half_known = self._c.headless_half_known if self._memory.added.all() else self._c.half_known
        return half_known / (half_known + counts)


def _inputs(memory: Memory) -> tuple[Tensor, slice, list[int]]:
    """Return the photos and the columns of the regression, and the widths of the backbones among those."""
    own, second, is_whole = memory.own_width, memory.second_width, memory.is_whole
    if second and not memory.added.all():
        return is_whole, slice(own, None), [second]
    # Without original rows nothing else knows the classes, so no labelled photo can be left out.
    if second and is_whole[memory.labels >= 0].all():
        return is_whole, slice(None), [own, second]
    return torch.ones_like(is_whole), slice(own), [own]


def _coordinates(features: Tensor, classes: Tensor, widths: list[int]) -> tuple[Tensor, Tensor, float]:
    """Return a centre where a photo of another class would lie, a scale that gives a mean length of 1 about it, and
    the centre's share of the photos' mean.
    """
    if not len(features):
        return features.sum(0), features.sum(0), 0.0
    shares = class_shares(classes).double()

    def energy(parts: Iterable[Tensor]) -> Tensor:
        return (shares @ torch.cat([part.norm(dim=1).square() for part in parts])).clamp_min(1e-20)

    blocks = features.split(widths, 1)
    scale = torch.cat([(len(widths) * energy([block])).rsqrt().expand(block.shape[1]) for block in blocks])
    shared = _shared(class_means(features, classes) * scale, len(features))
    centre = shared * (shares @ features)
    return centre, scale * energy((part - centre) * scale for part in features.split(_PHOTOS)).rsqrt(), shared


def _shared(means: Tensor, photos: int) -> float:
    """Return the share of the class means' average that a photo of another class has too. Photos have length 1."""
    products = means @ means.T
    if len(means) > 1:
        between = (products.sum() - products.trace()) / (len(means) * (len(means) - 1))
    elif photos > 1:  # another class is one more step away than another photo of this class
        between = ((photos * products[0, 0] - 1) / (photos - 1)).square().clamp_max(_MOST_SHARED)
    else:
        return 0.0
    return float((between / products.mean().clamp_min(1e-20)).clamp(0, 1))
