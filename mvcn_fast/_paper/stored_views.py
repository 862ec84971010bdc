"""Plain and augmented views of the benchmark's images, in a feature store on disk."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from mvcn_fast._backbones.feature_store import FeatureStore
from mvcn_fast._backbones.features import Backbones, Batch, inputs_for, photo_batches, stream_outputs
from mvcn_fast._backbones.files import plain_tensors
from mvcn_fast._backbones.pixel_depth import bits_of
from mvcn_fast._backbones.preprocessing import Augmentation, crop_and_flip, paper_augmentation, probe_image
from mvcn_fast._common.atomic import replacing_file
from mvcn_fast._common.devices import without_tf32
from mvcn_fast._photos.digests import digest_of
from mvcn_fast._photos.images import open_image


def default_cache() -> Path:
    """Beside torch's own downloads, so that TORCH_HOME and XDG_CACHE_HOME move it."""
    return Path(torch.hub.get_dir()).parent / "mvcn_fast"


def stored_views(
    backbones: Backbones, cache: Path, images: Sequence[Any], views: int = 1, augmentation: str = "crop"
) -> Tensor:
    """Return features of shape (views, images, width) on the CPU, with the plain view first."""
    store, first = FeatureStore(Files(cache), _name_of), backbones[0]
    augment = crop_and_flip if augmentation == "crop" else paper_augmentation(first.example().shape[2:])
    views_of = _Views(views, augment, backbones)

    def compute(part: Sequence[Any]) -> Tensor:
        batches = photo_batches(part, views_of, first.device, "Reading images", views)
        with without_tf32():  # the files serve any device
            return torch.cat([batch.cpu() for batch in stream_outputs(backbones, batches, part)], 1).transpose(0, 1)

    # What becomes of a fixed picture stands for the augmentation and the number of views.
    networks = [f"{each.network} {store.key_of(each)}".encode() for each in backbones]
    shelf = _digest([*networks, torch.stack(list(views_of.seeded(probe_image(), 0)[0])).numpy()])
    rows = store.kept(shelf, images, compute)
    return torch.stack(rows, 1) if rows else torch.empty(views, 0, sum(each.width for each in backbones))


@dataclass
class _Views:
    count: int
    augment: Augmentation
    backbones: Backbones

    def __call__(self, source: Any) -> Batch:
        # Seeded by the image itself, so that its views depend on neither its neighbours nor the number of workers.
        image = open_image(source, bits=bits_of(self.backbones[0].preprocessing))
        return self.seeded(image, int(_name_of(source)[:8], 16))

    def seeded(self, image: Image.Image, seed: int) -> Batch:
        """A second backbone gets the plain view alone."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            own, *others = inputs_for(self.backbones, image)
            return [own + [self.backbones[0].preprocessing(self.augment(image)) for _ in range(1, self.count)], *others]


@dataclass
class Files:
    """Each file is named for its shelf and its checksum, so a damaged one is passed over."""

    folder: Path

    def read(self, shelf: str) -> dict[str, Tensor]:
        rows: dict[str, Tensor] = {}
        for file in self.folder.glob(f"{shelf}-*"):
            with suppress(OSError):
                if file == self._path(shelf, content := file.read_bytes()):
                    rows |= safetensors.torch.load(content)
        return rows

    def write(self, shelf: str, rows: Mapping[str, Tensor]) -> None:
        with replacing_file(self._path(shelf, content := safetensors.torch.save(plain_tensors(rows)))) as draft:
            draft.write_bytes(content)

    def _path(self, shelf: str, content: bytes) -> Path:
        return self.folder / f"{shelf}-{_digest([content])}.safetensors"


def _name_of(source: Any) -> str:
    """A file's bytes are much quicker to read than its pixels."""
    return _digest([source.read_bytes() if isinstance(source, Path) else str(digest_of(source)).encode()])


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]
