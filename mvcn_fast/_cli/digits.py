"""The demo's data and base model: scikit-learn's handwritten digits (Alpaydin and Kaynak)."""

from typing import NamedTuple

import numpy as np
import timm
from fastai.learner import Learner
from fastai.torch_core import no_random
from sklearn.datasets import load_digits

from mvcn_fast._files.listing import Sample, Split
from mvcn_fast._models.classes import named_classes
from mvcn_fast._models.preprocessing import model_preprocessing
from mvcn_fast._training.data import Device, make_dls
from mvcn_fast._training.learner import make_learner
from mvcn_fast._training.transforms import OpenImage, Preprocess, Transforms

BASE_DIGITS, SHOTS, HELD_OUT = 7, 5, 50


class Digits(NamedTuple):
    base: Split
    novel: Split


def digits(seed: int) -> Digits:
    data = load_digits()
    images = (data.images * 255 / 16).astype(np.uint8)
    rng = np.random.default_rng(seed)
    base, novel = Split([], []), Split([], [])
    for digit in range(10):
        samples = [Sample(image, str(digit)) for image in rng.permutation(images[data.target == digit])]
        split, cut = (base, len(samples) - HELD_OUT) if digit < BASE_DIGITS else (novel, SHOTS)
        split.train.extend(samples[:cut])
        split.valid.extend(samples[cut:])
    return Digits(base, novel)


def digits_learner(data: Split, device: Device, seed: int) -> Learner:
    """A small timm ResNet, trained from scratch."""
    names = sorted({sample.label for sample in data.train})
    with no_random(seed):
        config = {"input_size": (3, 32, 32), "crop_pct": 1.0}
        model = timm.create_model("test_resnet", num_classes=len(names), pretrained_cfg_overlay=config)
        transforms = Transforms([OpenImage()], [Preprocess(model_preprocessing(model))], [])
        learn = make_learner(make_dls(data, names, transforms, device, num_workers=0), model, named_classes(names))
        with learn.no_bar(), learn.no_logging():
            learn.fit_one_cycle(6, 3e-3)
    return learn
