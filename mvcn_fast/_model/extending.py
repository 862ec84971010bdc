"""More photos of classes that a classifier has: an added class is fitted again, and an original one is corrected."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mvcn_fast._model.addition import Addition
from mvcn_fast._model.features import Features
from mvcn_fast._model.statistics import earlier_photos

_SAME_PHOTO = 3e-3  # of a feature's length. Half precision and a GPU's TF32 each move it by under a third of that


def with_earlier_photos(new: Features, addition: Addition) -> tuple[Features, dict[int, int]]:
    """`new` and what is remembered of the extended classes, and by row how many of the new photos were not among it."""
    views, labels, fresh = [new.views], [new.labels], {}
    for row in addition.extended_rows:
        own = new.views[0, new.labels == row]
        fresh[row] = len(own)
        if (earlier := earlier_photos(addition.statistics, row, own.shape[1])) is None:
            earlier = _about_the_mean(addition.statistics, row, own)
        else:
            earlier = earlier.to(own)
            distances = torch.cdist(earlier, own, compute_mode="donot_use_mm_for_euclid_dist")
            is_same = distances <= _SAME_PHOTO * own.norm(dim=1)
            earlier, fresh[row] = earlier[~is_same.any(1)], int((~is_same.any(0)).sum())
        views.append(earlier.expand(len(new.views), -1, -1))
        labels.append(new.labels.new_full((len(earlier),), row))
    return (Features(torch.cat(views, 1), torch.cat(labels)) if fresh else new), fresh


def _about_the_mean(statistics: Mapping[str, Tensor], row: int, own: Tensor) -> Tensor:
    """Where only the earlier photos' mean is known, as in format 1, the new ones are moved there to stand for them."""
    mean, moved = statistics["means"][statistics["classes"] == row][0].to(own), own.clone()
    moved[:, : len(mean)] += mean - own[:, : len(mean)].mean(0)
    return moved
