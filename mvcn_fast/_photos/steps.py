"""From a photo to a network's input, on Pillow and NumPy alone, so that ONNX files need no torch."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import methodcaller
from typing import Any

import numpy as np
from PIL import Image

from mvcn_fast._photos.images import open_image
from mvcn_fast._photos.pixels import side_for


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

    def __call__(self, photo: Any, bits: int | None = None) -> np.ndarray:
        min_side = None if self.interpolation == "nearest" else side_for(self.input_size[1:])
        return self.transform(open_image(photo, min_side, self.crop_mode == "center", bits))

    def transform(self, image: Image.Image) -> np.ndarray:
        """The same bits as timm gives for `image`."""
        channels, height, width = self.input_size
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

    def __call__(self, photo: Any, bits: int | None = None) -> np.ndarray:
        return Pipeline(self.steps)(open_image(photo, self.min_side, self.centre, bits))


class Pipeline:
    """From an opened image to an array of channels, height and width, by steps of `_KINDS` or `timm`."""

    def __init__(self, steps: Sequence[Mapping[str, Any]]) -> None:
        self._functions = [_function(**step) for step in steps]

    def __call__(self, value: Any) -> np.ndarray:
        for function in self._functions:
            value = function(value)
        return value


def _function(step: str, **arguments: Any) -> Callable[[Any], Any]:
    return Inputs(**arguments).transform if step == "timm" else partial(_KINDS[step], **arguments)


def _both(image: Image.Image, first: Sequence[Mapping[str, Any]], second: Sequence[Mapping[str, Any]]) -> np.ndarray:
    small, large = Pipeline(first)(image), Pipeline(second)(image)
    spare = [(0, side - own) for side, own in zip(large.shape[1:], small.shape[1:], strict=True)]
    return np.concatenate([large, np.pad(small, [(0, 0), *spare])])


def _crop(image: Image.Image, size: Sequence[int], padding: str, round_down: bool = True) -> Image.Image:
    """The centre, padded where the image is smaller."""
    spares = [side - wanted for side, wanted in zip((image.height, image.width), size, strict=True)]
    top, left = (spare // 2 if round_down else int(spare / 2) for spare in spares)
    inside = image.crop((max(0, left), max(0, top), min(left + size[1], image.width), min(top + size[0], image.height)))
    if min(spares) >= 0:
        return inside
    pixels = np.asarray(inside)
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


@lru_cache(16)
def _bands(*arguments: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """`resampling`, as the places and weights of each row's few entries. Whole matrices take several times as long."""
    left, right = resampling(*arguments)
    bands = []
    for matrix in (left, right.T):
        places = np.argsort(matrix == 0, kind="stable")[:, : np.count_nonzero(matrix, axis=1).max()]
        bands.append((places.T.copy(), np.take_along_axis(matrix, places, 1).T.copy()))
    return bands


def _resample(
    pixels: np.ndarray, size: Sequence[int], align_corners: bool, ratios: Sequence[float] | None = None
) -> np.ndarray:
    rows, columns = _bands(pixels.shape[1:], tuple(size), align_corners, ratios and tuple(ratios))
    pixels = np.einsum("ckhw,kh->chw", pixels.take(rows[0], 1), rows[1])
    return np.einsum("chkw,kw->chw", pixels.take(columns[0], 2), columns[1])


def _tensor(image: Image.Image, divisor: float) -> np.ndarray:
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).astype(np.float32, order="C") / divisor


def _normalize(pixels: np.ndarray, mean: Sequence[float], std: Sequence[float]) -> np.ndarray:
    return (pixels - np.array(mean, np.float32)[:, None, None]) / np.array(std, np.float32)[:, None, None]


_KINDS: dict[str, Callable[..., Any]] = {
    "both": _both,
    "grey": methodcaller("convert", "L"),
    "crop": _crop,
    "resize": _resize,
    "tensor": _tensor,
    "resample": _resample,
    "normalize": _normalize,
}
