"""A checkpoint of the paper's authors (bigdata-inha/Zero-Base-GFSL), restated as timm's trainer would have saved it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor

from mvcn_fast._common.errors import MVCNError

_FEW_SHOT = ("rfs-resnet12", "rfs-resnet18", "resnet12", "resnet12-wide")  # all are our `resnet12`, in other sizes
_STANDARD = ("resnet18", "resnet50")
_HEAD = "classifier.linear."
# The few-shot encoders without "rfs" have one block a stage, and do not number it.
_BLOCK = re.compile(r"encoder\.layer(\d+)\.(?:(\d+)\.)?(\w+)\.(.+)")
_LAYERS = {
    "conv1": "body.0",
    "bn1": "body.1",
    "conv2": "body.3",
    "bn2": "body.4",
    "conv3": "body.6",
    "bn3": "body.7",
    "downsample": "shortcut",
}


def is_paper_checkpoint(settings: Mapping[str, Any]) -> bool:
    return "model_sd" in settings and isinstance(args := settings.get("model_args"), Mapping) and "encoder" in args


def in_timms_terms(
    source: Path, weights: Mapping[str, Tensor], settings: Mapping[str, Any]
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The weights under timm's keys, and the settings that state their architecture and preprocessing."""
    encoder, head = (settings["model_args"].get(part) for part in ("encoder", "classifier"))
    if encoder not in (known := (*_FEW_SHOT, *_STANDARD)):
        raise MVCNError(f"{source} has the encoder {encoder!r}: of that layout, only {', '.join(known)} can be opened")
    if head != "linear-classifier" or f"{_HEAD}weight" not in weights:
        raise MVCNError(f"{source} has no linear head: use a checkpoint that was pretrained with `linear-classifier`")
    noted = _preprocessing(settings, encoder)
    if encoder in _STANDARD:
        renamed = {key.removeprefix("encoder.").replace(_HEAD, "fc."): tensor for key, tensor in weights.items()}
        return renamed, {"arch": encoder, **noted}
    renamed, sizes = _as_resnet12(source, weights)
    return renamed, {"arch": "resnet12", "model_kwargs": sizes, **noted}


def _as_resnet12(source: Path, weights: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, list[int]]]:
    """Their blocks are numbered within a stage, and ours throughout. A key that fits no block is left to be refused."""
    found = {key: match for key in weights if (match := _BLOCK.fullmatch(key)) and match[3] in _LAYERS}
    places = {key: (int(match[1]), int(match[2] or 0)) for key, match in found.items()}
    widths = {places[key][0]: len(weights[key]) for key in found if key.endswith("conv1.weight")}
    if not widths:
        raise MVCNError(f"{source} lacks the layers of the encoder that it names: download it again")
    blocks, stages = sorted(set(places.values())), sorted(widths)
    ours = {key: f"stages.{blocks.index(places[key])}.{_LAYERS[match[3]]}.{match[4]}" for key, match in found.items()}
    renamed = {ours.get(key, key.replace(_HEAD, "head.fc.")): tensor for key, tensor in weights.items()}
    depths = [sum(block[0] == stage for block in blocks) for stage in stages]
    return renamed, {"widths": [widths[stage] for stage in stages], "depths": depths}


def _preprocessing(settings: Mapping[str, Any], encoder: str) -> dict[str, Any]:
    """Their reader of class folders takes its sizes from the configuration, and their other readers fix them."""
    size, box = 84, 92
    if settings.get("train_dataset", "image-folder" if encoder in _STANDARD else None) == "image-folder":
        given = settings.get("train_dataset_args") or {}
        size = given.get("image_size", 224)
        box = given.get("box_size", 256) or size
    levels = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
    return {"val_crop_size": size, "val_resize_size": box, "interpolation": "bilinear", **levels}
