"""A Learner's transforms as a `Preprocessing`, and any `Preprocessing` as a Learner's transforms."""

import math
from copy import copy, deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from fastai.data.core import DataLoaders
from fastai.data.transforms import IntToFloatTensor, Normalize, ToTensor
from fastai.vision import augment
from fastai.vision.augment import Resize
from fastai.vision.core import PILImageBW
from fastcore.foundation import L
from fasttransform import Pipeline, Transform, compose_tfms
from PIL import Image
from torch import Tensor

from mvcn_fast._backbones.both_inputs import BothInputs
from mvcn_fast._backbones.describing import detail_used
from mvcn_fast._backbones.pixel_depth import bits_of
from mvcn_fast._backbones.preprocessing import Preprocessing, Step, crop_and_flip, first_of, probe_image, resizes
from mvcn_fast._backbones.unpickling import MissingCode
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._fastai.columns import columns_of
from mvcn_fast._fastai.transforms import Augment, OpenAsBase, Opener, OpenImage, Preprocess, Transforms

_SIZED_PHOTOS = 8  # a batch of photos of different sizes would have stopped the training, so a few tell their one size


class LearnerPreprocessing:
    """All that a Learner does to a validation photo, on the CPU. It keeps the augmentation too, for later fits."""

    def __init__(self, transforms: Transforms) -> None:
        self.transforms, self.pixel_bits = transforms, getattr(transforms.opening[0], "pixel_bits", None)

    def __call__(self, photo: Any) -> Tensor:
        (batch,) = Pipeline(self.transforms.after_batch, split_idx=1)((self.item(photo)[None],))
        return batch[0].as_subclass(Tensor)

    @property
    def reads_files(self) -> bool:
        """Whether its own way of opening a file gives other pixels than ours."""
        return isinstance(self.transforms.opening[0], OpenAsBase)

    @property
    def both(self) -> BothInputs | None:
        return getattr(self._made_from, "both", None)

    @property
    def _made_from(self) -> Any:
        return next((step.preprocessing for step in self.transforms.after_item if isinstance(step, Preprocess)), None)

    def item(self, photo: Any) -> Any:
        image = compose_tfms(photo, self.transforms.opening, split_idx=1)
        return Pipeline(self.transforms.after_item, split_idx=1)((image,))[0]

    def steps(self) -> list[Step] | None:
        return steps_of(self.transforms)


class NoPhotos:
    """The `Preprocessing` of a Learner that is given tensors."""

    def __call__(self, photo: Any) -> Tensor:
        raise MVCNError(
            "this Learner does not read images through fastai: pass its model with `vocab=` and `transform=`"
        )

    def steps(self) -> None:
        return None


def transforms_for(preprocessing: Preprocessing) -> Transforms:
    """New ones, with the Learner's augmentation if they were a Learner's, and else with the default."""
    if isinstance(preprocessing, LearnerPreprocessing):
        transforms = deepcopy(preprocessing.transforms)
    else:
        # By keyword: a Transform takes a lone function with a `self` argument for a method to add to its class.
        transforms = Transforms([OpenImage()], [Augment(crop_and_flip), Preprocess(function=preprocessing)], [])
        if isinstance(first := first_of(preprocessing), LearnerPreprocessing):
            transforms.opening[0].columns = first.transforms.columns
    if isinstance(opener := transforms.opening[0], OpenImage):
        opener.min_side, opener.centre = detail_used(preprocessing)
        opener.pixel_bits = bits_of(preprocessing)
    return transforms


def preprocessing_of(dls: DataLoaders, fix_size: bool = False) -> Preprocessing:
    """On a copy of the transforms. Where they do not resize, `fix_size` brings other photos to the size of its own."""
    inputs: Any = getattr(dls.valid_ds, "tls", [None])[0]
    kinds = getattr(inputs, "types", None) or []
    is_image = [isinstance(kind, type) and issubclass(kind, Image.Image) for kind in kinds]
    if not any(is_image):
        return NoPhotos()
    opened = is_image.index(True)
    after_item, after_batch = (
        _merged(list(getattr(dls.train, event).fs), list(getattr(dls.valid, event).fs))
        for event in ("after_item", "after_batch")
    )
    transforms = deepcopy(Transforms([_opener(inputs, opened), *inputs.tfms.fs[opened:]], after_item, after_batch))
    transforms.opening[0].columns = columns_of(inputs) or transforms.columns
    for step in transforms.after_batch:
        for name in L(getattr(step, "parameters", None)):
            setattr(step, name, getattr(step, name).cpu())
    preprocessing = LearnerPreprocessing(transforms)
    if fix_size and len(dls.train_ds) and not resizes(preprocessing.item):
        own = dls.train_ds.tls[0]
        sizes = {tuple(own[index].shape[-2:]) for index in range(min(len(own), _SIZED_PHOTOS))}
        if len(sizes) == 1:
            transforms.after_item.insert(0, Resize(sizes.pop()))
    return preprocessing


