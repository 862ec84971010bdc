"""Unsorted photos as a classifier sees them: its answers, which to label first, and which look like no class."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._web.page.grouping import groups_of
from mvcn_fast.classifier import Classifier

SUSPECTED = 0.3  # of the photos. The flag alone misses most classes of the model's own kind


@dataclass(frozen=True, eq=False)
class UnlabelledPhotos:
    """In the order of labelling."""

    photos: Sequence[str]
    features: Tensor
    labels: Sequence[str]
    """Empty ones, from a model without classes."""
    probabilities: Sequence[float]
    familiarities: Tensor | None
    """None where the model cannot tell."""
    second_width: int = 0

    @classmethod
    def of(cls, classifier: Classifier, photos: Sequence[str], outputs: Tensor) -> "UnlabelledPhotos":
        features = classifier.parted(outputs)[1]
        if not classifier.classes.names:
            return cls(photos, features, [""] * len(photos), [0.0] * len(photos), None)
        logits, familiarity = classifier.scores(outputs)
        order = labelling_order(logits)
        probabilities, rows = logits.softmax(1)[order].max(1)
        return cls(
            [photos[at] for at in order.tolist()],
            features[order],
            [classifier.classes.names[row] for row in rows.tolist()],
            probabilities.tolist(),
            None if familiarity is None else familiarity[order],
            classifier.second_width,
        )

    def unknown(self, rate: float) -> list[str]:
        if self.familiarities is None:
            return []
        return [self.photos[at] for at in (self.familiarities < rate).nonzero().flatten().tolist()]

    def alike(self, rate: float) -> list[list[str]]:
        """Groups among the unknown and the least familiar photos, the likeliest to be a missing class first."""
        scores = torch.tensor(self.probabilities) if self.familiarities is None else self.familiarities
        ranks = torch.searchsorted(scores.sort().values, scores) / len(self.photos)
        is_suspect = (ranks < SUSPECTED) | (scores < (0 if self.familiarities is None else rate))
        suspects = is_suspect.nonzero().flatten()
        found = groups_of(self.features[is_suspect], self.features[~is_suspect], self.second_width)
        # By how many standard errors a group is less familiar than one drawn at random.
        groups = sorted(
            (suspects[each] for each in found), key=lambda at: float((ranks[at] - 0.5).sum()) / len(at) ** 0.5
        )
        return [[self.photos[at] for at in group.tolist()] for group in groups]


def labelling_order(logits: Tensor) -> Tensor:
    """The narrowest lead over the second class first."""
    first, second = F.pad(logits.softmax(1), (0, 1)).topk(2).values.T
    return (first - second).argsort(stable=True)
