"""The fastai transforms of our Learners. Files from `learn.export` name these classes, so they never move."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from fastai.data.core import DataLoaders
from fastai.torch_core import TensorImage
from fastai.vision.core import PILImage, PILImageBW
from fasttransform import Transform, compose_tfms
from PIL import Image
from torch import Tensor

from mvcn_fast._errors import MVCNError
from mvcn_fast._files.images import open_image
from mvcn_fast._files.listing import Sample
from mvcn_fast._models.preprocessing import Preprocessing, black_and_white, crop_and_flip

Augmentation = Callable[[Image.Image], Image.Image]


class OpenImage(Transform):
    """`PILImage.create`, but upright and for every kind of photo."""

    input_types = object  # or `learn.predict` would skip this step for an image that is already open

    def __init__(self, grey: bool = False) -> None:
        super().__init__()
        self.grey = grey

    def encodes(self, item: Any) -> PILImage:
        source = item.image if isinstance(item, Sample) else item
        source = source() if callable(source) else source
        image = open_image(PILImage.create(source) if isinstance(source, Tensor) else source)
        return PILImageBW(image.convert("L")) if self.grey else PILImage(image)


class OpenAsBase(Transform):
    """Opens a file with the base Learner's own steps, for those that change the pixels as they do so."""

    input_types = object

    def __init__(self, steps: list[Transform]) -> None:
        super().__init__()
        self.steps = steps

    def encodes(self, item: Any) -> Any:
        source = item.image if isinstance(item, Sample) else item
        if isinstance(source, (str, Path)):
            return compose_tfms(Path(source), self.steps)
        with TemporaryDirectory() as folder:
            OpenImage()(item).save(file := Path(folder, "image.png"))
            return compose_tfms(file, self.steps)


class Augment(Transform):
    split_idx = 0

    def __init__(self, augmentation: Augmentation) -> None:
        super().__init__()
        self.augmentation = augmentation

    def encodes(self, image: PILImage) -> PILImage:
        return PILImage(self.augmentation(image))


class Preprocess(Transform):
    """A torchvision-style transform, which `show_results` can undo. `split_idx` limits it to one of the two sets."""

    order = 5

    def __init__(self, preprocessing: Preprocessing, split_idx: int | None = None) -> None:
        super().__init__(split_idx=split_idx)
        self.preprocessing = preprocessing

    def encodes(self, image: PILImage) -> TensorImage:
        if not isinstance(result := self.preprocessing(image), Tensor):
            raise MVCNError(f"`transform` must turn a PIL image into a tensor, but it gave {type(result).__name__}")
        return result.as_subclass(TensorImage)

    def decodes(self, image: TensorImage) -> TensorImage:
        black, white = (level.view(-1, *[1] * (image.ndim - 1)) for level in black_and_white(self.preprocessing))
        return (255 * (image - black) / (white - black)).round().clamp(0, 255).to(torch.uint8)


def label_of(sample: Sample | Path | str) -> str:
    """For a bare path, as in `dls.test_dl(files, with_labels=True)`, its folder's name."""
    return sample.label if isinstance(sample, Sample) else Path(sample).parent.name


class Transforms(NamedTuple):
    """From an item to an image, from there to a tensor, and for a whole batch."""

    opening: list[Transform]
    after_item: list[Transform]
    after_batch: list[Transform]


def plain_transforms(preprocessing: Preprocessing) -> Transforms:
    # By keyword: a Transform takes a lone function with a `self` argument for a method to add to its class.
    return Transforms([OpenImage()], [Augment(crop_and_flip), Preprocess(preprocessing=preprocessing)], [])


def preprocessing_of(dls: DataLoaders) -> Preprocessing:
    """All that `dls` does to a validation image, as one function."""
    return lambda image: dls.test_dl([image], num_workers=0).one_batch()[0][0].as_subclass(Tensor).cpu()
