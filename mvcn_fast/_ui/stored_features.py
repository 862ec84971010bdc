"""Each backbone sees each photo of a workspace once."""

import hashlib
from collections.abc import Iterable, Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from mvcn_fast._errors import MVCNError
from mvcn_fast._model.classes import Classes
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.features import stream_plain
from mvcn_fast._model.network import LabelledNetwork
from mvcn_fast._model.two_backbones import TwoBackboneNetwork
from mvcn_fast._ui.workspace import Workspace


class StoredFeatures:
    """For one thread, since it runs the networks."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._keys: WeakKeyDictionary[nn.Module, str] = WeakKeyDictionary()
        self._features: dict[str, dict[str, Tensor]] = {}
        self.failed: dict[str, str] = {}
        """The photos that a network could not take, with the reason."""

    def of(self, classifier: Classifier, photos: Sequence[str]) -> Tensor:
        """On the CPU."""
        if not photos:
            assert classifier.head is not None
            return classifier.head.weight[:0]
        parts = map(self._known, _backbones(classifier))
        return torch.cat([torch.stack([known[photo] for photo in photos]) for known in parts], 1)

    def missing(self, classifier: Classifier, photos: Iterable[str]) -> list[str]:
        parts = [self._known(backbone) for backbone in _backbones(classifier)]
        return [photo for photo in photos if not all(photo in known for known in parts)]

    def compute(self, classifier: Classifier, photos: Sequence[str]) -> None:
        try:
            for backbone in _backbones(classifier):
                self._compute(backbone, [photo for photo in photos if photo not in self._known(backbone)])
        except MVCNError as error:
            if len(photos) > 1:
                for photo in photos:
                    self.compute(classifier, [photo])
            else:
                stored = self._workspace.photos[photos[0]]
                self.failed[photos[0]] = str(error).replace(str(stored.path), stored.name)

    def _compute(self, backbone: LabelledNetwork, photos: Sequence[str]) -> None:
        if not photos:
            return
        paths, key = [self._workspace.photos[photo].path for photo in photos], self._keys[backbone.network]
        found = dict(zip(photos, torch.cat(list(stream_plain(backbone, paths, "Reading photos"))).cpu(), strict=True))
        rows = [(key, photo, features.numpy().tobytes()) for photo, features in found.items()]
        self._workspace.database.write("REPLACE INTO features VALUES (?, ?, ?)", rows)
        self._features[key] |= found

    def _known(self, backbone: LabelledNetwork) -> dict[str, Tensor]:
        if backbone.network not in self._keys:
            self._keys[backbone.network] = _key(backbone)
        if (key := self._keys[backbone.network]) not in self._features:
            rows = self._workspace.database.read("SELECT photo, floats FROM features WHERE backbone = ?", key)
            self._features[key] = {photo: torch.frombuffer(bytearray(row), dtype=torch.float32) for photo, row in rows}
        return self._features[key]


def _backbones(classifier: Classifier) -> list[LabelledNetwork]:
    """Return each backbone separately, so that each has its own cache."""
    if not isinstance(classifier.network, TwoBackboneNetwork):
        return [classifier]
    second = Classifier(classifier.network.second, classifier.preprocessing, Classes([]))
    return [classifier.first_half(), second]


def _key(backbone: LabelledNetwork) -> str:
    """Of the weights below the head, and of what the preprocessing makes of a photo."""
    head, digest = set(backbone.layers().parameters()), hashlib.sha256()
    for tensor in (backbone.example(), *backbone.network.state_dict(keep_vars=True).values()):
        if tensor not in head:
            digest.update(tensor.detach().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:20]
