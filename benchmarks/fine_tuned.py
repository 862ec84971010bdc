"""Data sets of real photos, and models that were fine-tuned on their old classes. WORK keeps those between runs."""

import argparse
import multiprocessing
import os
import random
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from mvcn_fast import Classifier, pretrain_learner, save_classifier
from mvcn_fast._backbones.feature_store import FeatureStore
from mvcn_fast._paper.stored_views import Files
from mvcn_fast._photos.given import TeachingPhotos
from mvcn_fast._photos.samples import Sample, Split
from mvcn_fast._storage.opening import open_network
from mvcn_fast._teaching.fit import teach
from mvcn_fast._teaching.round import Options, Round
from mvcn_fast._teaching.second_backbone import with_second_backbone
from mvcn_fast.recipes import Auto

parser = argparse.ArgumentParser()
parser.add_argument("work", type=Path)
parser.add_argument("steps", nargs="*")
parser.add_argument("--jobs", type=int, default=1, help="Processes side by side, for a GPU.")
ARGUMENTS = parser.parse_args()
IMAGES, WORK = Path(os.environ["MVCN_DATA"], "images"), ARGUMENTS.work
SIZE = 96


class DataSet(NamedTuple):
    train: list[Sample]
    test: list[Sample]
    old: set[str]


def photos_of(folder, chosen=slice(None)):
    """The `chosen` photos of each class, from a fixed shuffle."""
    samples = []
    for each in sorted(folder.iterdir()):
        files = sorted(each.iterdir())
        samples += [Sample(file, each.name) for file in random.Random(0).sample(files, len(files))[chosen]]
    return samples


def labels_of(samples):
    return sorted({sample.label for sample in samples})


def only(samples, labels):
    return [sample for sample in samples if sample.label in labels]


def files(samples):
    return [sample.image for sample in samples]


def drawn(samples, count, seed):
    """Up to `count` photos of each class."""
    shuffled = random.Random(seed).sample(samples, len(samples))
    return [sample for label in labels_of(samples) for sample in only(shuffled, {label})[:count]]


@cache
def data_set(name):
    """The first three fifths of the classes are old, but for the groceries, which come divided."""
    root = IMAGES / name
    if name == "grocery":
        train, test = (photos_of(root / "old" / part) + photos_of(root / "new" / part) for part in ("train", "valid"))
        return DataSet(train, test, {each.name for each in (root / "old/train").iterdir()})
    if name == "leaves":
        train, test = photos_of(root / "train"), photos_of(root / "valid")
    else:
        train, test = photos_of(root, slice(20)), photos_of(root, slice(20, None))
    labels = labels_of(train)
    return DataSet(train, test, {*labels[: round(0.6 * len(labels))]})


def base_model(name, arch="resnet18", size=SIZE, epochs=6):
    data, folder = data_set(name), WORK / f"{name}_{Path(arch).name}_{size}"
    WORK.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.training"):
        if not folder.exists():
            split = Split(only(data.train, data.old), drawn(only(data.test, data.old), 1, 0))
            learn = pretrain_learner(split, arch, pretrained=True, size=size, min_scale=0.5, bs=32)
            with learn.no_bar(), learn.no_logging():
                learn.fit_one_cycle(epochs, 2e-4 if "vit" in arch else 2e-3)
            save_classifier(learn, folder)
    return Classifier.load(folder)


def with_siglip(model):
    return with_second_backbone(model, open_network("siglip", named=False))


def store():
    """Each backbone's features of a photo are computed once, in all runs."""
    return FeatureStore(Files(WORK / "features"), lambda photo: str(photo.relative_to(IMAGES)))


def taught_with(model, samples):
    """`Classifier.add`, on stored features."""
    begun = Round.begin(model, TeachingPhotos(Split(samples, [])), Options(extend=True))
    return teach(begun, Auto(), extractor=store())


def accuracy(model, samples):
    answers = model.predict(files(samples)).label
    return 100 * float((answers == [sample.label for sample in samples]).mean())


def in_parallel(function, jobs):
    with ProcessPoolExecutor(ARGUMENTS.jobs, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(function, *zip(*jobs, strict=True)))
