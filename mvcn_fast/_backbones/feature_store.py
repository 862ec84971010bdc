"""The one store of features, by backbone and photo, so that each backbone sees each photo once."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from mvcn_fast._backbones.backbone import Backbone
from mvcn_fast._backbones.features import AFRESH, Backbones, Extractor
from mvcn_fast._backbones.pixel_depth import bits_of
from mvcn_fast._common.progress import progress

_AT_ONCE = 512  # photos. A killed run loses no more work than this
_DIGESTS = "digests"


class Shelves(Protocol):
    """Where a store keeps its rows. A shelf is named for what made the rows, and a row for its photo."""

    def read(self, shelf: str) -> dict[str, Tensor]: ...

    def write(self, shelf: str, rows: Mapping[str, Tensor]) -> None: ...


class FeatureStore(Extractor):
    """For one thread. `name_of` gives a digest of a photo that is quicker to be had than that of its pixels."""

    def __init__(self, shelves: Shelves, name_of: Callable[[Any], str]) -> None:
        self._shelves, self._name_of = shelves, name_of
        self._keys: WeakKeyDictionary[nn.Module, str] = WeakKeyDictionary()
        self._rows: dict[str, dict[str, Tensor]] = {}

    def digests(self, photos: Sequence[Any]) -> list[int]:
        rows = self.kept(_DIGESTS, photos, lambda some: torch.tensor(AFRESH.digests(some))[:, None].view(torch.float32))
        return torch.cat(rows).view(torch.int64).tolist() if rows else []

    def stream(self, backbones: Backbones, photos: Sequence[Any]) -> Iterator[Tensor]:
        if photos:
            yield torch.cat([torch.stack(self._plain(backbone, photos)) for backbone in backbones], 1)

    def missing(self, backbones: Backbones, photos: Iterable[Any]) -> list[Any]:
        """Return the photos that some backbone has yet to see."""
        shelves = [self._shelf(self.key_of(backbone)) for backbone in backbones]
        return [photo for photo in photos if not all(self._name_of(photo) in rows for rows in shelves)]

    def kept(self, shelf: str, photos: Sequence[Any], compute: Callable[[Sequence[Any]], Tensor]) -> list[Tensor]:
        """Return each photo's row on `shelf`. `compute` makes those that it lacks, in float32."""
        names, rows = list(map(self._name_of, photos)), self._shelf(shelf)
        absent = list({name: photo for name, photo in zip(names, photos, strict=True) if name not in rows}.items())
        for start in progress(range(0, len(absent), _AT_ONCE), "Extracting features") if absent else ():
            part = dict(absent[start : start + _AT_ONCE])
            found = dict(zip(part, compute(list(part.values())), strict=True))
            self._shelves.write(shelf, found)
            rows |= found
        return [rows[name] for name in names]

    def key_of(self, backbone: Backbone) -> str:
        """Return a digest of its weights, and of what its preprocessing makes of a photo."""
        if backbone.network not in self._keys:
            digest = hashlib.sha256()
            for tensor in (backbone.example(), *backbone.weights()):
                digest.update(tensor.detach().cpu().contiguous().numpy().tobytes())
            self._keys[backbone.network] = digest.hexdigest()[:20]
        depth = f"-{bits}bits" if (bits := bits_of(backbone.preprocessing)) else ""
        return self._keys[backbone.network] + depth + "-middle" * bool(backbone.middle)

    def _plain(self, backbone: Backbone, photos: Sequence[Any]) -> list[Tensor]:
        return self.kept(self.key_of(backbone), photos, lambda some: AFRESH.features([backbone], some))

    def _shelf(self, shelf: str) -> dict[str, Tensor]:
        if shelf not in self._rows:
            self._rows[shelf] = self._shelves.read(shelf)
        return self._rows[shelf]
