"""The one object that Python, the command line and the page all call."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mvcn_fast._data.answers import UNKNOWN_RATE, Answer
from mvcn_fast._data.listing import Unreadable
from mvcn_fast._data.samples import Sample
from mvcn_fast._head.mvcn import Auto
from mvcn_fast._model import edits, predicting
from mvcn_fast._model.features import FeaturesOf, plain_features
from mvcn_fast._model.fit import Fit
from mvcn_fast._model.folder import save_folder
from mvcn_fast._model.network import LabelledNetwork
from mvcn_fast._model.report import Report
from mvcn_fast._model.teaching import Options, Round


@dataclass(frozen=True, eq=False)
class Classifier(LabelledNetwork):
    """A value. Each change returns a new one that shares the frozen network, so a failure has nothing to undo."""

    def teach(
        self,
        photos: Sequence[Sample],
        options: Options = Options(),  # noqa: B008
        recipe: Auto = Auto(),  # noqa: B008
        *,
        old: Sequence[Sample] = (),
        unlabelled: Sequence[Any] = (),
        keep_statistics: bool | None = None,
        features_of: FeaturesOf = plain_features,
    ) -> tuple["Classifier", Report]:
        """Remember the photos, and solve the head again. `old` are those of `base_data`."""
        begun = Round.of(self, {sample.label for sample in photos}, options)
        given = begun.photos(photos, old, unlabelled)
        labelled = begun.features(given.new, features_of), begun.features(given.old, features_of)
        fit = Fit(begun, recipe, given, *labelled, features_of(begun.model, unlabelled))
        return fit.conclude(fit.train(), keep_statistics)

    def remove(self, names: edits.Names) -> "Classifier":
        return edits.remove(self, names)

    def keep(self, names: edits.Names = (), added: bool = False) -> "Classifier":
        """Remove all but these classes and, with `added`, the added ones."""
        return edits.keep(self, names, added)

    def merge(self, names: edits.Names, into: str) -> "Classifier":
        return edits.merge(self, names, into)

    def rename(self, names: Mapping[str, str]) -> "Classifier":
        return edits.rename(self, names)

    def without_memory(self) -> "Classifier":
        """Return the same answers from a model that holds no photo's features, now or after later changes."""
        return replace(self, memory=None, keeps_memory=False)

    def predict(
        self,
        photos: Sequence[Any],
        count: int = 1,
        unknown_rate: float = UNKNOWN_RATE,
        unreadable: Unreadable | None = None,
    ) -> Iterator[Answer]:
        """Yield each photo's answer, with its `count` likeliest classes."""
        return predicting.predict(self, photos, count, unknown_rate, unreadable)

    def save(self, folder: Path, overwrite: bool = False, photos: Sequence[Any] = ()) -> None:
        """Write a folder, which is kept only if it gives the same scores on a made-up photo and on `photos`."""
        save_folder(self, folder, overwrite, photos)
