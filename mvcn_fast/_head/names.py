"""Rows from the classes' names, where the last backbone is a model of images and text."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.memory import Memory
from mvcn_fast._head.task import Head, class_means

WEIGHT = 90.0  # the score for a cosine of 1, in the solver's unit
AGREEMENT = 0.3  # the correlation with the original logits from which the original classes' names count in full
LEAD = 0.01  # a cosine that the added classes gain, since the original ones have their rows as well


def name_rows(memory: Memory) -> Head:
    """Return each class's name as a row, scaled by `trust_in_names`. The rows are zero where there are no names."""
    count, width = memory.original.weight.shape
    if memory.names is None or not memory.settings.use_names:
        return Head(torch.zeros(count, width), torch.zeros(count))
    weight = WEIGHT * trust_in_names(memory)
    return Head(F.pad(weight * memory.names, (width - memory.names.shape[1], 0)), weight * LEAD * memory.added)


def trust_in_names(memory: Memory) -> float:
    """Return 1 for names that fit the photos and the original head, down to 0 for names no better than chance."""
    assert memory.names is not None
    photos = memory.only_photos(memory.is_whole)
    cosines = photos.features[:, -memory.names.shape[1] :].float() @ memory.names.T
    is_labelled, is_original = photos.labels >= 0, ~memory.added
    trust = 1.0
    if is_labelled.any() and len(memory.added) > 1:
        trust *= _rank_of_own_name(cosines[is_labelled], photos.labels[is_labelled])
    if len(cosines) and is_original.sum() > 1:
        logits = memory.original.rows(is_original).logits(photos.features.float())
        trust *= min(max(_correlation(cosines[:, is_original], logits) / AGREEMENT, 0), 1)
    return trust


def _rank_of_own_name(cosines: Tensor, labels: Tensor) -> float:
    """Return 1 where each photo is nearest to its own class's name, and 0 where that name ranks as by chance."""
    beaten = (cosines < cosines.gather(1, labels[:, None])).sum(1, keepdim=True) / (cosines.shape[1] - 1)
    return max(2 * float(class_means(beaten, labels.unique(return_inverse=True)[1]).mean()) - 1, 0)


def _correlation(first: Tensor, second: Tensor) -> float:
    """Return the mean correlation over the classes, between two scores of each photo."""
    first, second = (scores - scores.mean(1, keepdim=True) for scores in (first, second))
    return float(F.cosine_similarity(first, second, eps=1e-4).mean())
