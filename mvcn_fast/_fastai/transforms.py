"""The fastai transforms of our Learners."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from fastai.torch_core import TensorImage
from fastai.vision.core import PILImage, PILImageBW
from fasttransform import Transform, compose_tfms

from mvcn_fast._backbones import preprocessing
from mvcn_fast._backbones.classes import Classes
from mvcn_fast._backbones.preprocessing import Augmentation
from mvcn_fast._fastai.columns import Columns
from mvcn_fast._photos.images import open_image, plain_photo
from mvcn_fast._photos.pixels import from_array
from mvcn_fast._photos.samples import Sample


class Opener(Transform):
    """The first step, from any item to an image."""

    input_types = object  # or `learn.predict` would skip this step for an image that is already open
    columns = Columns()

    def photo(self, item: Any) -> Any:
        if isinstance(item, pd.Series):
            return self.columns.photo(item)
        source = item.image if isinstance(item, Sample) else item
        return plain_photo(source() if callable(source) else source)


class OpenImage(Opener):
    """`PILImage.create`, but upright and for every kind of photo."""

    min_side: int | None = None  # as for `open_image`
    centre = False
    pixel_bits: int | None = None

    def __init__(self, grey: bool = False) -> None:
        super().__init__()
        self.grey = grey

    def encodes(self, item: Any) -> PILImage:
        image = open_image(self.photo(item), self.min_side, self.centre, self.pixel_bits)
        return PILImageBW(image.convert("L")) if self.grey else PILImage(image)


class OpenAsBase(Opener):
    """Opens a file with the base Learner's own steps, for those that change the pixels as they do so."""

    def __init__(self, steps: list[Transform]) -> None:
        super().__init__()
        self.steps = steps

    def encodes(self, item: Any) -> Any:
        if isinstance(source := self.photo(item), (str, Path)):
            return compose_tfms(Path(source), self.steps)
        with TemporaryDirectory() as folder:
            file = Path(folder, "image.png")
            if isinstance(source, bytes):
                file.write_bytes(source)
            else:  # with any transparency, as its own file would have it
                image = from_array(source) if isinstance(source, np.ndarray) else source
                (image if getattr(image, "mode", "") in ("L", "LA", "RGBA") else open_image(image)).save(file)
            return compose_tfms(file, self.steps)


class Augment(Transform):
    split_idx = 0

    def __init__(self, augmentation: Augmentation) -> None:
        super().__init__()
        self.augmentation = augmentation

    def encodes(self, image: PILImage) -> PILImage:
        return PILImage(self.augmentation(image))


class Preprocess(Transform):
    """A torchvision-style transform, which `show_results` can undo."""

    order = 5

    def __init__(self, function: preprocessing.Transform) -> None:
        super().__init__()
        self.preprocessing = function

    def encodes(self, image: PILImage) -> TensorImage:
        return self.preprocessing(image).as_subclass(TensorImage)

    def decodes(self, image: TensorImage) -> TensorImage:
        both = getattr(self.preprocessing, "both", None)
        image, shown = (image[:3], both.second) if both else (image, self.preprocessing)
        levels = preprocessing.black_and_white(shown)
        black, white = (level.view(-1, *[1] * (image.ndim - 1)) for level in levels)
        return (255 * (image - black) / (white - black)).round().clamp(0, 255).to(torch.uint8)


def label_of(sample: Sample | Path | str) -> str:
    """For a bare path, as in `dls.test_dl(files, with_labels=True)`, its folder's name."""
    return sample.label if isinstance(sample, Sample) else Path(sample).parent.name


class ReadLabel(Transform):
    """An item's label as the model spells it, so that a folder `Orange` means the class `orange`."""

    input_types = object

    def __init__(self, columns: Columns, classes: Classes) -> None:
        super().__init__()
        self.columns, self.classes = columns, classes

    def encodes(self, item: Any) -> str:
        label = self.columns.label(item) if isinstance(item, pd.Series) else label_of(item)
        return self.classes.names[self.classes.row_of([label])[label]]


class Transforms(NamedTuple):
    """From an item to an image, from there to a tensor, and for a whole batch."""

    opening: list[Transform]
    after_item: list[Transform]
    after_batch: list[Transform]

    @property
    def columns(self) -> Columns:
        return self.opening[0].columns
