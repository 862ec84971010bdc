"""From samples to `DataLoaders`, and from the user's `DataLoaders` back to samples."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from fastai.data.core import DataLoaders, Datasets
from fastai.data.transforms import Categorize, EncodedMultiCategorize, MultiCategorize

from mvcn_fast._backbones.classes import Classes
from mvcn_fast._backbones.layers import MULTI_LABEL_REASON
from mvcn_fast._backbones.preprocessing import probe_image
from mvcn_fast._common.devices import Device, choose_device, default_workers, workers_fork
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._fastai.transforms import ReadLabel, Transforms
from mvcn_fast._photos.images import is_in_memory, plain_photo
from mvcn_fast._photos.listing import read_split
from mvcn_fast._photos.samples import Crop, Sample, Split


def make_dls(
    split: Split,
    classes: Classes,
    transforms: Transforms,
    device: Device = None,
    bs: int = 64,
    num_workers: int | None = None,
) -> DataLoaders:
    """`DataLoaders` that keep the order of `classes`, and never drop a batch: it may be the only one."""
    device = choose_device(device)
    samples = [*split.train, *split.valid]
    datasets = Datasets(
        samples,
        [transforms.opening, [ReadLabel(transforms.columns, classes), Categorize(list(classes.names), sort=False)]],
        splits=[list(range(len(split.train))), list(range(len(split.train), len(samples)))],
    )
    return datasets.dataloaders(
        bs=bs,
        drop_last=False,
        device=device,
        num_workers=_workers(num_workers, device, samples),
        after_item=transforms.after_item,
        after_batch=transforms.after_batch,
    )


def empty_dls(classes: Classes, transforms: Transforms, device: Device = None) -> DataLoaders:
    """`DataLoaders` for prediction alone. fastai learns their types from one item."""
    example = [Sample(probe_image(), classes.names[0])]
    return make_dls(Split(example, example), classes, transforms, device).new_empty()


def _workers(asked: int | None, device: torch.device, samples: list[Sample]) -> int:
    if asked is None:
        return default_workers(device, len(samples))
    if asked and not workers_fork() and not all(isinstance(sample.image, Path | Crop) for sample in samples):
        warnings.warn("no workers read these images: they are in memory, and each would need a copy", stacklevel=4)
        return 0
    return asked


def read_data(data: Any, **options: Any) -> Split:
    """`read_split`, for `DataLoaders` too."""
    return read_dls(data, **options) if isinstance(data, DataLoaders) else read_split(data, **options)


def read_dls(data: DataLoaders, **options: Any) -> Split:
    if is_multi_label(data):
        raise MVCNError(f"these DataLoaders are multi-label: {MULTI_LABEL_REASON}")
    if not has_transform(data, Categorize):
        raise MVCNError("these DataLoaders have no class names: build them with a `CategoryBlock`")
    train, valid = _samples(data.train_ds), _samples(data.valid_ds) if len(data) > 1 else []
    if not all(isinstance(sample.image, Path) for sample in train + valid):
        return Split(train, valid)
    # As a table, the files get the checks that any others get.
    rows = [(str(sample.image.absolute()), sample.label, at >= len(train)) for at, sample in enumerate(train + valid)]
    table = pd.DataFrame(rows, columns=["file", "label", "is_valid"], dtype=object)
    return read_split(table, **{**options, "fn_col": "file", "label_col": "label"})


def sources_of(dls: DataLoaders, most: int | None = None) -> list[Any]:
    """Each training item's file or photo, or else a function that gives its image."""
    inputs = getattr(dls.train_ds, "tls", [[]])[0]
    return [_source(inputs, index) for index in range(len(inputs))[:most]]


def first_photos(dls: DataLoaders, count: int) -> list[Any]:
    """A few of the photos that `dls` trains on, as far as they are still there."""
    photos = [source() if callable(source) else source for source in sources_of(dls, count)]
    return [photo for photo in photos if not isinstance(photo, Path | Crop) or Path(photo).is_file()]


def is_multi_label(dls: DataLoaders) -> bool:
    return has_transform(dls, (MultiCategorize, EncodedMultiCategorize))


def has_transform(dls: DataLoaders, kind: type | tuple[type, ...]) -> bool:
    return any(isinstance(tfm, kind) for items in getattr(dls.train_ds, "tls", []) for tfm in items.tfms.fs)


def _samples(dataset: Datasets) -> list[Sample]:
    inputs, targets = dataset.tls[0], dataset.tls[-1]
    return [Sample(_source(inputs, index), str(targets.decode(targets[index]))) for index in range(len(dataset))]


def _source(inputs: Any, index: int) -> Any:
    """The item's file or array, so that we open it as we open any other, or else a function that gives its image."""
    value = inputs.items.iloc[index] if hasattr(inputs.items, "iloc") else inputs.items[index]
    for transform in inputs.tfms.fs:
        if getattr(transform, "input_types", None):  # the step that opens the image
            break
        value = transform(value)
    value = value.image if isinstance(value, Sample) else value
    if isinstance(value, (str, Path)):
        return Path(value)
    photo = plain_photo(value)
    return photo if isinstance(photo, Crop) or is_in_memory(photo) else partial(inputs.__getitem__, index)
