"""The feature store of a workspace, in its database."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from mvcn_fast._backbones.feature_store import FeatureStore
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._web.page.workspace import Workspace
from mvcn_fast.classifier import Classifier


class StoredFeatures:
    """It takes the photos' ids, which are the names of their files. For one thread, since it runs the networks."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self.store = workspace, FeatureStore(self, lambda path: path.stem)
        self.failed: dict[str, str] = {}
        """The photos that a network could not take, with the reason."""

    def of(self, classifier: Classifier, photos: Sequence[str]) -> Tensor:
        return self.store.features(classifier.tapped, self.paths(photos))

    def missing(self, classifier: Classifier, photos: Iterable[str]) -> list[str]:
        return [path.stem for path in self.store.missing(classifier.tapped, self.paths(photos))]

    def compute(self, classifier: Classifier, photos: Sequence[str]) -> None:
        with suppress(MVCNError):
            self.of(classifier, photos)
        for photo in self.missing(classifier, photos):  # one by one, to find those that fail
            try:
                self.of(classifier, [photo])
            except MVCNError as error:
                stored = self._workspace.photos[photo]
                self.failed[photo] = str(error).replace(str(stored.path), stored.name)
        self.store.digests(self.paths(photos))

    def paths(self, photos: Iterable[str]) -> list[Path]:
        return [self._workspace.photos[photo].path for photo in photos]

    def read(self, shelf: str) -> dict[str, Tensor]:
        rows = self._workspace.database.read("SELECT photo, floats FROM features WHERE backbone = ?", shelf)
        return {photo: torch.frombuffer(bytearray(row), dtype=torch.float32) for photo, row in rows}

    def write(self, shelf: str, rows: Mapping[str, Tensor]) -> None:
        stored = [(shelf, photo, values.numpy().tobytes()) for photo, values in rows.items()]
        self._workspace.database.write("REPLACE INTO features VALUES (?, ?, ?)", stored)
