"""From signs to a likely share and its range, by linear models that benchmarks/fit_estimates.py has fitted."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch

from mvcn_fast._head.discriminant import is_lone
from mvcn_fast._head.task import Head, Task

_LARGE_HEAD = 200  # old classes
_LEAST_REACH = 0.03

Line = tuple[float, Mapping[str, tuple[float, float, float]]]
"""An intercept, and for each sign its weight and the limits within which it is trusted."""
Models = Mapping[str, tuple[Line, Line]]
"""For each kind of addition, a line for the forecast's centre and one for its reach."""


class Forecast(NamedTuple):
    """As angles (see `signs.angle`). The truth lies within `reach` of `centre` over 8 times in 10."""

    centre: float
    reach: float

    def percents(self) -> tuple[float, float, float]:
        """Low, likely and high."""
        angles = (self.centre - self.reach, self.centre, max(self.centre, 0) + self.reach)
        low, likely, high = (100 * math.sin(min(max(angle, 0), math.pi / 2)) ** 2 for angle in angles)
        return low, likely, high


def kinds(head: Head, task: Task) -> dict[str, float]:
    """The kinds of addition that this is, with their shares: its classes may have one image or more."""
    if not torch.equal(head.weight[: task.n_base], task.base.weight):
        kind = "old rows trained"
    elif task.n_base >= _LARGE_HEAD:
        kind = "large head"
    else:
        kind = "small head, one class" if task.n_novel == 1 else "small head"
    lone = int(is_lone(task).sum()) / task.n_novel
    return {name: share for name, share in {kind: 1 - lone, f"{kind}, one image": lone}.items() if share}


def forecast(models: Models, kinds: Mapping[str, float], signs: Mapping[str, float]) -> Forecast:
    centre, reach = (sum(share * value(models[kind][at], signs) for kind, share in kinds.items()) for at in (0, 1))
    return Forecast(centre, max(reach, _LEAST_REACH))


def value(line: Line, signs: Mapping[str, float]) -> float:
    intercept, terms = line
    return intercept + sum(weight * min(max(signs[name], low), high) for name, (weight, low, high) in terms.items())
