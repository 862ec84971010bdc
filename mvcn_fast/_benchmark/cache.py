"""Features of images, computed once and kept on disk."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from mvcn_fast._errors import MVCNError
from mvcn_fast._files.atomic import replacing_file
from mvcn_fast._files.images import open_image
from mvcn_fast._models.head import find_head
from mvcn_fast._models.preprocessing import Preprocessing, crop_and_flip, model_preprocessing, probe_image
from mvcn_fast._progress import progress

_ENTRY_IMAGES = 512  # a killed run loses no more work than this
_CPU_BATCH, _GPU_BATCH = 16, 128


def default_cache() -> Path:
    """Beside torch's own downloads, so that TORCH_HOME and XDG_CACHE_HOME move it."""
    return Path(torch.hub.get_dir()).parent / "mvcn_fast"


class Backbone:
    """A model up to its head. Entries are keyed by its weights, its preprocessing and the images' bytes."""

    def __init__(self, model: nn.Module, device: torch.device, cache: Path) -> None:
        self.preprocessing = model_preprocessing(model)
        self.head = find_head(model, self.preprocessing(probe_image())[None])
        weights = (tensor.flatten().view(torch.uint8).numpy() for tensor in model.state_dict().values())
        self._key = _digest([str(model).encode(), *weights])
        self._model = model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._device, self._cache = device, cache

    def features(self, images: Sequence[Any], views: int = 1, augmentation: str = "crop") -> Tensor:
        """(views, images, width) on the CPU, with the plain view first."""
        dataset = _Views(images, views, self._augmentation(augmentation), self.preprocessing)
        # What becomes of a fixed picture stands for the preprocessing, the augmentation and the number of views.
        setting = _digest([self._key, dataset.views_of(probe_image(), 0).numpy()])
        features = torch.empty(views, len(images), self.head.read().weight.shape[1])
        missing = {}
        for start in range(0, len(images), _ENTRY_IMAGES):
            rows = range(start, min(start + _ENTRY_IMAGES, len(images)))
            key = _digest([setting, *(_image_digest(images[row]) for row in rows)])
            path = self._cache / f"{key.hex()}.safetensors"
            if (entry := _read_entry(path)) is None:
                missing[rows] = path
            else:
                features[:, rows.start : rows.stop] = entry
        for (rows, path), entry in zip(missing.items(), self._extract(dataset, list(missing)), strict=True):
            _write_entry(path, entry)
            features[:, rows.start : rows.stop] = entry
        return features

    def _extract(self, dataset: "_Views", entries: list[range]) -> Iterator[Tensor]:
        on_cpu = self._device.type == "cpu"
        passes = _CPU_BATCH if on_cpu else _GPU_BATCH
        size = max(1, passes // dataset.views)
        groups = [[rows[start : start + size] for start in range(0, len(rows), size)] for rows in entries]
        batches = [list(batch) for group in groups for batch in group]
        workers = 0 if on_cpu else min(16, os.cpu_count() or 1, len(batches) // 2)  # a CPU's cores are the model's
        loader = DataLoader(dataset, batch_sampler=batches, num_workers=workers, prefetch_factor=1 if workers else None)
        stream = iter(progress(loader, "Extracting features"))
        for rows, group in zip(entries, groups, strict=True):
            inputs = (part for batch in islice(stream, len(group)) for part in batch.flatten(0, 1).split(passes))
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # an entry serves any device
                entry = torch.cat([self.head.features(self._model, part.to(self._device)).cpu() for part in inputs])
            if not entry.isfinite().all():
                raise MVCNError("the model gives non-finite features (NaN or infinity): its weights may be damaged")
            yield entry.unflatten(0, (len(rows), dataset.views)).transpose(0, 1).contiguous()

    def _augmentation(self, name: str) -> Callable[[Image.Image], Image.Image]:
        if name == "crop":
            return crop_and_flip
        crop = transforms.RandomResizedCrop(self.preprocessing(probe_image()).shape[1:])
        return transforms.Compose([crop, transforms.ColorJitter(0.4, 0.4, 0.4), transforms.RandomHorizontalFlip()])


@dataclass
class _Views(Dataset):
    images: Sequence[Any]
    views: int
    augment: Callable[[Image.Image], Image.Image]
    preprocessing: Preprocessing

    def __getitem__(self, index: int) -> Tensor:
        # Seeded by the image itself, so that its views depend on neither its neighbours nor the number of workers.
        source = self.images[index]
        return self.views_of(open_image(source), int.from_bytes(_image_digest(source)[:4], "big"))

    def views_of(self, image: Image.Image, seed: int) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return torch.stack(
                [self.preprocessing(self.augment(image) if view else image) for view in range(self.views)]
            )


def _read_entry(path: Path) -> Tensor | None:
    """None where the entry is missing or damaged."""
    try:
        content = path.read_bytes()
        ((checksum, features),) = safetensors.torch.load(content).items()
    except (OSError, SafetensorError, ValueError, KeyError):
        return None
    return features if checksum == _checksum(path, features) else None


def _write_entry(path: Path, features: Tensor) -> None:
    with replacing_file(path) as draft:
        draft.write_bytes(safetensors.torch.save({_checksum(path, features): features}))


def _checksum(path: Path, features: Tensor) -> str:
    layout = f"{path.name} {features.dtype} {list(features.shape)}"
    return _digest([layout.encode(), features.flatten().view(torch.uint8).numpy()]).hex()


def _image_digest(source: Any) -> bytes:
    if isinstance(source, Path):
        return _digest([source.read_bytes()])
    pixels = np.ascontiguousarray(open_image(source))
    return _digest([str(pixels.shape).encode(), pixels])


def _digest(parts: Iterable[Any]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()
