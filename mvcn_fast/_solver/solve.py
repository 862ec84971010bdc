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

from mvcn_fast._common.devices import memory_limit
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._recipes.task import Head, margins
from mvcn_fast._solver.boundary import boundary_shift
from mvcn_fast._solver.constants import SHIPPED, Constants
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.names import names_fit, unbiased_cosines
from mvcn_fast._solver.placement import Placement
from mvcn_fast._solver.regression import Regression, Term

_CORRECTIONS, _PHOTOS = 8, 2048  # rounds, and photos at once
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


def check_fits(photos: int, width: int, classes: int, active: int) -> None:
    """Refuse a solve that would run out of memory. The bytes are those that benchmarks/capacity.py finds."""
    needed = 1e9 + photos * (6000 + 18 * width + 8 * classes + 13 * active) + 32 * min(photos, width) ** 2
    if needed > (limit := memory_limit()):
        raise MVCNError(
            f"{photos:,} photos on a head of {classes:,} classes take about {needed / 1e9:.1f} GB of memory, and this "
            f"machine has {limit / 1e9:.1f} GB: give fewer photos, or first remove classes that you do not need"
        )


class Solver:
    """Holds the work that does not depend on MVCN's raw rows, since a fastai fit brings new ones after each epoch."""

    def __init__(self, memory: Memory, constants: Constants = SHIPPED) -> None:
        self.memory, self._order = memory.in_fixed_order()
        self.constants, self.placement = constants, Placement(self.memory)
        self._features, self._names_fit = self.memory.features.float(), names_fit(self.memory)

    def solve(self, placed: Head | None = None) -> Solution:
        """`placed` is what `placement.finish` made of a training loop's head. By default MVCN's own schedule trains."""
        memory, features, c, places = self.memory, self._features, self.constants, self._order.argsort()
        active = self._active
        if not self._is_movable.any():
            return Solution(memory.original, memory.original.logits(features)[places], 1.0)

        unit = self.placement.spread
        own, own_excess = self.placement.rows(placed, c.belief if memory.second_width else 1.0)
        names, scores = self._names_less_caution(), self._on_active_rows(own).div_(unit)
        unlabelled = features[int(memory.counts.sum()) :]
        fitted = self._regression.fit(own.logits(unlabelled).div_(unit).add_(names.logits(unlabelled)))
        change, excess = self._on_movable_rows(names, fitted.term, fitted.head_start, scores)

        scores[:, :-1] += change.rows(active).logits(features)
        excess[:, torch.searchsorted(active, self.placement.classes)] += own_excess / unit
        shift = boundary_shift(memory, self._lead_of_added(scores, excess), c) * memory.added
        scores[:, :-1] += shift[active]
        correction = self._correction(scores, excess, _LEAD * fitted.evidence)
        bias = change.bias + correction.head.bias + shift + memory.settings.balance * memory.added
        head = Head(own.weight + unit * (change.weight + correction.head.weight), own.bias + unit * bias)

        left_out = head.logits(features).index_add_(1, active, excess.add_(correction.excess), alpha=-unit)
        factor = self._calibration(left_out) if memory.added.all() else 1.0  # otherwise the original rows set it
        return Solution(Head(factor * head.weight, factor * head.bias), left_out.mul_(factor)[places], factor * unit)

    def _on_active_rows(self, head: Head) -> Tensor:
        """Return the photos' logits. A last column holds the best of the other rows, which on a large head are most."""
        others = ~torch.isin(torch.arange(len(head.bias)), self._active)
        best = (
            head.rows(others).top_logits(self._features)
            if others.any()
            else torch.full((len(self._features),), -torch.inf)
        )
        return torch.cat([head.rows(self._active).logits(self._features), best[:, None]], 1)

    def _lead_of_added(self, scores: Tensor, excess: Tensor) -> Tensor:
        left_out, is_added = F.pad(excess, (0, 1)).neg_().add_(scores), F.pad(self.memory.added[self._active], (0, 1))
        return left_out.where(is_added, -torch.inf).amax(1) - left_out.where(~is_added, -torch.inf).amax(1)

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
        memory, moves, active = self.memory, self._is_movable, self._active
        origin = ~memory.added if moves.all() else ~moves
        shares = mean = origin / origin.sum().clamp_min(1)
        offset = mean @ head_start
        if not moves.all() and memory.is_whole.any():
            outputs = F.pad(regressed.head.rows(active).logits(self._features).sub_(regressed.excess), (0, 1))
            slope, constant = _pool_frozen_classes(outputs, own_scores, F.pad(origin[active], (0, 1), value=True))
            # The lead of the best of their names.
            leads = (
                names.rows(origin).top_logits(self._features)
                - self._features @ (mean @ names.weight)
                - mean @ names.bias
            )
            shares, offset = slope * origin, offset + constant + leads[memory.is_whole].mean()
        weight, bias = (a - shares @ a + b - mean @ b for a, b in zip(regressed.head, names, strict=True))
        excess = regressed.excess.sub_(regressed.excess @ shares[active, None]).mul_(moves[active])
        return Term(Head(weight * moves[:, None], (bias + head_start - offset) * moves), excess)

    def _correction(self, scores: Tensor, excess: Tensor, lead: Tensor) -> Term:
        """Return a regression to what each labelled photo lacks of `lead`, so that corrections take."""
        memory, lifts, moves = self.memory, torch.zeros_like(excess), self._is_movable[self._active]
        photos = (self._regression.photos & (memory.labels >= 0)).nonzero()[:, 0]
        labels = memory.labels[photos]
        columns = torch.searchsorted(self._active, labels)
        left_out = (F.pad(excess[part], (0, 1)).neg_().add_(scores[part]) for part in photos.split(_PHOTOS))
        needed = (lead - self._by_class(torch.cat([*map(margins, left_out, columns.split(_PHOTOS))]), labels)).relu()
        # The frozen classes count as one, in a last column. Their photos can only lower the other classes.
        movable, is_own = moves.nonzero()[:, 0], moves[columns]
        frozen = scores.where(F.pad(~moves, (0, 1), value=True), -torch.inf).amax(1, keepdim=True)
        merged, term = torch.where(moves, moves.cumsum(0) - 1, moves.sum())[columns], self._regression.towards(lifts)
        for _ in range(_CORRECTIONS):
            rows = term.head.rows(self._is_movable)
            corrected = (
                torch.cat([scores[part][:, movable] + rows.logits(self._features[part]), frozen[part]], 1)
                for part in photos.split(_PHOTOS)
            )
            if not (lacking := (lead - torch.cat([*map(margins, corrected, merged.split(_PHOTOS))])).relu()).any():
                break
            lifts[photos[is_own], columns[is_own]] += lacking[is_own]
            lifts[photos[~is_own, None], movable] -= lacking[~is_own, None]
            term = self._without_new_room(self._regression.towards(lifts), photos, columns, needed)
        return term

    def _without_new_room(self, term: Term, photos: Tensor, columns: Tensor, needed: Tensor) -> Term:
        """Take back what an added class's left-out photos gain from `term`, beyond what their mean `needed` to lead."""
        labels, (weight, bias) = self.memory.labels[photos], term.head
        excess = term.excess[photos, columns].relu()  # or more would be taken than was given, and the rounds diverge
        products = ((self._features[part] * weight[self.memory.labels[part]]).sum(1) for part in photos.split(_PHOTOS))
        surplus = (self._by_class(torch.cat([*products]) + bias[labels] - excess, labels) - needed).relu()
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
        return Regression(self.memory, self.constants, self._active)

    @cached_property
    def _active(self) -> Tensor:
        """The rows that can move, or that a photo may be of. Scores are kept for these alone, to bound the memory."""
        return (self._is_movable | (self.memory.counts > 0) | (self.memory.labels < 0).any()).nonzero()[:, 0]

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
    """Return the slope and the offset by which the sum best gives the output of the one of `classes` that wins."""
    best = outputs.gather(1, logits.where(classes, -torch.inf).argmax(1, keepdim=True))[:, 0]
    total = outputs @ classes.float()
    centred = total - total.mean()
    slope = ((best - best.mean()) @ centred / centred.square().sum().clamp_min(1e-12)).clamp(0, 1)
    return slope, (best - slope * total).mean()
