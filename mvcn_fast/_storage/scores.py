"""Check that a written folder gives the live classifier's scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from mvcn_fast._backbones.adapters import CannotWrite, Opened
from mvcn_fast._backbones.describing import opener_for
from mvcn_fast._backbones.layers import as_input, evaluating
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.preprocessing import probe_image

_LOGIT_TOLERANCE = 1e-2  # of the largest, on the same input. A GPU's TF32 arithmetic needs a tenth of it
_PROBABILITY_TOLERANCE = 0.02  # on the same photo, where a transform could be described only to a grey level


def check_scores(classifier: LabelledNetwork, written: Opened, photos: Sequence[Any]) -> None:
    """Catches a network that was changed by hand after it was built, and transforms that were described wrongly."""
    assert written.preprocessing is not None
    live = classifier.network
    network = written.network.to(next(live.parameters()))
    for photo in [_sharp_photo(classifier.photo_size), *map(opener_for(written.preprocessing), photos)]:
        ours, theirs = (as_input(each(photo)[None], live) for each in (classifier.preprocessing, written.preprocessing))
        with evaluating(live), evaluating(network):
            wanted, same_input = live(ours).float(), network(ours).float()
            same_photo = same_input if torch.equal(ours, theirs) else network(theirs).float()
        if not (same_input - wanted).abs().max() <= _LOGIT_TOLERANCE * wanted.abs().max().clamp_min(1):
            raise CannotWrite("the network that its library builds gives other scores")
        if not (same_photo.softmax(1) - wanted.softmax(1)).abs().max() <= _PROBABILITY_TOLERANCE:
            raise CannotWrite("its transforms give other scores once they are written down")


def _sharp_photo(size: tuple[int, int] | None) -> Image.Image:
    """Patches of colour. As in a real photo, and unlike in `probe_image`, their edges show another way of resizing."""
    smooth = probe_image(size)
    return Image.fromarray(np.asarray(smooth) // 64 * 85)
