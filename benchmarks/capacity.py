"""The peak memory of teaching many photos to a head of 1,000 classes and 2,048 features, from made-up features.

    python benchmarks/capacity.py [PHOTOS]

It measures half of PHOTOS and all of them, 12,000 by default, and extends that line to the limit. Linux only.
"""

import multiprocessing
import os
import re
import sys
from pathlib import Path

import torch
from recorded import check, finish
from torch import nn
from torchvision import transforms

from mvcn_fast import Classifier
from mvcn_fast._backbones.features import Extractor
from mvcn_fast._photos.given import TeachingPhotos
from mvcn_fast._photos.samples import Sample, Split
from mvcn_fast._solver.memory import MOST_PHOTOS
from mvcn_fast._teaching.fit import teach
from mvcn_fast._teaching.round import Options, Round
from mvcn_fast.recipes import Auto

CLASSES, WIDTH, MIDDLE, NEW = 1000, 2048, 768, 20
RECORDED = {"new classes": 6.2, "every class": 7.4, "unlabelled": 6.4}  # GB at the limit
CENTRES = torch.randn(CLASSES + NEW, WIDTH, generator=torch.Generator().manual_seed(0))


class MadeUp(Extractor):
    """A photo is a number, whose remainder by the number of classes is its class."""

    def digests(self, photos):
        return [photo + 1 for photo in photos]

    def features(self, backbones, photos):
        outputs = torch.randn(len(photos), MIDDLE + WIDTH)
        for row, photo in zip(outputs, photos, strict=True):
            row[MIDDLE:] += CENTRES[photo % len(CENTRES)] / 5
        return outputs


def peak(case, count):
    network = nn.Sequential(nn.Flatten(), nn.Linear(3, WIDTH), nn.Linear(WIDTH, CLASSES))
    network[2].weight.data = CENTRES[:CLASSES] / 50
    pixel = transforms.Compose([transforms.Resize((1, 1)), transforms.ToTensor()])
    model = Classifier.load(network, vocab=[f"c{row}" for row in range(CLASSES)], transform=pixel, device="cpu")
    new = [at // NEW * len(CENTRES) + CLASSES + at % NEW for at in range(count)]
    labelled = {"new classes": new, "every class": range(count), "unlabelled": new[:100]}[case]
    samples = [Sample(photo, f"c{photo % len(CENTRES)}") for photo in labelled]
    given = TeachingPhotos(Split(samples, []), (), range(count - 100) if case == "unlabelled" else ())
    teach(Round.begin(model, given, Options(extend=True), extractor=MadeUp()), Auto(), extractor=MadeUp())
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


if __name__ == "__main__":
    most = int(sys.argv[1]) if sys.argv[1:] else 12_000
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "1000000"  # so that arrays go back to the system, as the larger ones would
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for case, recorded in RECORDED.items():
            low, high = (pool.apply(peak, (case, count)) for count in (most // 2, most))
            at_limit = high + (high - low) / (most / 2) * (MOST_PHOTOS - most)
            print(f"{case}: {low:.2f} GB for {most // 2:,} photos, and {high:.2f} GB for {most:,}")
            check(f"{case}: GB for {MOST_PHOTOS:,} photos", at_limit, recorded, 8, 0.7, higher_is_better=False)
    finish()
