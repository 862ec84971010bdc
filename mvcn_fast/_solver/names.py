"""The solver's second term: the classes' names, where the last backbone is a model of images and text."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._recipes.task import Head, class_shares
from mvcn_fast._solver.memory import Memory


def names_fit(memory: Memory) -> float:
    """Return 1 where each labelled photo is far nearer to its own name than to others, down to 0 for chance."""
    if memory.names is None:
        return 0.0
    is_labelled = memory.is_whole & (memory.labels >= 0)
    if not is_labelled.any() or len(memory.names) < 3:  # no deviation to measure against
        return 1.0
    labels, cosines = memory.labels[is_labelled], _embeddings(memory, is_labelled) @ memory.names.T
    is_own, shares = F.one_hot(labels, len(memory.names)).bool(), class_shares(labels)
    variances, means = torch.var_mean(cosines[~is_own].view(len(labels), -1), 1)
    lead = shares @ (cosines[is_own] - means) / (shares @ variances).sqrt().clamp_min(1e-6)
    standard_error = len(labels.unique()) ** -0.5  # of the lead that names dealt out at random would have
    return float((lead - standard_error).relu().tanh())


def unbiased_cosines(memory: Memory, half_known: float) -> Head:
    """Return rows that give each name's cosine to a photo, less that name's mean cosine on the memory's photos.

    Some names score high on every photo of a kind, and would overrule the model among its own classes.
    """
    weight, labels = torch.zeros_like(memory.original.weight), memory.labels[memory.is_whole]
    if memory.names is None:
        return Head(weight, torch.zeros(len(weight)))
    weight[:, -memory.names.shape[1] :] = memory.names
    counts, is_labelled = torch.ones(len(labels)), labels >= 0
    counts[is_labelled] = is_labelled.sum() * class_shares(labels[is_labelled])
    usual = counts @ _embeddings(memory, memory.is_whole) / (len(labels) + half_known)  # few photos show little
    return Head(weight, -memory.names @ usual)


def _embeddings(memory: Memory, photos: Tensor) -> Tensor:
    assert memory.names is not None
    return memory.features[photos, -memory.names.shape[1] :].float()
