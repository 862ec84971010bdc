"""The one solver: a head from the original head and everything that the model was taught.

A class's logit is the sum of three terms, each affine in the features, so the result is one linear layer:

1. the original rows, and MVCN's rows for the added classes;
2. the cosine between the photo and the class's name, as far as the names prove useful;
3. a ridge regression on the photos, with a head start for classes that have few.

docs/method.md has the equations, and `benchmarks/constants.py` chooses the constants.
"""

import math
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.batched import train
from mvcn_fast._head.memory import Memory
from mvcn_fast._head.mvcn import Auto, in_sample_bias
from mvcn_fast._head.names import trust_in_names
from mvcn_fast._head.ridge import Ridge
from mvcn_fast._head.task import Head, Task, class_means, margins, ranks_in_class


class Constants(NamedTuple):
    """Scores are in the solver's unit, in which a usual head's logits on a new photo spread by `prior`."""

    # The regression.
    ridge: float  # the penalty for a labelled photo, times its class's count, so that every class weighs the same
    evidence: float  # the score for an output of 1
    head_start: float  # the output that a class without photos gets in its place
    half_known: float  # with so many photos, a class keeps half of that
    margin: float  # the lead in output that a photo of an added class should have
    centring: float  # short of 1, so that what the labelled photos share still tells them from other photos
    coverage: float = 0.0  # how much the evidence grows once photos show every original class
    # Unlabelled photos.
    guessed_ridge: float = 1.0
    levelling: float = 1.0  # the share of their mean that is taken from the guesses, so that common classes gain less
    surplus: float = 0.0  # how much the added classes' share of the guesses counts in the next ones
    # The model's own rows.
    prior: float = 2.0
    spread_power: float = 1.0  # of the logits' spread, in the unit
    belief: float = 1.0  # in MVCN's margin between the added classes and the original ones
    caution: float = 0.0  # what an added class scores less
    crowding: float = 0.0  # and for the logarithm of their number, since each takes photos from the original ones
    lone_caution: float = 0.0  # and for having a single photo, beyond MVCN's own caution
    # Names that are fully trusted.
    names: float = 80.0  # the score for a cosine of 1
    named_caution: float = -0.3  # what they add to the caution
    named_start: float = 0.16  # and to the head start


# By what the regression sees: the model's own features, a second backbone's, or those of a backbone without a head.
# fmt: off
OWN = Constants(
    ridge=0.002, evidence=2.34, head_start=1.13, half_known=3.8, margin=0.6, centring=0.65, coverage=3.0,
    guessed_ridge=0.075, levelling=0.6, surplus=0.77,
    prior=5.0, spread_power=1.9, belief=0.7, caution=0.65, crowding=0.86, lone_caution=-1.2,
)
SECOND = Constants(
    ridge=0.025, evidence=5.8, head_start=1.0, half_known=4.0, margin=0.9, centring=0.8, coverage=0.6,
    guessed_ridge=0.44, levelling=0.3, surplus=0.5,
    prior=1.55, spread_power=0.4, belief=0.42, caution=0.5, crowding=0.45, lone_caution=0.2,
)
HEADLESS = Constants(ridge=0.085, evidence=16, head_start=0.5, half_known=0.75, margin=0.2, centring=0.9, named_start=0.5)
# fmt: on

_APART, _ALIKE = 2.0, 0.75  # for want of pairs: squared distance between classes over that within, and cosine within
_GUESSES, _LIFTS = 4, 8  # rounds
_CROWD = 5  # added classes. The caution grows no further, or hundreds of them would never win
_LEAST_MARGIN = 0.2
_PLACING_PHOTOS = 20  # of a class, for MVCN. It gains nothing from more, and the regression sees them all
_USUAL_SPREAD = 2.0  # of a trained head's logits, where there is no photo to measure it on


class Solution(NamedTuple):
    head: Head
    left_out: Tensor
    """The logits that each of the memory's photos would get, had it not been taught, shape (photos, classes)."""
    unit: float
    """How many logits one of the solver's units is."""


def solve(memory: Memory) -> Solution:
    """Return the head for `memory`. It depends on what the memory holds, and not on how that came to be there."""
    return Solver(memory).solve()


