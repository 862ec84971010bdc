"""Two whole jobs on real photos: a `vision_learner` of one's own as the base, and four rounds through saved folders.

    MVCN_DATA=... python benchmarks/learners.py

Prints Markdown tables, and exits non-zero if a target is missed. Takes about five minutes on two cores.
"""

import os
import random
import sys
import tempfile
from pathlib import Path

import pandas as pd
from fastai.torch_core import set_seed
from fastai.vision.all import ImageDataLoaders, Resize, aug_transforms, vision_learner

from mvcn_fast import add_classes, evaluate, save_classifier

IMAGES = Path(os.environ["MVCN_DATA"], "images")
SHOTS, BASE_SHOTS, ROUNDS, ROUND_SLACK = 5, 20, 4, 3.0


def table(folders, shots, rng):
    """The photos in `folders`, all but `shots` of each class marked for validation."""
    rows = []
    for folder in folders:
        files = sorted(folder.iterdir())
        rng.shuffle(files)
        rows += [(str(file), folder.name, index >= shots) for index, file in enumerate(files)]
    return pd.DataFrame(rows, columns=["file", "label", "is_valid"])


def print_table(title, results):
    print(f"\n| {title} | novel | base | mean |\n|---|---:|---:|---:|")
    for name, accuracy in results.items():
        print(f"| {name} | " + " | ".join("" if value is None else f"{value:.1f}" for value in accuracy) + " |")


def own_model(folders, rng):
    old, new = table(folders[:10], BASE_SHOTS, rng), table(folders[10:], SHOTS, rng)
    transforms = {"item_tfms": Resize(160), "batch_tfms": aug_transforms()}
    dls = ImageDataLoaders.from_df(old, "/", valid_col="is_valid", bs=32, num_workers=0, **transforms)
    base = vision_learner(dls, "resnet18")
    with base.no_bar(), base.no_logging():
        base.fine_tune(3, freeze_epochs=2)
    results = {"before": evaluate(base, old)}
    for recipe in ("plain", "paper", "auto"):
        results[f'`"{recipe}"`'] = evaluate(add_classes(base, new, recipe), [old, new])
    print_table("`vision_learner`, 10 flowers and 6 more", results)
    return results['`"auto"`'].mean > results['`"paper"`'].mean


def rounds(folders, rng, saved):
    photos = table(folders, SHOTS, rng)
    support, base = photos[~photos.is_valid], "resnet18"
    for start in range(ROUNDS):
        names = [folder.name for folder in folders[start::ROUNDS]]
        learn = add_classes(base, support[support.label.isin(names)])
        base = save_classifier(learn, saved, overwrite=True)
    at_once, in_rounds = (
        evaluate(model, [photos, IMAGES / "imagenet_val"]) for model in (add_classes("resnet18", support), learn)
    )
    print_table("`resnet18` and 16 flowers", {"at once": at_once, f"in {ROUNDS} rounds": in_rounds})
    return in_rounds.novel >= at_once.novel - ROUND_SLACK and in_rounds.base >= at_once.base - ROUND_SLACK


if __name__ == "__main__":
    set_seed(0)
    rng = random.Random(0)
    flowers = rng.sample(sorted((IMAGES / "flowers").iterdir()), 16)
    with tempfile.TemporaryDirectory() as scratch:
        met = [own_model(flowers, rng), rounds(flowers, rng, Path(scratch, "model"))]
    sys.exit(0 if all(met) else "Missed a target")
