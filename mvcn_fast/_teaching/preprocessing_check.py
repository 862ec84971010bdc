"""Check an assumed preprocessing on labelled photos."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from mvcn_fast._backbones.assumptions import IMAGENET, Config, as_options, with_changes
from mvcn_fast._backbones.describing import timm_config
from mvcn_fast._backbones.layers import output_of
from mvcn_fast._backbones.preprocessing import timm_steps
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.images import open_image
from mvcn_fast._photos.samples import Sample
from mvcn_fast._teaching.joining import joined
from mvcn_fast._teaching.model import FixedModel, Model

_LEVELS: list[Config] = [
    IMAGENET,
    *({"mean": (mean,), "std": (std,)} for mean, std in [(0.5, 0.5), (0, 1), (0, 0.003922)]),
]
_SIDES = (32, 64, 96, 128, 160, 224, 299, 384)
_MOST_PHOTOS, _SEARCH_PHOTOS, _BATCH = 128, 24, 8
_LEAST_GAIN, _CHANCE = 0.1, 0.01  # of the photos; and that a preprocessing which is no better would gain as many


def check_assumed_preprocessing(taught: FixedModel, samples: Sequence[Sample]) -> None:
    """Raise where another usual size or normalisation gets far more of these labelled photos right.

    Only what was assumed is tried, and only on the classes that the model came with. Other samples are passed over.
    """
    preprocessing = taught.backbones[-1].preprocessing
    if not (assumed := getattr(preprocessing, "assumed", ())):
        return
    classes, config = taught.classes, timm_config(preprocessing)
    old = [(each, meant[0]) for each in samples if len(meant := classes.rows(each.label)) == 1]
    old = sorted((pair for pair in old if pair[1] not in classes.added), key=lambda pair: pair[1])
    if not old or config is None:
        return
    old = old[:: math.ceil(len(old) / _MOST_PHOTOS)]
    photos, rows = [open_image(each.image, 2 * max(_SIDES)) for each, _ in old], torch.tensor([row for _, row in old])
    model = joined(taught).with_head_in_network().network if isinstance(taught, Model) else taught.backbones[0].network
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
            f"with {as_options(config, assumed)}, and {int(better.sum())} with {as_options(best, assumed)}. "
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
        config = max([config, *(with_changes(config, change) for change in _changes(model, assumed))], key=score)
    return config


def _changes(model: nn.Module, assumed: Sequence[str]) -> Iterator[Config]:
    if "size" in assumed:
        yield from ({"size": (side, side)} for side in _SIDES)
    levels = list(_LEVELS)
    if getattr(model, "transform_input", False):  # these undo it, for a model that was trained without
        mean, std = (torch.tensor(values) for values in IMAGENET.values())
        levels.append({"mean": (mean + std * (2 * mean - 1)).tolist(), "std": (2 * std * std).tolist()})
    yield from ({key: each[key] for key in each if key in assumed} for each in levels)


def _probabilities(model: nn.Module, config: Config, photos: Sequence[Image.Image]) -> Tensor:
    prepare = timm_steps(config)
    batches = (torch.stack([*map(prepare, photos[start : start + _BATCH])]) for start in range(0, len(photos), _BATCH))
    return torch.cat([output_of(model, batch).float().softmax(1).nan_to_num().cpu() for batch in batches])
