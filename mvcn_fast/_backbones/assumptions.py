"""The preprocessing of weights that do not state theirs: what the user gives, and what is assumed."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mvcn_fast._backbones.adapters import Hints, Opened
from mvcn_fast._backbones.describing import timm_config
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.preprocessing import ASSUMABLE, Steps, timm_steps
from mvcn_fast._common.errors import MVCNError

Config = dict[str, Any]
"""timm's data configuration."""
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_SIZE_KEYS = ("input_size", "img_size", "image_size", "val_crop_size")


def usual_for(network: nn.Module, config: Config | None = None) -> Steps:
    """Assume `config`, or else the commonest one, in grey where the network's first convolution takes that."""
    config = config or {"input_size": (3, 224, 224), "crop_pct": 0.875, "interpolation": "bilinear", **IMAGENET}
    if next((tensor.shape[1] for tensor in network.parameters() if tensor.ndim == 4), 3) == 1:
        levels = {key: (sum(config[key]) / 3,) for key in ("mean", "std")}
        config = {**config, **levels, "input_size": (1, *config["input_size"][1:])}
    return timm_steps(config, ASSUMABLE)


def stated_in(settings: Mapping[str, Any]) -> Config:
    """The preprocessing among a trainer's settings. timm's leaves None for the architecture's own."""
    stated = {key: settings[key] for key in ("mean", "std", "crop_pct", "interpolation") if key in settings}
    if stated.get("interpolation") not in ("bilinear", "bicubic", "nearest", "lanczos"):
        stated.pop("interpolation", None)
    if sizes := [settings[key] for key in _SIZE_KEYS if key in settings]:
        size = next(filter(None, sizes), None)
        stated["size"] = (size, size) if isinstance(size, int) else tuple(size[-2:]) if size else None
    if settings.get("val_resize_size") and stated.get("size"):
        stated["crop_pct"] = round(stated["size"][0] / (settings["val_resize_size"] + 0.1), 5)
    return stated


def with_stated(opened: Opened, hints: Hints, noted: Mapping[str, Any] | None = None) -> Opened:
    """`opened`, with the user's size, mean and standard deviation, else the `noted` ones, in its preprocessing."""
    given = {"size": hints.size and (hints.size,) * 2, "mean": hints.mean, "std": hints.std}
    stated = {**(noted or {}), **{key: value for key, value in given.items() if value is not None}}
    if not stated or hints.transform is not None:
        return opened
    own = opened.preprocessing or usual_for(opened.network)
    if not isinstance(own, Steps) or (config := timm_config(own)) is None:
        if any(value is not None for value in given.values()):
            raise MVCNError("this model states its own preprocessing: leave out --size, --mean and --std")
        return opened
    config = _with_changes(config, {key: value for key, value in stated.items() if value is not None})
    return replace(opened, preprocessing=timm_steps(config, [key for key in own.assumed if key not in stated]))


def check_stated(classifier: LabelledNetwork, source: Any, takes_options: bool) -> None:
    """Refuse a file whose preprocessing nobody stated. A module gets its library's, with a warning."""
    if not (isinstance(own := classifier.preprocessing, Steps) and own.assumed):
        return
    likely = _as_options(own.steps()[-1], own.assumed)
    if isinstance(source, Path):
        keywords = ", ".join(f"`{name}=`" for name in own.assumed)
        unscaled = " Training with `ToTensor()` and no `Normalize` means --mean 0 --std 1." * ("mean" in own.assumed)
        first = "" if takes_options else "As a second backbone, open it with `Classifier.load` and pass that. "
        raise MVCNError(
            f"{source} does not say how its photos were prepared, and other values than its training's give wrong "
            f"answers. {first}State them (in Python {keywords} or a `transform=`).{unscaled} "
            f"The usual ones for this architecture are: {likely}"
        )
    if takes_options:
        warnings.warn(
            f"This model does not say how its photos were prepared, so this is assumed: {likely}. "
            "If it was trained otherwise, give those options.",
            stacklevel=1,
        )


def _with_changes(config: Config, changes: Mapping[str, Any]) -> Config:
    channels, *size = config["input_size"]
    changed = {**config, **changes}
    changed["input_size"] = (channels, *changed.pop("size", size))
    for key in ("mean", "std"):
        values = torch.as_tensor(changed[key], dtype=torch.float64).flatten()
        if len(values) not in (1, channels) or not values.isfinite().all() or (key == "std" and values.min() <= 0):
            raise MVCNError(
                f"`{key}` (--{key}) takes one {'positive ' * (key == 'std')}number, or one for each channel"
            )
        if key == "mean" and values.max() > 1:
            raise MVCNError("`mean` and `std` (--mean, --std) are for pixels from 0 to 1: divide both by 255")
        changed[key] = tuple(values.expand(channels).tolist())
    return changed


def _as_options(config: Mapping[str, Any], names: Sequence[str]) -> str:
    values = {**config, "size": config["input_size"][-1:]}
    return " ".join(f"--{name} {','.join(f'{value:.4g}' for value in values[name])}" for name in names)
