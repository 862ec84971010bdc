"""The demo's pictures and its model: game tokens of six shapes in six colours, drawn on a cluttered table."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from fastai.learner import Learner
from PIL import Image, ImageDraw

from mvcn_fast._fastai.loaders import Device
from mvcn_fast._photos.samples import Sample, Split
from mvcn_fast._training.pretrain_learner import pretrain_learner

COLOURS = {
    "red": (215, 45, 45),
    "yellow": (235, 205, 50),
    "green": (50, 170, 70),
    "blue": (50, 90, 220),
    "purple": (160, 60, 190),
    "white": (235, 235, 235),
}
# The distances of a shape's corners from its centre, in turn.
SHAPES = {
    "disc": [0.9] * 24,
    "triangle": [1.1] * 3,
    "square": [1.0] * 4,
    "star": [1.1, 0.45] * 5,
    "bar": [1.1, 0.3] * 2,
    "propeller": [1.1, 1.1, 0.15] * 3,
}
NEW_KINDS, OLD_PICTURES, NEW_PICTURES, HELD_OUT = 3, 50, 5, (10, 50)
_SIDE, _DRAWN_SIDE = 24, 72


class Tokens(NamedTuple):
    old: Split
    new: Split


def tokens(seed: int) -> Tokens:
    """The seed also picks the kinds that are new."""
    rng = np.random.default_rng(seed)
    kinds = list(product(COLOURS, SHAPES))
    new_kinds = rng.choice(len(kinds), NEW_KINDS, replace=False)
    data = Tokens(Split([], []), Split([], []))
    for index, (colour, shape) in enumerate(kinds):
        is_new = index in new_kinds
        counts = (NEW_PICTURES if is_new else OLD_PICTURES, HELD_OUT[is_new])
        for samples, count in zip((data[is_new].train, data[is_new].valid), counts, strict=True):
            samples += [Sample(_picture(colour, shape, rng), f"{colour} {shape}") for _ in range(count)]
    return data


def tokens_learner(data: Split, device: Device, seed: int) -> Learner:
    """A narrow ResNet-12, trained from scratch."""
    narrow = {"widths": (16, 32, 64, 128), "drop_block_rate": 0}
    options = {"size": _SIDE, "model_args": narrow, "augment": False, "bs": 32, "num_workers": 0}
    learn = pretrain_learner(data, "resnet12", device=device, seed=seed, **options)  # type: ignore[arg-type]
    with learn.no_bar(), learn.no_logging():
        learn.fit_one_cycle(5, 5e-3)
    return learn


def _picture(colour: str, shape: str, rng: np.random.Generator) -> np.ndarray:
    table = Image.fromarray(rng.integers(30, 120, (4, 4, 3), dtype=np.uint8)).resize((_DRAWN_SIDE, _DRAWN_SIDE))
    (x, y), radius, turn = rng.uniform(0.42, 0.58, 2), rng.uniform(0.3, 0.4), rng.uniform(0, math.tau)
    reach, angles = radius * np.array(SHAPES[shape]), turn + np.linspace(0, math.tau, len(SHAPES[shape]), False)
    corners = _DRAWN_SIDE * np.stack([x + reach * np.cos(angles), y + reach * np.sin(angles)], 1)
    ImageDraw.Draw(table).polygon(corners.ravel().tolist(), COLOURS[colour])
    lit = np.asarray(table.reduce(_DRAWN_SIDE // _SIDE)) * rng.uniform(0.75, 1.1) + rng.normal(0, 8, (_SIDE, _SIDE, 3))
    return lit.clip(0, 255).astype(np.uint8)
