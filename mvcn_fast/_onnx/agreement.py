"""What photos must show before a model is written in 8 bits."""

import random
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from scipy.special import betaincinv

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.digests import digests_of

FEWEST_INT8_PHOTOS = 60  # half calibrate, and fewer than 29 others cannot show `_LEAST_AGREEMENT` even if all agree
_LEAST_AGREEMENT = 0.9  # a sound 8-bit model flips some photos that the full one is unsure of
_MOST_CALIBRATED, _MOST_COMPARED = 100, 500


def split_photos(photos: Sequence[Any], taught: Collection[int]) -> tuple[list[Any], list[Any]]:
    """Those to calibrate on, and those to compare on. A copy shows nothing new, and a taught photo agrees too often."""
    distinct = [
        photo for digest, photo in dict(zip(digests_of(photos), photos, strict=True)).items() if digest not in taught
    ]
    if len(distinct) < FEWEST_INT8_PHOTOS:
        uncounted = ", without copies and those that it was taught" * (len(distinct) < len(photos))
        raise MVCNError(
            f"int8 needs at least {FEWEST_INT8_PHOTOS} photos like those that the model will see, to show that it "
            f"keeps its answers, and these are {len(distinct)}{uncounted}"
        )
    random.Random(0).shuffle(distinct)  # they come sorted by class
    cut = min(len(distinct) // 2, _MOST_CALIBRATED)
    return distinct[:cut], distinct[cut : cut + _MOST_COMPARED]


def shown_agreement(full: Sequence[int], small: Sequence[int]) -> float:
    """The percentage of photos that get one class from both models. Raise unless it is high enough, 19 times in 20."""
    same, count = sum(one == other for one, other in zip(full, small, strict=True)), len(full)
    if not _shows_enough(same, count):
        may_be_chance = same > _LEAST_AGREEMENT * count and count < _MOST_COMPARED
        raise MVCNError(
            f"in 8 bits this model keeps its answer for only {same} of {count} photos, which does not show that it "
            f"would for {_LEAST_AGREEMENT:.0%} of others, so nothing was written: "
            f"{'give more photos, or ' * may_be_chance}export it without int8"
        )
    if max(Counter(full).values()) >= _LEAST_AGREEMENT * count:  # a file that always says that class would pass
        raise MVCNError(
            "nearly all of these photos get one class, so they cannot show that 8 bits keep the others, and nothing "
            "was written: give photos of all the classes that matter"
        )
    return 100 * same / count


def _shows_enough(same: int, count: int) -> bool:
    """By Clopper and Pearson's one-sided bound."""
    return same > 0 and bool(betaincinv(same, count - same + 1, 0.05) >= _LEAST_AGREEMENT)
