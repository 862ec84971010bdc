"""`auto` and `paper` on real mini-ImageNet, from a public Conv-4: 200 episodes of 5 classes with 5 photos each.

python benchmarks/mini_imagenet.py PHOTOS FICNET FEAT

The folders are clones of Deo0330/split_minidataset, ChengqingLi/FicNet and Sha-Lab/FEAT. To take few minutes on a CPU,
it reads only the 100 photos of each class in PHOTOS/val. Those of the base classes belong to the Conv-4's training
split, so it also scores further ImageNet photos, from MVCN_DATA/images/mini_imagenet_base.
"""

import csv
import os
import sys
from collections import OrderedDict
from pathlib import Path

import torch
from recorded import check, finish
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, create_transform
from torch import nn

from mvcn_fast.benchmark import run_benchmark

WEIGHTS, SPLITS = "saves/initialization/miniimagenet/con-pre.pth", "data/miniimagenet/split"
# By base photos and method, the mean of novel and base accuracy.
RECORDED = {"training split": {"auto": 42.6, "paper": 33.5}, "further photos": {"auto": 47.2, "paper": 35.9}}


def conv4(weights: Path) -> nn.Module:
    blocks = [
        nn.Sequential(nn.Conv2d(width, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2))
        for width in (3, 64, 64, 64)
    ]
    pool = nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten())
    model = nn.Sequential(OrderedDict(encoder=nn.Sequential(*blocks), pool=pool, FC=nn.Linear(64, 64)))
    model.load_state_dict(torch.load(weights, "cpu", weights_only=True)["params"])
    return model


def photos_of(split: Path, folder: Path) -> dict[str, list[Path]]:
    """By sorted WordNet id, which is the order of the Conv-4's rows."""
    names = sorted({row["label"] for row in csv.DictReader(split.read_text().splitlines())})
    return {name: sorted((folder / name).iterdir()) for name in names}


def main(photos: Path, ficnet: Path, feat: Path) -> None:
    base, novel = (photos_of(feat / SPLITS / f"{part}.csv", photos / "val") for part in ("train", "test"))
    further = Path(os.environ["MVCN_DATA"], "images/mini_imagenet_base")
    transform = create_transform(84, crop_pct=0.913, mean=IMAGENET_DEFAULT_MEAN, std=IMAGENET_DEFAULT_STD)
    for (title, recorded), scored in zip(RECORDED.items(), (base, further), strict=True):
        results = run_benchmark(
            conv4(ficnet / WEIGHTS),
            base=scored,
            novel=novel,
            vocab=list(base),
            transform=transform,
            methods=list(recorded),
            preset="mini-imagenet",
            shots=5,
            episodes=200,
        )
        print(f"\nBase photos: {title} ({results.setup['base_images']})\n{results}\n")
        for row in results.rows():
            check(f"{row['method']}, {title}", row["mean"], recorded[row["method"]], None, slack=1)


if __name__ == "__main__":
    if len(sys.argv) != 4 or "MVCN_DATA" not in os.environ:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
    finish()
