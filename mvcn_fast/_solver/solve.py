"""The one solver: a head from the original head and everything that the model was taught.

A class's logit is the sum of three terms, each affine in the features, so the result is one linear layer:

1. the original rows, and MVCN's rows for the added classes (`placement`);
2. the cosine between the photo and the class's name, as far as the names fit (`names`);
3. a ridge regression on the photos (`regression`).

The left-out scores of that sum set the `boundary`, and then photos that are still wrong are corrected.
docs/method.md has the equations.
"""

from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._recipes.task import Head, margins
from mvcn_fast._solver.boundary import boundary_shift
from mvcn_fast._solver.constants import SHIPPED, Constants
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.names import names_fit, unbiased_cosines
from mvcn_fast._solver.placement import Placement
from mvcn_fast._solver.regression import Regression, Term

_CORRECTIONS = 8  # rounds
_LEAD = 0.3  # that a labelled photo is given, as a regression output. With less, corrections among many photos fail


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

    def __init__(self, memory: Memory, constants: Constants = SHIPPED) -> None:
        self.memory, self._order = memory.in_fixed_order()
        self.constants, self.placement = constants, Placement(self.memory)
        self._features, self._names_fit = self.memory.features.float(), names_fit(self.memory)

    def solve(self, placed: Head | None = None) -> Solution:
        """`placed` is what `placement.finish` made of a training loop's head. By default MVCN's own schedule trains."""
        memory, features, c, places = self.memory, self._features, self.constants, self._order.argsort()
        if not self._is_movable.any():
            return Solution(memory.original, memory.original.logits(features)[places], 1.0)

        unit = self.placement.spread
        own, own_excess = self.placement.rows(placed, c.belief if memory.second_width else 1.0)
        names, own_scores = self._names_less_caution(), own.logits(features) / unit
        regressed, head_start, evidence = self._regression.fit(own_scores + names.logits(features))
        change, excess = self._on_movable_rows(names, regressed, head_start, own_scores)

        scores, excess = own_scores + change.logits(features), excess + own_excess / unit
        shift = boundary_shift(memory, scores - excess, c) * memory.added
        correction = self._correction(scores + shift, excess, _LEAD * evidence)
        bias = change.bias + correction.head.bias + shift + memory.settings.balance * memory.added
        head = Head(own.weight + unit * (change.weight + correction.head.weight), own.bias + unit * bias)

        left_out = head.logits(features) - unit * (excess + correction.excess)
        factor = self._calibration(left_out) if memory.added.all() else 1.0  # otherwise the original rows set it
        return Solution(Head(factor * head.weight, factor * head.bias), factor * left_out[places], factor * unit)

    def _names_less_caution(self) -> Head:
        """Return term 2. Its bias also holds the added classes back, since forgetting is the worse mistake."""
        memory, c = self.memory, self.constants
        weight, bias = (c.names * self._names_fit * part for part in unbiased_cosines(memory, c.half_known))
        if memory.second_width:  # the measured boundary takes over as photos come
            caution = c.second_caution / memory.counts.clamp_min(1).sqrt()
        else:  # every further class takes photos from the original ones
            caution = c.own_caution * memory.added.sum() / (memory.added.sum() + 1)
        return Head(weight, bias - caution * self._has_rivals)

    def _on_movable_rows(self, names: Head, regressed: Term, head_start: Tensor, own_scores: Tensor) -> Term:
        """Return the sum of terms 2 and 3, as zero for the frozen rows. What those would gain, the others lose."""
        memory, moves = self.memory, self._is_movable
        origin = ~memory.added if moves.all() else ~moves
        shares = mean = origin / origin.sum().clamp_min(1)
        offset = mean @ head_start
        if not moves.all() and memory.is_whole.any():
            outputs = regressed.head.logits(self._features) - regressed.excess
            shares, constant = _pool_frozen_classes(outputs, own_scores, origin)
            named = names.rows(origin).logits(self._features[memory.is_whole])
            offset = offset + constant + (named.amax(1) - named.mean(1)).mean()  # the lead of the best of their names
        weight, bias = (a - shares @ a + b - mean @ b for a, b in zip(regressed.head, names, strict=True))
        excess = regressed.excess - regressed.excess @ shares[:, None]
        return Term(Head(weight * moves[:, None], (bias + head_start - offset) * moves), excess * moves)

    def _correction(self, scores: Tensor, excess: Tensor, lead: Tensor) -> Term:
        """Return a regression to what each labelled photo lacks of `lead`, so that corrections take."""
        memory, moves, lifts = self.memory, self._is_movable, torch.zeros_like(scores)
        photos = (self._regression.photos & (memory.labels >= 0)).nonzero()[:, 0]
        labels, scores, features = memory.labels[photos], scores[photos], self._features[photos]
        needed = (lead - self._by_class(margins(scores - excess[photos], labels), labels)).relu()
        # The frozen classes count as one, in a last column. Their photos can only lower the other classes.
        frozen = F.pad(scores[:, ~moves], (0, 1), value=-torch.inf).amax(1, keepdim=True)
        columns = torch.where(moves, moves.cumsum(0) - 1, moves.sum())[labels]
        is_own = F.one_hot(columns, int(moves.sum()) + 1).float()
        directions, term = is_own[:, :-1] - is_own[:, -1:], self._regression.towards(lifts)
        for _ in range(_CORRECTIONS):
            corrected = scores[:, moves] + term.head.rows(moves).logits(features)
            if not (lacking := (lead - margins(torch.cat([corrected, frozen], 1), columns)).relu()).any():
                break
            lifts = lifts.index_put((photos[:, None], moves.nonzero()[:, 0]), lacking[:, None] * directions, True)
            term = self._without_new_room(self._regression.towards(lifts), photos, needed)
        return term

    def _without_new_room(self, term: Term, photos: Tensor, needed: Tensor) -> Term:
        """Take back what an added class's left-out photos gain from `term`, beyond what their mean `needed` to lead."""
        labels, (weight, bias) = self.memory.labels[photos], term.head
        excess = term.excess[photos, labels].relu()  # or more would be taken than was given, and the rounds diverge
        gains = (self._features[photos] * weight[labels]).sum(1) + bias[labels] - excess
        surplus = (self._by_class(gains, labels) - needed).relu()
        return Term(Head(weight, bias - surplus * self._has_rivals), term.excess)

    def _by_class(self, values: Tensor, labels: Tensor) -> Tensor:
        """Return their mean for each class, or 0."""
        count = len(self.memory.added)
        return values.new_zeros(count).index_add(0, labels, values) / labels.bincount(minlength=count).clamp_min(1)

    @property
    def _has_rivals(self) -> Tensor:
        """For each class, whether it was added beside original ones, whose photos it could take."""
        return self.memory.added & ~self.memory.added.all()

    @cached_property
    def _regression(self) -> Regression:
        return Regression(self.memory, self.constants)

    @cached_property
    def _is_movable(self) -> Tensor:
        """For each class, whether its row may differ from the original one. The others are frozen."""
        memory, rows = self.memory, torch.arange(len(self.memory.added))
        movable = memory.added | torch.isin(rows, memory.labels[memory.corrects])
        is_about_all = bool((memory.labels[memory.is_whole] < 0).any() or self._names_fit)
        return movable | ((memory.revises_old and bool(movable.any())) & (is_about_all | (memory.counts > 0)))

    def _calibration(self, left_out: Tensor) -> float:
        """Return the factor on the logits that best predicts the left-out photos."""
        is_judged = F.pad(self.memory.counts, (0, 1))[self.memory.labels] > 1
        if not is_judged.any():
            return self.constants.sharpness
        logits, labels = left_out[is_judged].detach(), self.memory.labels[is_judged]
        doubt = 1 / (len(labels) + 2)  # Laplace's rule, or photos that were all right would ask for certainty
        factors = torch.logspace(-1, 1.5, 26).tolist()
        return min(factors, key=lambda factor: float(F.cross_entropy(factor * logits, labels, label_smoothing=doubt)))


def _pool_frozen_classes(outputs: Tensor, logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return a weight for each class, and an offset, that best give the output of the one of `classes` that wins."""
    best = outputs[:, classes].gather(1, logits[:, classes].argmax(1, keepdim=True))[:, 0]
    total = outputs[:, classes].sum(1)
    centred = total - total.mean()
    slope = ((best - best.mean()) @ centred / centred.square().sum().clamp_min(1e-12)).clamp(0, 1)
    return slope * classes, (best - slope * total).mean()
