"""The photos that a fit uses beside its training set: those of old classes, and unlabelled ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from fastai.callback.core import Callback
from torch import Tensor

from mvcn_fast._data.duplicates import Copies, without_duplicates
from mvcn_fast._data.samples import Sample
from mvcn_fast._errors import MVCNError
from mvcn_fast._fastai.loaders import read_held_out
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.features import Features, fingerprint, stream_plain


class FurtherPhotos(Callback):
    """Keeps them on a `novel_learner` for its fits, and their features once it has computed them."""

    _old: Sequence[Sample] = ()
    _unlabelled: Sequence[Path] = ()
    _copies = Copies([], [])
    _stored: tuple[list[float], Features | None, Tensor | None] | None = None

    def __init__(self, old: Sequence[Sample], unlabelled: Sequence[Path], copies: Copies) -> None:
        self._old, self._unlabelled, self._copies = old, unlabelled, copies

    def __getstate__(self) -> dict[str, Any]:
        return {"learn": self.learn}  # an exported Learner holds nothing of the user's images

    @property
    def copies(self) -> Copies:
        """Among the new and the old photos."""
        return self._copies

    def features(self, classifier: Classifier) -> tuple[Features | None, Tensor | None]:
        """Of the old and of the unlabelled photos, computed anew only if the backbone has changed."""
        if not (self._old or self._unlabelled):
            return None, None
        if self._stored is None or self._stored[0] != fingerprint(classifier):
            old = old_features(classifier, self._old) if self._old else None
            parts = list(stream_plain(classifier, self._unlabelled, "Reading unlabelled photos"))
            self._stored = fingerprint(classifier), old, torch.cat(parts) if parts else None
        return self._stored[1:]


def read_old_photos(classifier: Classifier, base_data: Any, **options: Any) -> list[Sample]:
    assert classifier.addition is not None
    old = {classifier.classes.names[row] for row in classifier.addition.base_rows}
    if not (samples := [each for each in read_held_out(base_data, classifier.classes, **options) if each.label in old]):
        raise MVCNError("`base_data` holds no image of an old class")
    return samples


def counted_once(new: Sequence[Sample], old: Sequence[Sample]) -> tuple[list[Sample], list[Sample], Copies]:
    kept, copies = without_duplicates([*new, *old])
    return [new[at] for at in kept if at < len(new)], [old[at - len(new)] for at in kept if at >= len(new)], copies


def old_features(classifier: Classifier, samples: Sequence[Sample]) -> Features:
    features = torch.cat(list(stream_plain(classifier, [sample.image for sample in samples], "Reading old photos")))
    rows = classifier.classes.row_of({sample.label for sample in samples})
    return Features(features[None], torch.tensor([rows[sample.label] for sample in samples], device=features.device))
