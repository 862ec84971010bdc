"""The preprocessing of weights that do not state theirs: what the user gives, what is assumed, and a check of that."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from mvcn_fast._data.images import open_image
from mvcn_fast._data.samples import Sample
from mvcn_fast._errors import MVCNError
from mvcn_fast._model.adapters import Hints, Opened
from mvcn_fast._model.describing import timm_config
from mvcn_fast._model.layers import output_of
from mvcn_fast._model.network import LabelledNetwork
from mvcn_fast._model.preprocessing import ASSUMABLE, Steps, timm_steps

Config = dict[str, Any]
"""timm's data configuration."""
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_LEVELS: list[Config] = [
    _IMAGENET,
    *({"mean": (mean,), "std": (std,)} for mean, std in [(0.5, 0.5), (0, 1), (0, 0.003922)]),
]
_SIDES = (32, 64, 96, 128, 160, 224, 299, 384)
_SIZE_KEYS = ("input_size", "img_size", "image_size", "val_crop_size")
_MOST_PHOTOS, _SEARCH_PHOTOS, _BATCH = 128, 24, 8
_LEAST_GAIN, _CHANCE = 0.1, 0.01  # of the photos; and that a preprocessing which is no better would gain as many


def usual_for(network: nn.Module, config: Config | None = None) -> Steps:
    """Assume `config`, or else the commonest one, in grey where the network's first convolution takes that."""
    config = config or {"input_size": (3, 224, 224), "crop_pct": 0.875, "interpolation": "bilinear", **_IMAGENET}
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
    changed = _changed(config, {key: value for key, value in stated.items() if value is not None})
    return replace(opened, preprocessing=timm_steps(changed, [key for key in own.assumed if key not in stated]))


def describe_assumed(classifier: LabelledNetwork) -> str | None:
    """The warning for an assumed preprocessing."""
    if not (isinstance(own := classifier.preprocessing, Steps) and own.assumed):
        return None
    return (
        "This model does not say how its photos were prepared, so this is assumed: "
        f"{_as_options(own.steps()[-1], own.assumed)}. If it was trained otherwise, give those options."
    )


def check_assumed_preprocessing(network: LabelledNetwork, samples: Sequence[Sample]) -> None:
    """Raise where another usual size or normalisation gets far more of these labelled photos right.

    Only what was assumed is tried, and only on the classes that the model came with. Other samples are passed over.
    """
    if not (assumed := getattr(network.preprocessing, "assumed", ())):
        return
    classes, config = network.classes, timm_config(network.preprocessing)
    old = [(each, meant[0]) for each in samples if len(meant := classes.rows(each.label)) == 1]
    old = sorted((pair for pair in old if pair[1] not in classes.added), key=lambda pair: pair[1])
    if not old or config is None:
        return
    old = old[:: math.ceil(len(old) / _MOST_PHOTOS)]
    photos, rows = [open_image(each.image, 2 * max(_SIDES)) for each, _ in old], torch.tensor([row for _, row in old])
    model = network.with_head_in_network().network
    right = _probabilities(model, config, photos).argmax(1) == rows
    if right.float().mean() > 1 - _LEAST_GAIN:
        return

    few = slice(None, None, math.ceil(len(photos) / _SEARCH_PHOTOS))
    best = _likeliest(model, config, assumed, photos[few], rows[few])
    better = right if best == config else _probabilities(model, best, photos).argmax(1) == rows
    won, lost = int((better & ~right).sum()), int((right & ~better).sum())
    chance = sum(math.comb(won + lost, count) for count in range(lost + 1)) / 2 ** (won + lost)  # the sign test
    if won - lost >= _LEAST_GAIN * len(photos) and chance < _CHANCE:
        raise MVCNError(
            f"the photos contradict the assumed preprocessing: {int(right.sum())} of {len(photos)} are right "
            f"with {_as_options(config, assumed)}, and {int(better.sum())} with {_as_options(best, assumed)}. "
            "Give the values that it was trained with, or in Python its `transform=`"
        )


def _likeliest(
    model: nn.Module, config: Config, assumed: Sequence[str], photos: Sequence[Image.Image], rows: Tensor
) -> Config:
    """Change one thing at a time, twice, for the highest mean probability of the right class."""
    scores: dict[Any, float] = {}

    def score(each: Config) -> float:
        if (key := tuple(tuple(each[name]) for name in ("input_size", "mean", "std"))) not in scores:
            scores[key] = 0
            with suppress(MVCNError):  # a size that the model cannot take
                scores[key] = float(_probabilities(model, each, photos).gather(1, rows[:, None]).mean())
        return scores[key]

    for _ in range(2):
        config = max([config, *(_changed(config, change) for change in _changes(model, assumed))], key=score)
    return config


def _changes(model: nn.Module, assumed: Sequence[str]) -> Iterator[Config]:
    if "size" in assumed:
        yield from ({"size": (side, side)} for side in _SIDES)
    levels = list(_LEVELS)
    if getattr(model, "transform_input", False):  # these undo it, for a model that was trained without
        mean, std = (torch.tensor(values) for values in _IMAGENET.values())
        levels.append({"mean": (mean + std * (2 * mean - 1)).tolist(), "std": (2 * std * std).tolist()})
    yield from ({key: each[key] for key in each if key in assumed} for each in levels)


def _probabilities(model: nn.Module, config: Config, photos: Sequence[Image.Image]) -> Tensor:
    prepare = timm_steps(config)
    batches = (torch.stack([*map(prepare, photos[start : start + _BATCH])]) for start in range(0, len(photos), _BATCH))
    return torch.cat([output_of(model, batch).float().softmax(1).nan_to_num().cpu() for batch in batches])


def _changed(config: Config, changes: Mapping[str, Any]) -> Config:
    channels, *size = config["input_size"]
    changed = {**config, **changes}
    changed["input_size"] = (channels, *changed.pop("size", size))
    for key in ("mean", "std"):
        values = torch.as_tensor(changed[key], dtype=torch.float64).flatten()
        if channels == 1 and changed[key] is _IMAGENET[key]:
            values = values.mean(0, keepdim=True)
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
