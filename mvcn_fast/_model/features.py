"""The one extractor: from photos, or from batches of inputs, to what a network's head receives."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from mvcn_fast._data.images import ahead
from mvcn_fast._data.listing import Unreadable, sparing
from mvcn_fast._devices import default_workers, without_tf32
from mvcn_fast._errors import MVCNError, briefly
from mvcn_fast._model.describing import opener_for
from mvcn_fast._model.layers import as_input, evaluating
from mvcn_fast._model.network import LabelledNetwork
from mvcn_fast._model.preprocessing import Steps, probe_image
from mvcn_fast._model.two_backbones import TwoBackboneNetwork
from mvcn_fast._progress import progress

DEFAULT_VIEWS = 4
_MOST_INPUTS = 64
# Beyond this a ResNet is slower on a CPU: the allocator returns each batch's memory, and faults it in again.
_CPU_VALUES = 6 * 3 * 224 * 224

Batch = Sequence[Tensor]
"""The inputs of some photos: a tensor for each view, the plain one first."""
FeaturesOf = Callable[[LabelledNetwork, Sequence[Any]], Tensor]
"""`plain_features`, or a cache in front of it."""


class Features(NamedTuple):
    views: Tensor
    """(views, images, width), with the plain view first."""
    labels: Tensor


def batch_size(device: torch.device, example: Tensor) -> int:
    """For inputs like `example`."""
    return max(1, min(_MOST_INPUTS, _CPU_VALUES // example.numel())) if device.type == "cpu" else _MOST_INPUTS


def photos_at_once(views: int) -> int:
    """For a loader, which cannot know the size of the inputs beforehand."""
    return max(1, _MOST_INPUTS // views)


def photo_batches(
    photos: Sequence[Any], views_of: Callable[[Any], Sequence[Tensor]], device: torch.device, title: str, views: int = 1
) -> Iterator[Batch]:
    """Each photo is decoded once, however many views it gets."""
    workers = default_workers(device, views * len(photos))
    loader = DataLoader(_Mapped(photos, views_of), photos_at_once(views), num_workers=workers, collate_fn=list)
    return _stacked(progress(loader, title))


def stream_outputs(classifier: LabelledNetwork, batches: Iterable[Batch], photos: Sequence[Any]) -> Iterator[Tensor]:
    """(views, images, width) for each batch: the features or, where no head has been found, the network's logits.

    `photos` are for naming the one that fails.
    """
    done = 0
    forward = _Forward(classifier)
    for batch in batches:
        try:
            outputs = forward(batch)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError) as error:
            raise MVCNError(
                f"the model cannot take {_named(photos, done)}, which reaches it in the shape "
                f"{tuple(batch[0].shape[1:])} ({briefly(error)})"
            ) from error
        if broken := (~outputs.sum((0, 2)).isfinite()).nonzero().flatten().tolist():
            raise MVCNError(
                f"the model gives non-finite values (NaN or infinity) for {_named(photos, done + broken[0])}: "
                "its weights or its transform may be wrong"
            )
        done += outputs.shape[1]
        yield outputs


def stream_plain(
    classifier: LabelledNetwork, photos: Sequence[Any], title: str, unreadable: Unreadable | None = None
) -> Iterator[Tensor]:
    """`stream_outputs` of the photos as they are, (images, width) at a time.

    An unreadable file raises, unless it can be noted in `unreadable`. Its outputs then mean nothing.
    """
    opener = opener_for(classifier.preprocessing)
    if unreadable is not None:
        opener = sparing(opener, unreadable, probe_image(classifier.photo_size))
    prepare = classifier.preprocessing
    if isinstance(prepare, Steps):  # a user's own transform may not be safe in threads
        prepared = ahead(lambda photo: prepare(opener(photo)), photos)
    else:
        prepared = (prepare(image) for image in ahead(opener, photos))
    inputs = ([each] for each in progress(prepared, title, len(photos)))
    batches = _stacked([first, *islice(inputs, batch_size(classifier.device, first[0]) - 1)] for first in inputs)
    return (outputs[0] for outputs in stream_outputs(classifier, batches, photos))


def plain_features(classifier: LabelledNetwork, photos: Sequence[Any]) -> Tensor:
    """Return the features of the photos as they are, shape (photos, width), on the CPU."""
    assert classifier.head is not None
    with without_tf32():  # the memory knows a photo by its features, on any device
        parts = [part.cpu() for part in stream_plain(classifier, photos, "Reading photos")] if photos else []
    return torch.cat([classifier.head.weight[:0], *parts])


def fingerprint(classifier: LabelledNetwork) -> list[float]:
    """Changes with the backbone, as when `learn.load` brings another. Stored features are then out of date."""
    trained = set(classifier.layers().parameters())
    tensors = [tensor for tensor in classifier.network.state_dict(keep_vars=True).values() if tensor not in trained]
    return [tensor.detach().sum().item() for tensor in tensors]


def _stacked(groups: Iterable[Sequence[Sequence[Tensor]]]) -> Iterator[Batch]:
    """Inputs of another size start another batch."""
    for items in groups:
        for _, alike in groupby(items, lambda inputs: inputs[0].shape):
            yield [torch.stack(view) for view in zip(*alike, strict=True)]


class _Forward:
    """With the channels last in memory, which a CPU convolves about a quarter quicker, unless the network refuses."""

    def __init__(self, classifier: LabelledNetwork) -> None:
        self._classifier, self._channels_last = classifier, classifier.device.type == "cpu"

    def __call__(self, batch: Batch) -> Tensor:
        if self._channels_last:
            try:
                return _outputs(
                    self._classifier, [view.contiguous(memory_format=torch.channels_last) for view in batch]
                )
            except RuntimeError:  # as `Tensor.view` does
                self._channels_last = False
        return _outputs(self._classifier, batch)


def _outputs(classifier: LabelledNetwork, batch: Batch) -> Tensor:
    network = classifier.network
    if isinstance(network, TwoBackboneNetwork) and len(batch) > 1:
        # Nothing is gained from a second backbone's view of the augmented photos, and it takes most of the time.
        plain = _outputs(classifier, batch[:1])
        own = _outputs(classifier.first_half(), list(map(network.first_input, batch[1:])))
        return torch.cat([plain, torch.cat([own, plain[..., own.shape[2] :].expand(len(own), -1, -1)], 2)])
    inputs = [torch.cat(list(batch))] if batch[1:] and len({view.shape for view in batch}) == 1 else batch
    parts = [as_input(part, network) for each in inputs for part in each.split(batch_size(classifier.device, each[0]))]
    if classifier.head_layers:
        outputs = [classifier.layers().features(network, part) for part in parts]
    else:
        with evaluating(network):
            outputs = [network(part).float() for part in parts]
    return torch.cat(outputs).unflatten(0, (len(batch), -1))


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
