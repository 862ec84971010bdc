"""CIFAR-100's incremental protocol: 60 classes, and then 8 steps of 5 classes with 5 photos each.

python benchmarks/incremental.py CIFAR [BACKBONE...]

CIFAR holds train/ and test/ as class folders. A backbone takes minutes, so this uses a subset, and keeps its features.
"""

import random
import sys
from pathlib import Path
from statistics import fmean

import torch
from recorded import check, finish
from safetensors.torch import load_file, save_file

from mvcn_fast import Classifier
from mvcn_fast._backbones.features import AFRESH, Extractor
from mvcn_fast._paper.stored_views import default_cache
from mvcn_fast._photos.given import TeachingPhotos
from mvcn_fast._photos.samples import Sample, Split
from mvcn_fast._teaching.fit import teach
from mvcn_fast._teaching.round import Options, Round
from mvcn_fast.recipes import Auto

FIRST, STEP, SHOTS, DRAWS = 60, 5, 5, 3
# Photos of a first class and of a later one to draw from, and test photos of each; then the recorded figure and target.
BACKBONES = {
    "facebook/dinov2-small": ((30, 10, 20), 75.8, 75),
    "google/siglip-base-patch16-224": ((30, 10, 20), 75.2, None),
    "facebook/dinov2-base": ((5, 5, 5), 83.4, 83),
}
FIRST_PHOTOS = 20


def last_accuracy(root, backbone):
    """Return the accuracy on all 100 classes after the last step, as the mean over the draws."""
    (first, later, tested), names = BACKBONES[backbone][0], sorted(path.name for path in (root / "train").iterdir())
    train = [
        sorted((root / "train" / name).iterdir())[: first if row < FIRST else later] for row, name in enumerate(names)
    ]
    test = [Sample(file, name) for name in names for file in sorted((root / "test" / name).iterdir())[:tested]]
    files, base = (
        [*(file for own in train for file in own), *(sample.image for sample in test)],
        Classifier.load(backbone),
    )
    if not (cache := default_cache() / f"cifar_{Path(backbone).name}.safetensors").exists():
        cache.parent.mkdir(parents=True, exist_ok=True)
        save_file({"features": AFRESH.features(base.backbones, files)}, cache)
    stored, places = load_file(cache)["features"], {file: place for place, file in enumerate(files)}

    class Stored(Extractor):
        def features(self, _, photos):
            return stored[[places[photo] for photo in photos]]

    found = []
    for seed in range(DRAWS):
        model, rng = base, random.Random(seed)
        for rows in (range(FIRST), *(range(row, row + STEP) for row in range(FIRST, len(names), STEP))):
            count = min(FIRST_PHOTOS, first) if rows[0] < FIRST else SHOTS
            photos = [Sample(file, names[row]) for row in rows for file in rng.sample(train[row], count)]
            model = teach(Round.begin(model, TeachingPhotos(Split(photos, [])), Options()), Auto(), extractor=Stored())
        answers = model.head.logits(Stored().features(None, [sample.image for sample in test])).argmax(1)
        found.append(
            100 * float(answers.eq(torch.tensor([names.index(sample.label) for sample in test])).float().mean())
        )
    return fmean(found)


if __name__ == "__main__":
    for name in sys.argv[2:] or BACKBONES:
        check(name, last_accuracy(Path(sys.argv[1]), name), *BACKBONES[name][1:], slack=0.5)
    finish()
