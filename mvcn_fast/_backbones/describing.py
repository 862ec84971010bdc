"""Find out what any preprocessing does, by trying it on test images."""

from collections.abc import Callable, Iterator
from io import IOBase
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mvcn_fast._backbones.pixel_depth import bits_of
from mvcn_fast._backbones.preprocessing import (
    Preprocessing,
    Step,
    Transform,
    black_and_white,
    first_of,
    probe_image,
    resizes,
    timm_steps,
)
from mvcn_fast._photos.images import Openable, open_image
from mvcn_fast._photos.pixels import ANY_BITS, side_for


def steps_for(preprocessing: Preprocessing) -> list[Step] | None:
    """Steps that give what `preprocessing` gives, or None where there are none."""
    if (steps := preprocessing.steps()) is not None:
        return steps
    if resizes(preprocessing):
        config = timm_config(preprocessing)
        return None if config is None else timm_steps(config).steps()
    if (config := timm_config(preprocessing, (64, 48))) is None:
        return None
    grey = [{"step": "grey"}] if config["input_size"][0] == 1 else []
    scaling = {"step": "normalize", "mean": config["mean"], "std": config["std"]}
    return [*grey, {"step": "tensor", "divisor": 255}, scaling]


def timm_config(preprocessing: Preprocessing, photo_size: tuple[int, int] | None = None) -> dict[str, Any] | None:
    """The timm data configuration that gives what `preprocessing` gives, or None where there is none.

    timm always resizes. A preprocessing that does not has a configuration only for photos of one `photo_size`.
    """
    if (steps := preprocessing.steps()) and steps[-1]["step"] == "timm":
        return {key: value for key, value in steps[-1].items() if key != "step"}
    if photo_size is None and not resizes(preprocessing):
        return None
    # At 3 to 1, resizing before or after the crop gives the same whole pixels.
    image = probe_image(photo_size or (720, 240))
    wanted = preprocessing(image)

    # Black and white give away the normalisation; the geometry is found by trying.
    black, white = black_and_white(preprocessing)
    std = 1 / (white - black)
    if wanted.ndim != 3 or len(wanted) not in (1, 3) or not std.isfinite().all():
        return None
    mean_and_std = {"mean": _rounded(-black * std), "std": _rounded(std)}
    configs = [{**geometry, **mean_and_std} for geometry in _geometries(wanted.shape)]
    errors = [((timm_steps(config)(image) - wanted) * std[:, None, None]).abs().mean() for config in configs]
    best = int(torch.stack(errors).argmin())
    return configs[best] if errors[best] < 1 / 255 else None


def prepare_alike(first: Preprocessing, second: Preprocessing, photo_size: tuple[int, int] | None = None) -> bool:
    """Whether both give the same input, as closely as `steps_for` describes one."""
    image = probe_image(photo_size or (720, 240))
    with torch.random.fork_rng(devices=[]):  # so that random ones draw alike
        ours = first(image)
    with torch.random.fork_rng(devices=[]):
        theirs, (black, white) = second(image), black_and_white(first)
    return ours.shape == theirs.shape and bool(
        (ours - theirs).abs().float().mean() <= (white - black).abs().max() / 255
    )


def _geometries(shape: torch.Size) -> Iterator[dict[str, Any]]:
    side = shape[-1]
    resized_sides = range(side, side * 4 // 3 + 1)
    for resized, mode, interpolation in product(resized_sides, ("center", "squash"), ("bilinear", "bicubic")):
        # timm resizes to floor(side / crop_pct), so aim a little above the whole number.
        crop_pct = 1.0 if resized == side else round(side / (resized + 0.1), 5)
        yield {"input_size": tuple(shape), "crop_pct": crop_pct, "crop_mode": mode, "interpolation": interpolation}


def _rounded(values: Tensor) -> tuple[float, ...]:
    return tuple(round(value, 5) + 0.0 for value in values.tolist())


# Halving pure noise changes an input by 0.2 to 0.55 of its spread where the input is a smooth resize of most of the
# photo, and by more than this where it zooms in, crops the photo's own pixels or skips some.
_UNCHANGED = 0.6


class Detail(NamedTuple):
    """The arguments of `open_image`."""

    min_side: int | None = None
    centre: bool = False


def detail_used(preprocessing: Transform) -> Detail:
    """All of it, unless a smaller copy of a photo gives the same input."""
    preprocessing = first_of(preprocessing)  # the memory knows a photo by that backbone's features
    try:
        with torch.random.fork_rng(devices=[]):
            side = side_for(preprocessing(probe_image()).shape[-2:])
            pixels = np.random.default_rng(0).integers(0, 256, (2 * side, 2 * side), dtype=np.uint8)
            noise = Image.fromarray(pixels).convert("RGB")
            whole, halved = preprocessing(noise).float(), preprocessing(noise.reduce(2)).float()
            if whole.shape != halved.shape or not _spread(whole - halved) < _UNCHANGED * _spread(whole):
                return Detail()
            strip = probe_image((side, side // 8))
            marked = strip.copy()
            marked.paste("white", (0, 0, side // 8, side // 8))
            return Detail(side, torch.equal(preprocessing(strip), preprocessing(marked)))
    except Exception:  # a user's function that takes only their own photos
        return Detail()


def opener_for(preprocessing: Any) -> Callable[[Any], Any]:
    """From a file to what `preprocessing` needs of it. It raises for an unreadable one, and is safe in threads."""
    if getattr(preprocessing, "reads_files", False):
        return _checked
    detail, bits = detail_used(preprocessing), bits_of(preprocessing)

    def opened(photo: Any) -> Any:
        is_lazy = callable(photo) or isinstance(photo, Tensor | dict | IOBase)  # the preprocessing would miss the bits
        return open_image(photo, *detail, bits) if isinstance(photo, Openable) or (bits and is_lazy) else photo

    return opened


def _checked(photo: Any) -> Any:
    if isinstance(photo, Openable):
        open_image(photo, min_side=1, bits=ANY_BITS)
    return photo


def _spread(values: torch.Tensor) -> float:
    """Within each channel."""
    return float(values.flatten(-2).std(-1).mean())
