"""Whether a model that is handed on reveals which photos it was taught.

    MVCN_DATA=... python benchmarks/membership.py

Five flowers are taught from five photos each. The holder of the exported folder has those 25 among 100 candidates,
fits the class rows as sums of the candidates' features by least squares, and picks the 25 of most weight.
Chance picks 6.
"""

import os
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from mvcn_fast import Classifier
from mvcn_fast._backbones.features import AFRESH

IMAGES = Path(os.environ["MVCN_DATA"]) / "images"
KINDS = sorted((IMAGES / "flowers").iterdir())
PHOTOS = {kind.name: sorted(kind.iterdir()) for kind in KINDS[:5]}
NEW = {"arch": "resnet18", "size": 64, "epochs": 8}


def picked(model, base, candidates, taught):
    """How many of the taught photos the holder of the model's export finds, by its features or by those of `base`."""
    with TemporaryDirectory() as scratch:
        model = Classifier.load(model.save(Path(scratch, "shared"), keep_statistics=False))
    rows, counts = model.head.weight[list(model.classes.added)].double(), []
    for backbones in (model.backbones, base.backbones):
        features = AFRESH.features(backbones, candidates).double()
        fit = torch.linalg.lstsq((features - features.mean(0)).T, (rows - rows.mean(0)).T, rcond=1e-6, driver="gelsd")
        counts.append(sum(candidates[at] in taught for at in fit.solution.amax(1).topk(len(taught)).indices))
    return max(counts)


def main():
    warnings.simplefilter("ignore")
    base = Classifier.load("resnet18", size=64, device="cpu")
    second = Classifier.load("mobilenetv3_small_100", size=64, device="cpu")
    candidates = [photo for photos in PHOTOS.values() for photo in photos[:20]]
    others = [photo for photos in PHOTOS.values() for photo in photos[20:]]
    others += [photo for kind in KINDS[5:] for photo in sorted(kind.iterdir())[:4]]
    found = {}
    for start in (0, 5):
        labelled = {name: photos[start : start + 5] for name, photos in PHOTOS.items()}
        model, taught = base.add(labelled), [photo for photos in labelled.values() for photo in photos]
        both = base.add(labelled, second_backbone=second)
        alone = model.keep(added=True)  # a new network learns only the classes that its photos show
        models = {
            "as taught": model,
            "with a second backbone, distilled into its own first": both.distil(others, epochs=8),
            "distilled into a new network, on other photos": alone.distil(others, **NEW),
            "distilled into a new network, on those and the taught ones": alone.distil(others + taught, **NEW),
        }
        for name, each in models.items():
            found.setdefault(name, []).append(picked(each, base, candidates, taught))
    for name, counts in found.items():
        print(f"{name}: {' and '.join(map(str, counts))} of 25")
    if min(found["as taught"]) < 13:
        sys.exit("This test no longer finds the taught photos, so its other figures show nothing.")


if __name__ == "__main__":
    main()
