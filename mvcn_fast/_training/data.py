"""From the user's labelled images to `DataLoaders`."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from fastai.data.core import DataLoaders, Datasets
from fastai.data.transforms import Categorize, EncodedMultiCategorize, MultiCategorize
from fastai.torch_core import default_device

from mvcn_fast._devices import usable_device
from mvcn_fast._errors import MVCNError
from mvcn_fast._files.listing import Sample, Split, read_split
from mvcn_fast._models.classes import Classes
from mvcn_fast._models.head import MULTI_LABEL_REASON
from mvcn_fast._models.preprocessing import probe_image
from mvcn_fast._training.transforms import Transforms, label_of

Device = str | torch.device | None


def read_data(data: Any, **options: Any) -> Split:
    """Class folders, a table or `DataLoaders`. `options` are those of `read_split`."""
    if not isinstance(data, DataLoaders):
        return read_split(data, **options)
    if is_multi_label(data):
        raise MVCNError(f"these DataLoaders are multi-label: {MULTI_LABEL_REASON}")
    if not has_transform(data, Categorize):
        raise MVCNError("these DataLoaders have no class names: build them with a `CategoryBlock`")
    train, valid = _samples(data.train_ds), _samples(data.valid_ds) if len(data) > 1 else []
    if not all(isinstance(sample.image, Path) for sample in train + valid):
        return Split(train, valid)
    # As a table, the files get the checks that any others get.
    rows = [(str(sample.image.absolute()), sample.label, at >= len(train)) for at, sample in enumerate(train + valid)]
    table = pd.DataFrame(rows, columns=["file", "label", "is_valid"])
    return read_split(table, **{**options, "fn_col": 0, "label_col": 1})


def read_held_out(data: Any, classes: Classes, **options: Any) -> list[Sample]:
    """Images of known classes from one source or a list of them: of each, its validation set if it has one."""
    sources = data if isinstance(data, (list, tuple)) else [data]
    splits = [read_data(source, allow_conflicts=True, **options) for source in sources]
    return with_model_labels([sample for split in splits for sample in split.valid or split.train], classes)


def with_model_labels(samples: Sequence[Sample], classes: Classes) -> list[Sample]:
    """`samples` labelled as the model spells it, where a folder has a WordNet id, say."""
    rows = classes.row_of(dict.fromkeys(sample.label for sample in samples))
    return [Sample(sample.image, classes.names[rows[sample.label]]) for sample in samples]


def make_dls(
    split: Split,
    vocab: Sequence[str],
    transforms: Transforms,
    device: Device = None,
    bs: int = 64,
    num_workers: int | None = None,
) -> DataLoaders:
    """`DataLoaders` that keep the order of `vocab`, and never drop a batch: it may be the only one."""
    device = choose_device(device)
    if num_workers is None:
        # On a CPU the cores are the backbone's. Few images take less time than starting workers does.
        idle_cores = device.type != "cpu" and len(split.train) + len(split.valid) > 256
        num_workers = min(8, os.cpu_count() or 1) if idle_cores else 0
    samples = [*split.train, *split.valid]
    datasets = Datasets(
        samples,
        [transforms.opening, [label_of, Categorize(list(vocab), sort=False)]],
        splits=[list(range(len(split.train))), list(range(len(split.train), len(samples)))],
    )
    return datasets.dataloaders(
        bs=bs,
        drop_last=False,
        device=device,
        num_workers=num_workers,
        after_item=transforms.after_item,
        after_batch=transforms.after_batch,
    )


def empty_dls(vocab: Sequence[str], transforms: Transforms, device: Device = None) -> DataLoaders:
    """`DataLoaders` for prediction alone. fastai learns their types from one item."""
    example = [Sample(probe_image(), vocab[0])]
    return make_dls(Split(example, example), vocab, transforms, device).new_empty()


def choose_device(device: Device) -> torch.device:
    return usable_device(default_device() if device is None else device)


def is_multi_label(dls: DataLoaders) -> bool:
    return has_transform(dls, (MultiCategorize, EncodedMultiCategorize))


def has_transform(dls: DataLoaders, kind: type | tuple[type, ...]) -> bool:
    return any(isinstance(tfm, kind) for items in getattr(dls.train_ds, "tls", []) for tfm in items.tfms.fs)


def _samples(dataset: Datasets) -> list[Sample]:
    inputs, targets = dataset.tls[0], dataset.tls[-1]
    return [Sample(_source(inputs, index), str(targets.decode(targets[index]))) for index in range(len(dataset))]


def _source(inputs: Any, index: int) -> Any:
    """The item's file, so that we open it as we open any other, or else a function that gives its image."""
    value = inputs.items.iloc[index] if hasattr(inputs.items, "iloc") else inputs.items[index]
    for transform in inputs.tfms.fs:
        if getattr(transform, "input_types", None):  # the step that opens the image
            break
        value = transform(value)
    if isinstance(value, (str, Path)):
        return Path(value)
    return partial(inputs.__getitem__, index)
