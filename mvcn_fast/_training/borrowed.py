"""The transforms of a Learner that the user built, for use on other images."""

from copy import copy, deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from fastai.data.core import DataLoaders
from fastai.vision.core import PILImageBW
from fasttransform import Transform
from PIL import Image

from mvcn_fast._errors import MVCNError
from mvcn_fast._models.preprocessing import probe_image
from mvcn_fast._training.transforms import OpenAsBase, OpenImage, Transforms


def transforms_of(dls: DataLoaders) -> Transforms:
    """A copy of the transforms of any image `DataLoaders`."""
    inputs = getattr(dls.valid_ds, "tls", [None])[0]
    kinds = getattr(inputs, "types", None) or []
    opened = next(
        (at for at, kind in enumerate(kinds) if isinstance(kind, type) and issubclass(kind, Image.Image)), None
    )
    if opened is None:
        raise MVCNError(
            "this Learner does not read images through fastai: pass its model with `vocab=` and `transform=`"
        )
    after_item, after_batch = (
        _merged(list(getattr(dls.train, event).fs), list(getattr(dls.valid, event).fs))
        for event in ("after_item", "after_batch")
    )
    return deepcopy(Transforms([_opener(inputs, opened), *inputs.tfms.fs[opened:]], after_item, after_batch))


def _opener(inputs: Any, opened: int) -> Transform:
    """Our way of opening files, unless the Learner's own gives other pixels for a plain one."""
    if opened and isinstance(inputs.tfms.fs[0], (OpenImage, OpenAsBase)):
        return inputs.tfms.fs[0]
    ours = OpenImage(grey=issubclass(inputs.types[opened], PILImageBW))
    with TemporaryDirectory() as folder:
        probe_image().save(file := Path(folder, "image.png"))
        try:
            theirs = OpenAsBase(steps=list(inputs.tfms.fs[inputs.infer_idx(file) : opened]))
            return ours if np.array_equal(theirs(file), ours(file)) else theirs
        except Exception:  # their steps take no plain file, so `learn.predict` would not run them on one either
            return ours


def _merged(train: list[Transform], valid: list[Transform]) -> list[Transform]:
    """One list for both sets. A step that only one of them has is limited to it."""
    in_train, in_valid = ({repr(step) for step in steps} for steps in (train, valid))
    train_only = [_limited(step, 0) for step in train if repr(step) not in in_valid]
    return train_only + [step if repr(step) in in_train else _limited(step, 1) for step in valid]


def _limited(step: Transform, split_idx: int) -> Transform:
    step = copy(step)
    if step.split_idx is None:
        step.split_idx = split_idx
    return step