def _opener(inputs: Any, opened: int) -> Transform:
    """Our way of opening files, unless the Learner's own gives other pixels for a plain one."""
    if opened and isinstance(inputs.tfms.fs[0], Opener):
        return inputs.tfms.fs[0]
    ours = OpenImage(grey=issubclass(inputs.types[opened], PILImageBW))
    with TemporaryDirectory() as folder:
        probe_image().save(file := Path(folder, "image.png"))
        try:
            theirs = OpenAsBase(steps=list(inputs.tfms.fs[inputs.infer_idx(file) : opened]))
            return ours if np.array_equal(theirs(file), ours(file)) else theirs
        except MissingCode:
            raise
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


_PADDING = {"zeros": "constant", "border": "edge", "reflection": "reflect"}


def steps_of(transforms: Transforms) -> list[Step] | None:
    """None where any of them is of a kind that has no step."""
    steps: list[Step] = []
    for transform in [*transforms.opening, *Pipeline(transforms.after_item).fs, *Pipeline(transforms.after_batch).fs]:
        # An affine transform notes its last batch's set in `split_idx`, and runs on both.
        if transform.split_idx == 0 and not isinstance(transform, augment.AffineCoordTfm):
            continue
        if (described := _described(transform)) is None:
            return None
        steps += described
    return steps


def _described(transform: Transform) -> list[Step] | None:
    kind = type(transform)  # a subclass may do anything
    if kind is OpenImage:
        return [{"step": "grey"}] if transform.grey else []
    if kind is Preprocess:
        return transform.preprocessing.steps() if hasattr(transform.preprocessing, "steps") else None
    if kind is augment.Resize:
        return [_resize(transform, transform.size, transform.method, _PADDING[transform.pad_mode])]
    if kind is augment.RandomResizedCrop:
        extra = math.ceil(max(transform.size) * transform.val_xtra / 8) * 8
        return [_resize(transform, [side + extra for side in transform.size], "squish"), _crop(transform)]
    if kind in (augment.CropPad, augment.RandomCrop):
        return [_crop(transform, _PADDING[getattr(transform, "pad_mode", "zeros")])]
    if kind is ToTensor or (kind is Transform and transform.name.startswith("noop")):
        return []
    if kind is IntToFloatTensor:
        return [{"step": "tensor", "divisor": transform.div}]
    if kind is Normalize:
        return [
            {"step": "normalize", "mean": transform.mean.flatten().tolist(), "std": transform.std.flatten().tolist()}
        ]
    if kind is augment.RandomResizedCropGPU and (transform.mode, transform.valid_scale) == ("bilinear", 1):
        return [{"step": "resample", "size": list(transform.size), "align_corners": True, "ratios": transform.ratio}]
    if isinstance(transform, augment.AffineCoordTfm) and kind.__module__ == augment.__name__:
        if transform.cp_size is None:
            return []
        step = {"step": "resample", "size": list(transform.cp_size), "align_corners": bool(transform.align_corners)}
        return [step] if transform.mode == "bilinear" else None
    return None


def _resize(transform: Transform, size: Any, method: str, padding: str = "constant") -> Step:
    """fastai keeps an item's size as width and height."""
    interpolation = Image.Resampling(transform.mode).name.lower()
    return {
        "step": "resize",
        "size": [size[1], size[0]],
        "method": method,
        "padding": padding,
        "interpolation": interpolation,
    }


def _crop(transform: Transform, padding: str = "constant") -> Step:
    return {"step": "crop", "size": [transform.size[1], transform.size[0]], "padding": padding}
