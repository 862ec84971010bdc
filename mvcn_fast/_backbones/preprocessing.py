"""From a photo to a network's input: as any function, or as steps that a folder can hold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.images import open_image
from mvcn_fast._photos.steps import Pipeline

Transform = Callable[[Any], Tensor]
"""From a PIL image to a tensor, as in torchvision."""
Step = Mapping[str, Any]
"""As JSON holds it. `Pipeline` runs it."""
ASSUMABLE = ("size", "mean", "std")


class Preprocessing(Protocol):
    def __call__(self, photo: Any) -> Tensor:
        """The input for a path, bytes, a PIL image or an array."""

    def steps(self) -> list[Step] | None:
        """Its exact description, if it knows one."""


@dataclass(frozen=True, eq=False)
class Transformed:
    """Any function of a PIL image, as a `Preprocessing`."""

    transform: Transform

    def __call__(self, photo: Any) -> Tensor:
        if not isinstance(result := self.transform(open_image(photo)), Tensor):
            raise MVCNError(f"`transform` must turn a PIL image into a tensor, but it gave {type(result).__name__}")
        return result

    def steps(self) -> None:
        return None


def first_of(preprocessing: Any) -> Preprocessing:
    """Return the first backbone's part of a preprocessing for two, and any other as it is."""
    return both.first if (both := getattr(preprocessing, "both", None)) else preprocessing


def probe_image(size: tuple[int, int] | None = None) -> Image.Image:
    """Smooth colours, which show a different crop and hide a different rounding."""
    knots = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(knots).resize(size or (480, 360), Image.Resampling.BICUBIC)


def resizes(preprocessing: Transform) -> bool:
    """Whether photos of different sizes give inputs of one size."""
    return preprocessing(probe_image((480, 360))).shape == preprocessing(probe_image((300, 400))).shape


def black_and_white(preprocessing: Transform) -> tuple[Tensor, Tensor]:
    """What black and white become, per channel."""
    black, white = (preprocessing(Image.new("RGB", (256, 256), colour)) for colour in ("black", "white"))
    return black.reshape(len(black), -1).float().mean(1), white.reshape(len(white), -1).float().mean(1)


class Steps:
    """A `Preprocessing` from its description."""

    def __init__(self, steps: Sequence[Step], assumed: Sequence[str] = ()) -> None:
        self._steps = list(steps)
        self.assumed = tuple(assumed)
        """Those of `ASSUMABLE` that neither the model nor the user stated. A save settles them."""
        self._pipeline = Pipeline(steps)

    def __call__(self, photo: Any) -> Tensor:
        return torch.from_numpy(self._pipeline(open_image(photo)))

    def steps(self) -> list[Step]:
        return self._steps


def timm_steps(config: Mapping[str, Any], assumed: Sequence[str] = ()) -> Steps:
    """timm's evaluation transform for a data configuration."""
    grey = [{"step": "grey"}] if config["input_size"][0] == 1 else []
    return Steps([*grey, {"step": "timm", **config}], assumed)


Augmentation = Callable[[Image.Image], Image.Image]


def crop_and_flip(image: Image.Image) -> Image.Image:
    """The default. Colours stay, and so does the size, unless it is more than any model needs."""
    draws = torch.rand(5).tolist()
    width, height = (side * (0.7 + 0.3 * draw) for side, draw in zip(image.size, draws[:2], strict=True))
    left, top = draws[2] * (image.width - width), draws[3] * (image.height - height)
    shrink = max(1, min(image.size) // 512)
    size = image.width // shrink, image.height // shrink
    image = image.resize(size, box=(left, top, left + width, top + height), reducing_gap=2)
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if draws[4] < 0.5 else image


def paper_augmentation(
    size: Sequence[int], min_scale: float = 0.08, flip: bool = True, interpolation: str = "bilinear"
) -> Augmentation:
    """Kim and Choi's random crop to `size`, colour jitter and flip."""
    crop = transforms.RandomResizedCrop(
        size, (min_scale, 1.0), interpolation=transforms.InterpolationMode(interpolation)
    )
    jitter = transforms.ColorJitter(brightness=0.4, contrast=0.4, saturation=0.4)
    return transforms.Compose([crop, jitter, transforms.RandomHorizontalFlip(0.5 if flip else 0.0)])
