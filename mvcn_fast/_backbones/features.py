"""The one extractor: from photos, or from batches of inputs, to the backbones' features side by side."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from mvcn_fast._backbones.backbone import Backbone
from mvcn_fast._backbones.describing import opener_for
from mvcn_fast._backbones.preprocessing import Steps, probe_image
from mvcn_fast._common.devices import default_workers, without_tf32
from mvcn_fast._common.errors import MVCNError, briefly
from mvcn_fast._common.progress import progress
from mvcn_fast._photos.digests import digests_of
from mvcn_fast._photos.images import ahead
from mvcn_fast._photos.listing import Unreadable, sparing

DEFAULT_VIEWS = 4
_MOST_INPUTS = 64
# Beyond this a ResNet is slower on a CPU: the allocator returns each batch's memory, and faults it in again.
_CPU_VALUES = 6 * 3 * 224 * 224

Backbones = Sequence[Backbone]
Batch = Sequence[Sequence[Tensor]]
"""For each backbone, the inputs of some photos: a tensor for each view, the plain one first."""


class Features(NamedTuple):
    views: Tensor
    """(views, images, width), with the plain view first."""
    labels: Tensor
    middles: Tensor
    """The first backbone's middle stage, of the plain view."""


class Extractor:
    """Looks at each photo anew. A `FeatureStore` answers from what it has kept."""

    def digests(self, photos: Sequence[Any]) -> list[int]:
        return digests_of(photos)

    def stream(self, backbones: Backbones, photos: Sequence[Any]) -> Iterator[Tensor]:
        """Yield the features of the photos as they are, some at a time, in the same digits on any device."""
        with without_tf32():
            yield from stream_plain(backbones, photos, "Reading photos") if photos else ()

    def features(self, backbones: Backbones, photos: Sequence[Any]) -> Tensor:
        """Return them all, shape (photos, width), on the CPU."""
        features, done = torch.empty(len(photos), sum(backbone.output_width for backbone in backbones)), 0
        for part in self.stream(backbones, photos):
            features[done : done + len(part)], done = part, done + len(part)
        return features


AFRESH = Extractor()


def stream_plain(
    backbones: Backbones, photos: Sequence[Any], title: str, unreadable: Unreadable | None = None
) -> Iterator[Tensor]:
    """Yield the features of the photos as they are, shape (some photos, width), on the CPU.

    An unreadable file raises, unless it can be noted in `unreadable`. Its features then mean nothing.
    """
    opener = opener_for(backbones[0].preprocessing)
    if unreadable is not None:
        opener = sparing(opener, unreadable, probe_image(backbones[0].photo_size))
    if is_safe_in_threads(backbones):
        prepared = ahead(lambda photo: inputs_for(backbones, opener(photo)), photos)
    else:
        prepared = (inputs_for(backbones, image) for image in ahead(opener, photos))
    inputs = iter(progress(prepared, title, len(photos)))
    groups = ([first, *islice(inputs, batch_size(backbones[0].device, first[-1][0]) - 1)] for first in inputs)
    return (features[0].cpu() for features in stream_outputs(backbones, stacked(groups), photos))


def inputs_for(backbones: Backbones, image: Any) -> list[list[Tensor]]:
    """Return each backbone's plain view of one photo. Backbones that share a preprocessing share its result."""
    made = {id(each): each(image) for each in {id(b.preprocessing): b.preprocessing for b in backbones}.values()}
    return [[made[id(backbone.preprocessing)]] for backbone in backbones]


def is_safe_in_threads(backbones: Backbones) -> bool:
    """A user's own transform may not be."""
    return isinstance(backbones[0].preprocessing, Steps)


def stacked(groups: Iterable[Sequence[Batch]]) -> Iterator[Batch]:
    """Stack each group of single photos' inputs. Inputs of another size start another batch."""
    for photos in groups:
        for _, alike in groupby(photos, lambda inputs: inputs[0][0].shape):
            yield [[*map(torch.stack, zip(*views, strict=True))] for views in zip(*alike, strict=True)]


def stream_outputs(backbones: Backbones, batches: Iterable[Batch], photos: Sequence[Any]) -> Iterator[Tensor]:
    """Yield features of shape (views, images, width) for each batch. `photos` are for naming the one that fails.

    A backbone that is given the plain view alone lends its features to every view.
    """
    done, forwards = 0, list(map(_Forward, backbones))
    for batch in batches:
        try:
            parts = [forward(views) for forward, views in zip(forwards, batch, strict=True)]
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError) as error:
            raise MVCNError(
                f"the model cannot take {_named(photos, done)}, which reaches it in the shape "
                f"{tuple(batch[0][0].shape[1:])} ({briefly(error)})"
            ) from error
        outputs = torch.cat([part.expand(len(batch[0]), -1, -1) for part in parts], 2)
        if broken := (~outputs.sum((0, 2)).isfinite()).nonzero().flatten().tolist():
            raise MVCNError(
                f"the model gives non-finite values (NaN or infinity) for {_named(photos, done + broken[0])}: "
                "its weights or its transform may be wrong"
            )
        done += outputs.shape[1]
        yield outputs


def photo_batches(
    photos: Sequence[Any], views_of: Callable[[Any], Batch], device: torch.device, title: str, views: int = 1
) -> Iterator[Batch]:
    """Each photo is decoded once, however many views it gets."""
    workers = default_workers(device, views * len(photos))
    loader = DataLoader(_Mapped(photos, views_of), photos_at_once(views), num_workers=workers, collate_fn=list)
    return stacked(progress(loader, title))


def batch_size(device: torch.device, example: Tensor) -> int:
    """For inputs like `example`."""
    return max(1, min(_MOST_INPUTS, _CPU_VALUES // example.numel())) if device.type == "cpu" else _MOST_INPUTS


def photos_at_once(views: int) -> int:
    """For a loader, which cannot know the size of the inputs beforehand."""
    return max(1, _MOST_INPUTS // views)


class _Forward:
    """With the channels last in memory, which a CPU convolves about a quarter quicker, unless the network refuses."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone, self._channels_last = backbone, backbone.device.type == "cpu"

    def __call__(self, views: Sequence[Tensor]) -> Tensor:
        if self._channels_last:
            try:
                return self._features([view.contiguous(memory_format=torch.channels_last) for view in views])
            except RuntimeError:  # as `Tensor.view` does
                self._channels_last = False
        return self._features(views)

    def _features(self, views: Sequence[Tensor]) -> Tensor:
        inputs = [torch.cat(list(views))] if views[1:] and len({view.shape for view in views}) == 1 else views
        parts = (part for each in inputs for part in each.split(batch_size(self._backbone.device, each[0])))
        return torch.cat(list(map(self._backbone.features, parts))).unflatten(0, (len(views), -1))


@dataclass
class _Mapped(Dataset):
    items: Sequence[Any]
    function: Callable[[Any], Any]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Any:
        return self.function(self.items[index])


def _named(photos: Sequence[Any], index: int) -> str:
    source = getattr(photos[index], "image", photos[index]) if index < len(photos) else None
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"image {index + 1}"
