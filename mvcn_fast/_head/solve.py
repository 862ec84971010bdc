"""The one solver: a head from the original head and everything that the model was taught.

A class's logit is the sum of three terms, each affine in the features, so the result is one linear layer:

1. the original rows, and MVCN's rows for the added classes;
2. the cosine between the photo and the class's name, as far as the names prove useful;
3. a ridge regression on the photos, with a head start for classes that have few.

docs/method.md has the equations.
"""

import math
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.batched import train
from mvcn_fast._head.constants import HEADLESS, OWN, SECOND, Constants
from mvcn_fast._head.memory import Memory
from mvcn_fast._head.mvcn import Auto, in_sample_bias
from mvcn_fast._head.names import trust_in_names
from mvcn_fast._head.regression import Fitted, Regression
from mvcn_fast._head.task import Head, Task, ranks_in_class

_CROWD = 5  # added classes. The caution grows no further, or hundreds of them would never win
_PLACING_PHOTOS = 20  # of a class, for MVCN. It gains nothing from more, and the regression sees them all
_USUAL_SPREAD = 2.0  # of a trained head's logits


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
        self._trust = trust_in_names(memory)
        c = constants or (HEADLESS if self._is_headless else SECOND if memory.second_width else OWN)
        self._c = c._replace(head_start=c.head_start + c.named_start * self._trust)
        self._features, self._labels = self.memory.features.float(), self.memory.labels
        self._original = memory.original.rows(~memory.added)
        self.placed = (memory.added & (memory.counts > 0) & (not self._is_headless)).nonzero()[:, 0]
        """The classes that MVCN places, in the order of `task`."""
        counts = F.pad(memory.counts, (0, 1), value=1)[self._labels]
        is_sampled = ranks_in_class(self._labels) * _PLACING_PHOTOS % counts < _PLACING_PHOTOS  # evenly through a class
        self._placing = torch.isin(self._labels, self.placed) & is_sampled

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
        features, original, places = self._features, self.memory.original, self._order.argsort()
        if not self._is_movable.any():
            return Solution(original, original.logits(features)[places], 1.0)

        unit = _USUAL_SPREAD * (self._spread / _USUAL_SPREAD) ** self._c.spread_power / self._c.prior
        (own, own_excess), names = self._own_rows(raw), self._names_less_caution()
        fitted = self._regression.fit(own.logits(features) / unit + names.logits(features))
        change, excess = self._change(fitted, names, own)
        head = Head(own.weight + unit * change.weight, own.bias + unit * change.bias)

        left_out = head.logits(features) - unit * excess - own_excess
        sharpness = self._sharpness(left_out) if self._is_headless else 1.0  # otherwise the original rows set it
        return Solution(Head(sharpness * head.weight, sharpness * head.bias), sharpness * left_out[places], unit)

    def _names_less_caution(self) -> Head:
        """Return term 2, with what an added class scores less as its bias."""
        memory, c, weight = self.memory, self._c, torch.zeros_like(self.memory.original.weight)
        if memory.names is not None:
            weight[:, -memory.names.shape[1] :] = c.names * self._trust * memory.names
        crowd = math.log(min(max(int(memory.added.sum()), 1), _CROWD))
        caution = c.caution + c.crowding * crowd + c.lone_caution * (memory.counts == 1) + c.named_caution * self._trust
        return Head(weight, -caution * memory.added)

    def _change(self, fitted: Fitted, names: Head, own: Head) -> tuple[Head, Tensor]:
        """Return the sum of terms 2 and 3 and its excess, as zero for the rows that must stay.

        What those rows would have gained is taken from the others instead.
        """
        memory, moves = self.memory, self._is_movable
        origin = ~memory.added if moves.all() else ~moves
        shares = mean = origin / origin.sum().clamp_min(1)
        names, shift = Head(names.weight, names.bias + fitted.start), torch.zeros(())
        if not moves.all():
            shares, shift = _as_one(
                fitted.head.logits(self._features) - fitted.excess, own.logits(self._features), origin
            )
            cosines = self._features[memory.is_whole] @ names.weight[origin].T
            shift = (
                shift + (cosines.amax(1) - cosines.mean(1)).mean().nan_to_num()
            )  # the lead of the best of their names
        weight, bias = (a - shares @ a + b - mean @ b for a, b in zip(fitted.head, names, strict=True))
        bias = bias - shift + self._c.prior * memory.settings.balance * memory.added
        is_own = self._labels[:, None] == torch.arange(len(moves))
        excess = fitted.excess - fitted.excess @ shares[:, None] + is_own * (fitted.start - fitted.start_without_one)
        return Head(weight * moves[:, None], bias * moves), excess * moves

    @cached_property
    def _regression(self) -> Regression:
        return Regression(self.memory, self._c)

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

    def _sharpness(self, left_out: Tensor) -> float:
        """Return the factor on the logits that best predicts the left-out photos."""
        is_judged = F.pad(self.memory.counts, (0, 1))[self._labels] > 1
        if not is_judged.any():
            return 1.0
        logits, labels = left_out[is_judged], self._labels[is_judged]
        doubt = 1 / (len(labels) + 2)  # Laplace's rule, or photos that were all right would ask for certainty
        logits, factors = logits.detach(), torch.logspace(-1, 1, 21).tolist()
        return min(factors, key=lambda factor: float(F.cross_entropy(factor * logits, labels, label_smoothing=doubt)))


def _as_one(scores: Tensor, logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return a weight for each class, and an offset, that best give the score of the one of `classes` that wins."""
    best = scores[:, classes].gather(1, logits[:, classes].argmax(1, keepdim=True))[:, 0]
    total = scores[:, classes].sum(1)
    slope = ((best - best.mean()) * total).sum() / (total - total.mean()).square().sum().clamp_min(1e-12)
    slope = slope.nan_to_num().clamp(0, 1)
    return slope * classes, (best - slope * total).mean().nan_to_num()
