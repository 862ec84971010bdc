"""From a photo to an ONNX file's input, on Pillow and NumPy alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from mvcn_fast._data.images import open_image
from mvcn_fast._data.pixels import side_for


@dataclass(frozen=True)
class Inputs:
    """timm's evaluation transform. The fields are the keys of an ONNX file's `preprocessing`."""

    input_size: Sequence[int]
    mean: Sequence[float]
    std: Sequence[float]
    interpolation: str = "bilinear"
    crop_pct: float = 0.875
    crop_mode: str = "center"
    round_down: bool = False
    """Where the centre lies between two pixels. timm rounds to the even one, and transformers down."""

    def __call__(self, photo: Any) -> np.ndarray:
        channels, height, width = self.input_size
        min_side = None if self.interpolation == "nearest" else side_for((height, width))
        image = open_image(photo, min_side, centre=self.crop_mode == "center")
        image = image.convert("L") if channels == 1 else image
        image = image.resize(self._resized(*image.size), Image.Resampling[self.interpolation.upper()])
        border = tuple(round(255 * level) if self.crop_mode == "border" else 0 for level in self.mean)
        cropped = Image.new(image.mode, (width, height), border[:channels])
        cropped.paste(image, (self._offset(image.width, width), self._offset(image.height, height)))
        return _normalize(_tensor(cropped, 255), self.mean, self.std)

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        rows, columns = (math.floor(side / self.crop_pct) for side in self.input_size[1:])
        if self.crop_mode == "squash":
            return columns, rows
        if self.crop_mode != "border" and rows == columns:  # torchvision rounds down, and timm to the nearest
            return int(rows * width / min(width, height)), int(rows * height / min(width, height))
        ratio = (max if self.crop_mode == "border" else min)(width / columns, height / rows)
        return max(1, round(width / ratio)), max(1, round(height / ratio))

    def _offset(self, side: int, wanted: int) -> int:
        if side < wanted:
            return (wanted - side) // 2
        return -((side - wanted) // 2 if self.round_down else round((side - wanted) / 2))


@dataclass(frozen=True)
class ExactInputs:
    """A saved folder's steps, for transforms that timm's can only come near. These are the keys of `exact_inputs`."""

    steps: Sequence[Mapping[str, Any]]
    min_side: int | None = None
    centre: bool = False

    def __call__(self, photo: Any) -> np.ndarray:
        return _applied(self.steps, open_image(photo, self.min_side, self.centre))


def _applied(steps: Sequence[Mapping[str, Any]], value: Any) -> np.ndarray:
    for step in steps:
        value = _KINDS[step["step"]](value, **{key: each for key, each in step.items() if key != "step"})
    return value


def _both(image: Image.Image, first: Sequence[Mapping[str, Any]], second: Sequence[Mapping[str, Any]]) -> np.ndarray:
    small, large = _applied(first, image), _applied(second, image)
    spare = [(0, side - own) for side, own in zip(large.shape[1:], small.shape[1:], strict=True)]
    return np.concatenate([large, np.pad(small, [(0, 0), *spare])])


def _crop(image: Image.Image, size: Sequence[int], padding: str, round_down: bool = True) -> Image.Image:
    spares = [side - wanted for side, wanted in zip((image.height, image.width), size, strict=True)]
    top, left = (spare // 2 if round_down else int(spare / 2) for spare in spares)
    pixels = np.asarray(image)[max(0, top) : top + size[0], max(0, left) : left + size[1]]
    missing = [(max(0, -start), max(0, start - spare)) for start, spare in zip((top, left), spares, strict=True)]
    return Image.fromarray(np.pad(pixels, [*missing, (0, 0)][: pixels.ndim], padding))  # type: ignore[call-overload]


def _resize(image: Image.Image, size: Sequence[int], method: str, padding: str, interpolation: str) -> Image.Image:
    height, width = size
    if method != "squish":
        scale = {"crop": min, "pad": max}[method](image.width / width, image.height / height)
        image = _crop(image, (int(scale * height), int(scale * width)), padding, round_down=False)
    return image.resize((width, height), Image.Resampling[interpolation.upper()])


def resampling(
    shape: Sequence[int], size: Sequence[int], align_corners: bool, ratios: Sequence[float] | None = None
) -> list[np.ndarray]:
    """fastai's resize of a batch, as the matrices that multiply an image of `shape` from the left and the right."""
    height, width = kept = list(shape)
    if ratios is not None:
        kept = [min(height, int(width / ratios[0])), min(width, int(height * ratios[1]))]
    shrink = min(side / wanted for side, wanted in zip(kept, size, strict=True)) / 2
    matrices = []
    for whole, side, wanted in zip(shape, kept, size, strict=True):
        matrix = np.eye(side, whole, (whole - side) // 2)
        if shrink > 1:  # it first averages down to twice the size
            fewer = int(side * (1 / shrink))
            spans = [slice(at * side // fewer, math.ceil((at + 1) * side / fewer)) for at in range(fewer)]
            matrix, side = np.stack([matrix[span].mean(0) for span in spans]), fewer
        centres = (np.arange(wanted) + 0.5) * side / wanted - 0.5
        places = np.linspace(0, side - 1, wanted) if align_corners else centres.clip(0, side - 1)
        matrices.append(((1 - abs(places[:, None] - np.arange(side))).clip(0) @ matrix).astype(np.float32))
    return [matrices[0], matrices[1].T]


def _resample(pixels: np.ndarray, **step: Any) -> np.ndarray:
    left, right = resampling(pixels.shape[1:], **step)
    return left @ pixels @ right


def _tensor(image: Image.Image, divisor: float) -> np.ndarray:
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).astype(np.float32, order="C") / divisor


def _normalize(pixels: np.ndarray, mean: Sequence[float], std: Sequence[float]) -> np.ndarray:
    return (pixels - np.array(mean, np.float32)[:, None, None]) / np.array(std, np.float32)[:, None, None]


_KINDS: dict[str, Callable[..., Any]] = {
    "timm": lambda image, **config: Inputs(**config)(image),
    "both": _both,
    "grey": lambda image: image.convert("L"),
    "crop": _crop,
    "resize": _resize,
    "tensor": _tensor,
    "resample": _resample,
    "normalize": _normalize,
}
