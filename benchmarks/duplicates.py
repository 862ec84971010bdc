"""How often copies of a photo are found, and how often different photos are taken for copies.

    MVCN_DATA=... python benchmarks/duplicates.py

Prints a Markdown table, and exits non-zero if a target is missed.
"""

import io
import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from mvcn_fast._data.duplicates import without_duplicates
from mvcn_fast._data.listing import read_split
from mvcn_fast._data.samples import Sample

LEAST_FOUND = 95
DIFFERENT = 12  # grey levels on average at 128 pixels, where a copy differs by its compression alone


def saved_again(file, scale, quality):
    image, copy = Image.open(file).convert("RGB"), io.BytesIO()
    image.resize((round(scale * image.width), round(scale * image.height))).save(copy, "JPEG", quality=quality)
    return copy.getvalue()


def found(samples, scale, quality):
    pairs = ([sample, Sample(saved_again(sample.image, scale, quality), sample.label)] for sample in samples[::5])
    counts = [len(without_duplicates(pair)[0]) for pair in pairs]
    return 100 * counts.count(1) / len(counts)


def differ(folder, names):
    first, *others = (np.int16(Image.open(folder / name).convert("L").resize((128, 128))) for name in names)
    return any(np.abs(first - other).mean() > DIFFERENT for other in others)


if __name__ == "__main__":
    print("| photos | groups of copies | with different photos | found at JPEG quality 75, % | at 3/4 size too, % |")
    print("|---|--:|--:|--:|--:|")
    met = True
    for name in ("flowers", "waste", "grocery/new/train", "imagenet_val"):
        samples = read_split(folder := Path(os.environ["MVCN_DATA"], "images", name), allow_conflicts=True).train
        groups = [group for kind in without_duplicates(samples)[1] for group in kind]
        wrong, shares = (
            sum(differ(folder, group) for group in groups),
            [found(samples, scale, 75) for scale in (1, 0.75)],
        )
        print(f"| {name} ({len(samples)}) | {len(groups)} | {wrong} | {shares[0]:.0f} | {shares[1]:.0f} |", flush=True)
        met &= not wrong and min(shares) >= LEAST_FOUND
    sys.exit(0 if met else "Missed a target")
