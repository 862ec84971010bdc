"""Confidence intervals."""

import math

Z_95 = 1.959963984540054


def wilson_interval(share: float, count: float, z: float = Z_95) -> tuple[float, float]:
    """Wilson's interval for a `share` (0 to 1) of `count` trials, at `z` standard errors.

    It holds for few trials and near 0 or 1. `count` may be an effective number, and so need not be whole.
    """
    middle, scale = share + z**2 / 2 / count, 1 + z**2 / count
    reach = z * math.sqrt((share * (1 - share) + z**2 / 4 / count) / count)
    # At 0 and 1, rounding could leave the share outside its own interval.
    return (middle - reach) / scale if share > 0 else 0.0, (middle + reach) / scale if share < 1 else 1.0
