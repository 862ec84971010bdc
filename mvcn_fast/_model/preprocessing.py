"""From a photo to a network's input: as any function, or as steps that a folder can hold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any, Protocol

import numpy as np
import timm.data
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision import transforms
from torchvision.transforms import functional

from mvcn_fast._data.images import open_image
from mvcn_fast._errors import MVCNError

Transform = Callable[[Any], Tensor]
"""From a PIL image to a tensor, as in torchvision."""
Step = Mapping[str, Any]
"""As JSON holds it. `_KINDS` has the kinds."""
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
        self._functions = [_function(**step) for step in steps]

    def __call__(self, photo: Any) -> Tensor:
        value: Any = open_image(photo)
        for function in self._functions:
            value = function(value)
        return value

    def steps(self) -> list[Step]:
        return self._steps


def timm_steps(config: Mapping[str, Any], assumed: Sequence[str] = ()) -> Steps:
    """timm's evaluation transform for a data configuration."""
    grey = [{"step": "grey"}] if config["input_size"][0] == 1 else []
    return Steps([*grey, {"step": "timm", **config}], assumed)


def _function(step: str, **arguments: Any) -> Callable[[Any], Any]:
    return timm.data.create_transform(**arguments) if step == "timm" else partial(_KINDS[step], **arguments)


def _crop(image: Image.Image, size: Sequence[int], padding: str, round_down: bool = True) -> Image.Image:
    """The centre, padded where the image is smaller."""
    height, width = size
    left, top = (spare // 2 if round_down else int(spare / 2) for spare in (image.width - width, image.height - height))
    right, bottom = left + width, top + height
    missing = [max(0, side) for side in (-left, -top, right - image.width, bottom - image.height)]
    inside = image.crop((max(0, left), max(0, top), min(right, image.width), min(bottom, image.height)))
    return functional.pad(inside, missing, padding_mode=padding) if any(missing) else inside


def _resize(image: Image.Image, size: Sequence[int], method: str, padding: str, interpolation: str) -> Image.Image:
    height, width = size
    if method != "squish":
        scale = {"crop": min, "pad": max}[method](image.width / width, image.height / height)
        image = _crop(image, (int(scale * height), int(scale * width)), padding, round_down=False)
    return image.resize((width, height), Image.Resampling[interpolation.upper()])


def _resample(image: Tensor, size: Sequence[int], align_corners: bool, ratios: Sequence[float] | None = None) -> Tensor:
    """A bilinear resize of the tensor, after a crop to a width over height within `ratios`."""
    height, width = image.shape[1:]
    if ratios is not None:
        rows = int(width / ratios[0]) if width / height < ratios[0] else height
        columns = int(height * ratios[1]) if width / height > ratios[1] else width
        image = functional.crop(image, (height - rows) // 2, (width - columns) // 2, rows, columns)
    batch = image[None]
    if (shrink := min(side / wanted for side, wanted in zip(image.shape[1:], size, strict=True)) / 2) > 1:
        batch = F.interpolate(batch, scale_factor=1 / shrink, mode="area", recompute_scale_factor=True)
    return F.interpolate(batch, tuple(size), mode="bilinear", align_corners=align_corners)[0]


def _tensor(image: Image.Image, divisor: float) -> Tensor:
    return functional.pil_to_tensor(image).float() / divisor


def _normalize(image: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    return (image - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]


_KINDS: dict[str, Callable[..., Any]] = {
    "grey": methodcaller("convert", "L"),
    "crop": _crop,
    "resize": _resize,
    "tensor": _tensor,
    "resample": _resample,
    "normalize": _normalize,
}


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
