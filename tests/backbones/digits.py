"""Data and a model for many tests: scikit-learn's handwritten digits (Alpaydin and Kaynak)."""

from typing import NamedTuple

import numpy as np
from fastai.learner import Learner
from sklearn.datasets import load_digits
from torch import nn
from torchvision import transforms

from mvcn_fast import Classifier
from mvcn_fast._fastai.loaders import Device
from mvcn_fast._photos.samples import Sample, Split
from mvcn_fast._training.pretrain_learner import pretrain_learner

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
    learn = pretrain_learner(data, "test_resnet", size=32, augment=False, num_workers=0, device=device, seed=seed)
    with learn.no_bar(), learn.no_logging():
        learn.fit_one_cycle(6, 3e-3)
    return learn


def pixels():
    """The bare pixels, as a second backbone."""
    network = nn.Sequential(nn.MaxPool2d(1), nn.Flatten(), nn.Linear(3 * 8 * 8, 2))
    transform = transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])
    return Classifier.load(network, vocab=["a", "b"], transform=transform)