class Solver:
    """Holds the work that does not depend on MVCN's raw rows, since a fastai fit brings new ones after each epoch."""

    def __init__(self, memory: Memory, constants: Constants | None = None) -> None:
        self.memory, self._order = memory.in_fixed_order()
        self._is_headless = bool(memory.added.all())
        self._c = constants or (HEADLESS if self._is_headless else SECOND if memory.second_width else OWN)
        self._features, self._labels = self.memory.features.float(), self.memory.labels
        self._original = memory.original.rows(~memory.added)
        self.placed = (memory.added & (memory.counts > 0) & (not self._is_headless)).nonzero()[:, 0]
        """The classes that MVCN places, in the order of `task`."""
        spread_out = (
            ranks_in_class(self._labels) * _PLACING_PHOTOS % F.pad(memory.counts, (0, 1), value=1)[self._labels]
        )
        self._placing = torch.isin(self._labels, self.placed) & (spread_out < _PLACING_PHOTOS)

    @cached_property
    def task(self) -> Task | None:
        """MVCN's part: the added classes against the original ones, on the model's own features."""
        if not len(self.placed):
            return None
        width, labels = self.memory.own_width, torch.searchsorted(self.placed, self._labels[self._placing])
        base = Head(self._original.weight[:, :width], self._original.bias)
        return Task(base, self._features[self._placing, :width][None], labels, self.memory.settings.seed)

    def solve(self, raw: Head | None = None) -> Solution:
        """`raw` is the head that a training loop made of `task`. By default `Auto`'s own schedule makes it."""
        memory, c = self.memory, self._c
        if not self._is_movable.any():
            return Solution(memory.original, memory.original.logits(self._features)[self._order.argsort()], 1.0)
        unit, (own, own_excess) = (
            _USUAL_SPREAD * (self._spread / _USUAL_SPREAD) ** c.spread_power / c.prior,
            self._own_rows(raw),
        )
        caution = memory.added * (
            c.caution
            + c.crowding * math.log(min(max(int(memory.added.sum()), 1), _CROWD))
            + c.lone_caution * (memory.counts == 1)
        )
        prior = Head(c.names * self._names, -caution - c.named_caution * self._trust * memory.added)
        own_logits = own.logits(self._features)
        fitted, start, excess = self._regression(own_logits / unit + prior.logits(self._features))

        # What the rows that must stay would gain is taken from the others instead.
        fixed = ~self._is_movable
        origin = fixed if fixed.any() else ~memory.added
        shares, offset = (
            _as_one(fitted.logits(self._features) - excess, own_logits, fixed)
            if fixed.any()
            else (origin / origin.sum().clamp_min(1), 0.0)
        )
        weight = fitted.weight - shares @ fitted.weight + prior.weight - prior.weight[origin].mean(0).nan_to_num()
        bias = (
            fitted.bias
            - shares @ fitted.bias
            - offset
            + prior.bias
            + start
            - (prior.bias + start)[origin].mean().nan_to_num()
        )
        bias = bias + c.prior * memory.settings.balance * memory.added - c.names * self._lead_of_names(fixed)
        head = Head(own.weight + unit * weight * ~fixed[:, None], own.bias + unit * bias * ~fixed)
        excess = (excess - excess @ shares[:, None]) * ~fixed

        left_out = head.logits(self._features) - unit * excess - own_excess
        sharpness = self._sharpness(left_out) if self._is_headless else 1.0  # otherwise the original rows set it
        head = Head(head.weight.contiguous() * sharpness, head.bias * sharpness)
        return Solution(head, sharpness * left_out[self._order.argsort()], unit)

    @cached_property
    def _is_movable(self) -> Tensor:
        """For each class, whether its row may differ from the original one."""
        memory, rows = self.memory, torch.arange(len(self.memory.added))
        movable = memory.added | torch.isin(rows, self._labels[memory.corrects])
        is_about_all = bool((self._labels[memory.is_whole] < 0).any() or self._trust)
        return movable | ((memory.revises_old and bool(movable.any())) & (is_about_all | (memory.counts > 0)))

    @cached_property
    def _old_logits(self) -> Tensor:
        """The recentred original logits of the added classes' photos, or else of any photos."""
        photos = self._features[self._placing] if self._placing.any() else self._features
        return self._original.recentred(self._original.mean_row()).logits(photos)

    @cached_property
    def _spread(self) -> float:
        is_measurable = len(self._old_logits) and len(self._original.bias) > 1
        return (is_measurable and float(self._old_logits.std(1).mean())) or _USUAL_SPREAD

    @cached_property
    def _trust(self) -> float:
        return trust_in_names(self.memory)

    @cached_property
    def _names(self) -> Tensor:
        """Each class's name as a row, times the trust in the names."""
        names, weight = self.memory.names, self.memory.original.weight
        return (
            torch.zeros_like(weight)
            if names is None
            else F.pad(self._trust * names, (weight.shape[1] - names.shape[1], 0))
        )

    def _lead_of_names(self, fixed: Tensor) -> float:
        """Rows that must stay cannot gain from their names, so the others lose what the best of those usually gains."""
        scores = self._features[self.memory.is_whole] @ self._names[fixed].T
        return float((scores.amax(1) - scores.mean(1)).mean()) if scores.numel() else 0.0

    def _own_rows(self, raw: Head | None) -> tuple[Head, Tensor]:
        """Return term 1, and how much higher it scores each photo for having learnt from it."""
        memory, mean, task = self.memory, self._original.mean_row(), self.task
        head, excess = memory.original.clone(), self._features.new_zeros(len(self._labels), len(memory.added))
        if self._is_headless:
            return head, excess
        by_chance = self._spread * math.sqrt(2 * math.log(len(self._original.bias)))
        usual = self._old_logits.amax(1).mean() if len(self._old_logits) else by_chance
        head.weight[memory.added], head.bias[memory.added] = mean.weight, mean.bias + usual
        if task is None:
            return head, excess

        raw = raw or train(Auto(), [task]).rows(0)
        placed = Auto().finish(raw, task).recentred(task.base.mean_row())
        old, new = placed.rows(slice(task.n_base)), placed.rows(slice(task.n_base, None))
        # The differences between the added classes count in full, and their common margin in part.
        believed = torch.eye(task.n_novel) - (1 - self._c.belief) / task.n_novel
        head.weight[self.placed, : memory.own_width] += believed @ new.weight
        head.bias[self.placed] += believed @ (new.bias - old.top_logits(task.features[0]).mean())
        excess[self._placing.nonzero(), self.placed] = in_sample_bias(new.weight, task) @ believed
        return head, excess

    def _regression(self, prior: Tensor) -> tuple[Head, Tensor, Tensor]:
        """Return term 3 as rows and head starts, and how much higher it scores each photo for having learnt from it.

        `prior` holds the other two terms for every photo.
        """
        space, c, excess = self._space, self._c, torch.zeros_like(prior)
        counts = space.labels.bincount(minlength=prior.shape[1]).float()
        known, count, prior = F.one_hot(space.labels, len(counts)).double(), len(space.labels), prior[space.photos]
        targets, evidence, start = known, *self._weights(counts)
        if not len(space.points):
            return Head(torch.zeros_like(self.memory.original.weight), torch.zeros_like(start)), start, excess

        if len(space.points) > count:  # unlabelled photos join with the answers that the others give them
            fitted, surplus = space.points[count:] @ space.labelled_ridge.fit(known), torch.zeros_like(start)
            for _ in range(_GUESSES):
                guesses = (prior[count:] + evidence * fitted + start + surplus).softmax(1)
                targets, surplus = (
                    torch.cat([known, guesses - c.levelling * guesses.mean(0)]),
                    c.surplus * self._surplus_of_added(guesses),
                )
                evidence, start = self._weights(counts + guesses.sum(0).float())
                fitted = space.ridge.left_out(targets)[count:]

        weights, shown, lifts = space.ridge.fit(targets), space.labels.unique(), torch.zeros_like(targets)
        # With a wide margin, a corrected class would take the photos of original ones that have none to answer with.
        wanted = torch.where(
            self.memory.added[space.labels],
            c.margin,
            _LEAST_MARGIN + (c.margin - _LEAST_MARGIN) * self._coverage(counts),
        )
        for _ in range(_LIFTS):  # a labelled photo that is not yet clearly right asks for more
            leads = margins(prior[:count] + evidence * space.points[:count] @ weights + start, space.labels)
            lacking = (wanted - leads / evidence).relu()
            if not lacking.any():
                break
            step = F.pad(known * lacking[:, None], (0, 0, 0, len(targets) - count))
            weights, lifts = weights.index_add(1, shown, space.ridge.fit(step[:, shown])), lifts + step

        excess[space.photos] = evidence * (space.points @ weights - space.ridge.left_out(targets + lifts)).float()
        weight = evidence * weights.T * space.scale
        rows = F.pad(weight, (self._features.shape[1] - weight.shape[1], 0))[:, : self._features.shape[1]]
        return Head(rows.float(), (-weight @ space.centre).float()), start, excess

    def _weights(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Return the evidence, and each class's head start, for these numbers of photos."""
        unknown = self._c.half_known / (self._c.half_known + counts)
        evidence = self._c.evidence * (1 + self._c.coverage * self._coverage(counts))
        return evidence, evidence * (self._c.head_start + self._c.named_start * self._trust) * unknown

    def _coverage(self, counts: Tensor) -> Tensor:
        """Return from 0 to 1 how well these numbers of photos show the original classes."""
        return (counts / (self._c.half_known + counts))[~self.memory.added].mean().nan_to_num()

    def _surplus_of_added(self, guesses: Tensor) -> Tensor:
        """Return for the added classes the log-odds of their share of `guesses`, against their share of the classes."""
        added = self.memory.added
        if added.all() or not added.any():
            return torch.zeros(len(added))
        share = (guesses[:, added].sum() + 1) / (len(guesses) + 2)
        return added * (share.logit() - added.float().mean().logit()).float()

    def _sharpness(self, left_out: Tensor) -> float:
        """Return the factor on the logits that best predicts the left-out photos."""
        is_judged = F.pad(self.memory.counts, (0, 1))[self._labels] > 1
        if not is_judged.any():
            return 1.0
        logits, labels = left_out[is_judged], self._labels[is_judged]
        doubt = 1 / (len(labels) + 2)  # Laplace's rule, or photos that were all right would ask for certainty
        logits, factors = logits.detach(), torch.logspace(-1, 1, 21).tolist()
        return min(factors, key=lambda factor: float(F.cross_entropy(factor * logits, labels, label_smoothing=doubt)))

    @cached_property
    def _space(self) -> "_Space":
        memory, blocks = self.memory, [self.memory.own_width, self.memory.second_width]
        if memory.second_width and not self._is_headless:
            return _Space(self._features[:, memory.own_width :], self._labels, memory.is_whole, blocks[1:], self._c)
        # Without original rows nothing else knows the classes, so the regression cannot leave a labelled photo out.
        sees_both = bool(memory.is_whole[self._labels >= 0].all())
        seen = memory.is_whole if sees_both else torch.ones_like(memory.is_whole)
        return _Space(self._features, self._labels, seen, blocks, self._c, mute_last=not sees_both)


class _Space:
    """The regression's points: features of mean length 1, about a centre where a photo of another class would lie."""

    def __init__(
        self, features: Tensor, labels: Tensor, photos: Tensor, blocks: list[int], c: Constants, mute_last: bool = False
    ) -> None:
        self.photos, self.labels = photos, labels[photos & (labels >= 0)]
        points, count = features[photos].double(), len(self.labels)
        classes = self.labels.unique(return_inverse=True)[1] if count else labels.new_zeros(len(points))
        anchors, sizes = points[: len(classes)], classes.bincount()[classes]
        shares = (1 / sizes.double() / max(len(classes.unique()), 1))[:, None]  # every class weighs the same

        energies = [block.sum().clamp_min(1e-20) for block in (shares * anchors.square()).sum(0).split(blocks)]
        scale = torch.cat([energy.rsqrt().expand(width) for energy, width in zip(energies, blocks, strict=True)])
        scale[len(scale) - mute_last * blocks[-1] :] = 0
        scale /= (shares * (anchors * scale).square()).sum().sqrt().clamp_min(1e-10)
        self.centre = (shares * anchors).sum(0) * (c.centring * _shared(anchors * scale, classes) if len(points) else 0)
        self.scale = scale / (shares * ((anchors - self.centre) * scale).square()).sum().sqrt().clamp_min(1e-10)
        self.points = (points - self.centre) * self.scale

        penalties = torch.cat(
            [c.ridge * sizes[:count].double(), c.guessed_ridge * points.new_ones(len(points) - count)]
        )
        self.ridge = Ridge(self.points, penalties)
        self.labelled_ridge = Ridge(self.points[:count], penalties[:count]) if len(points) > count else self.ridge


def _as_one(scores: Tensor, logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return a weight for each class, and an offset, that best give the score of the one of `classes` that wins."""
    best = scores[:, classes].gather(1, logits[:, classes].argmax(1, keepdim=True))[:, 0]
    total = scores[:, classes].sum(1)
    slope = ((best - best.mean()) * total).sum() / (total - total.mean()).square().sum().clamp_min(1e-12)
    slope = slope.nan_to_num().clamp(0, 1)
    return slope * classes, (best - slope * total).mean().nan_to_num()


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
