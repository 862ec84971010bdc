"""How far to trust the classes' names, where the last backbone is a model of images and text."""

import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.memory import Memory
from mvcn_fast._head.task import class_means

_RANK = 0.7  # from which the labelled photos' names count in full
_AGREEMENT = 0.35  # the correlation with the original logits from which the original classes' names count in full
_FEW = 5  # original classes


def trust_in_names(memory: Memory) -> float:
    """Return 1 for names that fit the photos and the original head, down to 0 for names no better than chance."""
    if memory.names is None:
        return 0.0
    photos = memory.only_photos(memory.is_whole)
    cosines = photos.features[:, -memory.names.shape[1] :].float() @ memory.names.T
    is_labelled, is_original = photos.labels >= 0, ~memory.added
    can_rank = is_labelled.any() and len(memory.added) > 1
    rank = _rank_of_own_name(cosines[is_labelled], photos.labels[is_labelled]) if can_rank else 1.0
    trust = min(rank / _RANK, 1) ** 2
    if not len(cosines) or (count := int(is_original.sum())) < 2:
        return trust
    if memory.names[is_original].std(0).max() < 1e-4:  # they are only numbered
        return 0.0
    scores = [cosines[:, is_original], memory.original.rows(is_original).logits(photos.features.float())]
    if len(photos.labels.unique()) > 1:  # what a class scores on any photo says nothing about its name
        scores = [each - each.mean(0) for each in scores]
    agreement = min(max(_correlation(*scores) / _AGREEMENT, 0), 1)
    # Few classes give a noisy correlation. Their names are then taken to be as good as the labelled ones'.
    return trust * (count * agreement + _FEW) / (count + _FEW)


def _rank_of_own_name(cosines: Tensor, labels: Tensor) -> float:
    """Return 1 where each photo is nearest to its own class's name, and 0 where that name ranks as by chance."""
    beaten = (cosines < cosines.gather(1, labels[:, None])).sum(1, keepdim=True) / (cosines.shape[1] - 1)
    return max(2 * float(class_means(beaten, labels.unique(return_inverse=True)[1]).mean()) - 1, 0)


def _correlation(first: Tensor, second: Tensor) -> float:
    """Return the mean correlation over the classes, between two scores of each photo."""
    first, second = (scores - scores.mean(1, keepdim=True) for scores in (first, second))
    return float(F.cosine_similarity(first, second, eps=1e-4).mean())
