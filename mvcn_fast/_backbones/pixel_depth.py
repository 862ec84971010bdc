"""How many of their 16 bits a model's photos use. Its preprocessing holds that, and whatever opens a photo asks it."""

from copy import copy
from dataclasses import replace
from typing import Any

from mvcn_fast._backbones.preprocessing import first_of
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.pixels import checked_bits


def bits_of(preprocessing: Any) -> int | None:
    return getattr(first_of(preprocessing), "pixel_bits", None)


def with_bits(preprocessing: Any, bits: int | None) -> Any:
    """Return a copy for photos of this depth. None changes nothing."""
    if checked_bits(bits) in (None, bits_of(preprocessing)):
        return preprocessing
    if both := getattr(preprocessing, "both", None):
        return replace(both, first=with_bits(both.first, bits))
    if getattr(preprocessing, "reads_files", False):
        raise MVCNError("this Learner opens files in its own way: leave out `pixel_bits` (--pixel-bits)")
    vars(result := copy(preprocessing))["pixel_bits"] = bits
    return result
