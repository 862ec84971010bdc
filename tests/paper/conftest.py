"""A tiny model and data set that need no training: each class is a pair of colours."""

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image

from mvcn_fast._storage.folder import save_folder
from mvcn_fast._storage.opening import open_network
from mvcn_fast.benchmark import run_benchmark
from mvcn_fast.recipes import Paper, Recipe

BASE = [f"old {index}" for index in range(6)]
NOVEL = [f"new {index}" for index in range(4)]


@pytest.fixture(scope="session")
def colour_data(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for name in BASE + NOVEL:
        colours = rng.uniform(40, 215, (2, 1, 3)).repeat(8, 0)
        for part, count in ({"base/train": 3, "base/valid": 4} if name in BASE else {"novel": 7}).items():
            (root / part / name).mkdir(parents=True)
            for index in range(count):
                pixels = colours + rng.normal(0, 20, 3) + rng.normal(0, 20, (16, 16, 3))
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / part / name / f"{index}.png")
    return root


@pytest.fixture(scope="session")
def colour_model(colour_data, tmp_path_factory):
    """A random backbone, whose head holds the base classes' mean features."""
    torch.manual_seed(0)
    config = {"input_size": (3, 16, 16), "crop_pct": 1.0}
    model = timm.create_model("test_resnet", num_classes=len(BASE), pretrained_cfg_overlay=config)
    preprocessing = open_network(model, vocab=BASE).preprocessing
    files = sorted((colour_data / "base" / "train").rglob("*.png"))
    images = torch.stack([preprocessing(Image.open(file)) for file in files])
    with torch.no_grad():
        for _ in range(30):  # BatchNorm's statistics
            model(images)
        means = model.eval().forward_head(model.forward_features(images), pre_logits=True).unflatten(0, (6, 3)).mean(1)
        model.fc.weight.copy_(2 * F.normalize(means - means.mean(0)))
        model.fc.bias.copy_(-model.fc.weight @ means.mean(0))
    folder = tmp_path_factory.mktemp("colour_model") / "model"
    save_folder(open_network(model, vocab=BASE), folder)
    return folder


@pytest.fixture(scope="session")
def run_small(colour_model, colour_data, tmp_path_factory):
    """`run_benchmark` on the colours, with few episodes and steps."""
    defaults = {
        "model": colour_model,
        "data": colour_data,
        "methods": {"plain": Recipe(steps=20, lr=0.02), "paper": Paper(steps=20, lr=0.02, linear_steps=5)},
        "shots": [1, 3],
        "ways": 3,
        "queries": 4,
        "episodes": 5,
        "views": 2,
        "cache": tmp_path_factory.mktemp("cache"),
        "device": "cpu",
    }
    return lambda **options: run_benchmark(**defaults | options)
