"""From a photo to a model's input, and back from any such function to timm's description of it."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import timm.data
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms

Preprocessing = Callable[[Any], Tensor]


def timm_preprocessing(config: dict[str, Any]) -> Preprocessing:
    """timm's evaluation transform for a data configuration, on RGB images."""
    transform = timm.data.create_transform(**config)
    if config["input_size"][0] == 1:
        transform.transforms.insert(0, transforms.Grayscale())
    return transform


def input_config(model: nn.Module) -> dict[str, Any]:
    """A timm model's data configuration. From 1.0.31, timm can follow the model's `img_size` and `in_chans`."""
    return getattr(timm.data, "resolve_input_data_config", timm.data.resolve_model_data_config)(model)


def model_preprocessing(model: nn.Module) -> Preprocessing:
    return timm_preprocessing(input_config(model))


def crop_and_flip(image: Image.Image) -> Image.Image:
    """The default augmentation. Colours stay, and so does the size, unless it is more than any model needs."""
    draws = torch.rand(5).tolist()
    width, height = (side * (0.7 + 0.3 * draw) for side, draw in zip(image.size, draws[:2], strict=True))
    left, top = draws[2] * (image.width - width), draws[3] * (image.height - height)
    shrink = max(1, min(image.size) // 512)
    size = image.width // shrink, image.height // shrink
    image = image.resize(size, box=(left, top, left + width, top + height), reducing_gap=2)
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if draws[4] < 0.5 else image


def probe_image(size: tuple[int, int] = (480, 360)) -> Image.Image:
    """Smooth colours, which show a different crop and hide a different rounding."""
    knots = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(knots).resize(size, Image.Resampling.BICUBIC)


def black_and_white(preprocessing: Preprocessing) -> tuple[Tensor, Tensor]:
    """What black and white become, per channel."""
    black, white = (preprocessing(Image.new("RGB", (256, 256), colour)) for colour in ("black", "white"))
    return black.reshape(len(black), -1).float().mean(1), white.reshape(len(white), -1).float().mean(1)


def describe_preprocessing(preprocessing: Preprocessing, model: nn.Module) -> dict[str, Any] | None:
    """The timm data configuration that gives what `preprocessing` gives, or None where there is none."""
    image = probe_image((720, 240))  # at 3 to 1, resizing before or after the crop gives the same whole pixels
    wanted = preprocessing(image)
    if hasattr(model, "pretrained_cfg"):
        own = input_config(model)
        if torch.equal(timm_preprocessing(own)(image), wanted):
            return own

    # Black and white give away the normalisation; the geometry is found by trying.
    black, white = black_and_white(preprocessing)
    std = 1 / (white - black)
    if wanted.ndim != 3 or len(wanted) not in (1, 3) or not std.isfinite().all():
        return None
    mean_and_std = {"mean": _rounded(-black * std), "std": _rounded(std)}
    configs = [{**geometry, **mean_and_std} for geometry in _geometries(wanted.shape)]
    errors = [((timm_preprocessing(config)(image) - wanted) * std[:, None, None]).abs().mean() for config in configs]
    best = int(torch.stack(errors).argmin())
    return configs[best] if errors[best] < 1 / 255 else None


def _geometries(shape: torch.Size) -> Iterator[dict[str, Any]]:
    side = shape[-1]
    resized_sides = range(side, side * 4 // 3 + 1)
    for resized, mode, interpolation in product(resized_sides, ("center", "squash"), ("bilinear", "bicubic")):
        # timm resizes to floor(side / crop_pct), so aim a little above the whole number.
        crop_pct = 1.0 if resized == side else round(side / (resized + 0.1), 5)
        yield {"input_size": tuple(shape), "crop_pct": crop_pct, "crop_mode": mode, "interpolation": interpolation}


def _rounded(values: Tensor) -> tuple[float, ...]:
    return tuple(round(value, 5) + 0.0 for value in values.tolist())
