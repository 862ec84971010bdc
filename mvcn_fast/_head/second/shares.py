"""Shares of photos, estimated from few of them."""

import math

from torch import Tensor

_SHARPNESS = 2.0  # over logit units


def soft_wins(margins: Tensor) -> Tensor:
    """From 0 to 1 for each margin. A near miss counts in part, which steadies a share of few photos."""
    return (_SHARPNESS * margins).sigmoid()


def likely_range(share: float, reach: float) -> tuple[float, float]:
    """`reach` to either side on the arcsine scale, where a share of n photos has a standard error of 1 / (2√n)."""
    angle = math.asin(math.sqrt(min(max(share, 0), 1)))
    return math.sin(max(angle - reach, 0)) ** 2, math.sin(min(angle + reach, math.pi / 2)) ** 2
