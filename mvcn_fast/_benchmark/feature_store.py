"""Features of images, computed once and kept on disk."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor

from mvcn_fast._data.atomic import replacing_file
from mvcn_fast._data.images import open_image
from mvcn_fast._devices import without_tf32
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.features import photo_batches, stream_outputs
from mvcn_fast._model.preprocessing import Augmentation, Preprocessing, crop_and_flip, paper_augmentation, probe_image
from mvcn_fast._progress import progress

_ENTRY_IMAGES = 512  # a killed run loses no more work than this


def default_cache() -> Path:
    """Beside torch's own downloads, so that TORCH_HOME and XDG_CACHE_HOME move it."""
    return Path(torch.hub.get_dir()).parent / "mvcn_fast"


class FeatureStore:
    """Entries are keyed by a classifier's weights, its preprocessing and the images' bytes."""

    def __init__(self, classifier: Classifier, device: torch.device, cache: Path) -> None:
        self._classifier, self._cache = classifier.with_head_found(), cache
        network = classifier.network
        weights = (tensor.flatten().view(torch.uint8).numpy() for tensor in network.state_dict().values())
        self._key = _digest([str(network).encode(), *weights])
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def features(self, images: Sequence[Any], views: int = 1, augmentation: str = "crop") -> Tensor:
        """(views, images, width) on the CPU, with the plain view first."""
        classifier = self._classifier
        assert classifier.head is not None
        augment = crop_and_flip if augmentation == "crop" else paper_augmentation(classifier.example().shape[2:])
        views_of = _Views(views, augment, classifier.preprocessing)
        # What becomes of a fixed picture stands for the preprocessing, the augmentation and the number of views.
        setting = _digest([self._key, torch.stack(views_of.seeded(probe_image(), 0)).numpy()])
        features = torch.empty(views, len(images), classifier.head.weight.shape[1])
        for start in progress(range(0, len(images), _ENTRY_IMAGES), "Extracting features"):
            part = images[start : start + _ENTRY_IMAGES]
            path = self._cache / f"{_digest([setting, *map(_image_digest, part)]).hex()}.safetensors"
            if (entry := _read_entry(path)) is None:
                batches = photo_batches(part, views_of, classifier.device, "Reading images", views)
                with without_tf32():  # an entry serves any device
                    entry = torch.cat([batch.cpu() for batch in stream_outputs(classifier, batches, part)], 1)
                _write_entry(path, entry)
            features[:, start : start + len(part)] = entry
        return features


@dataclass
class _Views:
    count: int
    augment: Augmentation
    preprocessing: Preprocessing

    def __call__(self, source: Any) -> list[Tensor]:
        # Seeded by the image itself, so that its views depend on neither its neighbours nor the number of workers.
        return self.seeded(open_image(source), int.from_bytes(_image_digest(source)[:4], "big"))

    def seeded(self, image: Image.Image, seed: int) -> list[Tensor]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return [self.preprocessing(self.augment(image) if view else image) for view in range(self.count)]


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
