"""Random sequences of additions, extensions, edits and saves keep every promise after each step."""

import itertools
import random

import numpy as np
import pytest
import torch

pytest.importorskip("fastai")

from PIL import Image
from tiny_models import OLD, TO_TENSOR, layers

from mvcn_fast import (
    add_classes,
    classify,
    load_classifier,
    merge_classes,
    remove_classes,
    rename_classes,
    save_classifier,
)
from mvcn_fast._data.samples import Sample, Split
from mvcn_fast._fastai.view import classifier_of
from mvcn_fast._model.classes import photo_counts

STEPS = 14


class Life:
    """A model, and what should be true of it. Each step returns the new Learner and the classes that it may change."""

    def __init__(self, seed, folder):
        torch.manual_seed(seed)
        self.rng, self.pixels, self.folder = random.Random(seed), np.random.default_rng(seed), folder
        self.names = (f"class {number}" for number in itertools.count())
        self.learn = load_classifier(layers(), vocab=OLD, transform=TO_TENSOR, device="cpu")
        self.second = load_classifier(layers(), vocab=OLD, transform=TO_TENSOR, device="cpu") if seed % 2 else None
        self.photos = dict.fromkeys(OLD, 0)
        self.added = set()

    def samples(self, name, count):
        colour = self.pixels.integers(0, 180, 3)
        return [Sample(np.uint8(colour + self.pixels.integers(0, 70, (16, 16, 3))), name) for _ in range(count)]

    def taught(self, names, **options):
        counts = {name: self.rng.randint(1, 4) for name in names}
        self.photos |= {name: self.photos.get(name, 0) + count for name, count in counts.items()}
        data = Split([sample for name, count in counts.items() for sample in self.samples(name, count)], [])
        return add_classes(self.learn, data, views=2, device="cpu", second_backbone=self.second, **options), names

    def some(self, count):
        return self.rng.sample(sorted(self.photos), count)

    def add(self):
        self.added |= set(names := list(itertools.islice(self.names, self.rng.randint(1, 3))))
        return self.taught(names)

    def extend(self):
        self.added |= set(new := list(itertools.islice(self.names, self.rng.randint(0, 1))))
        return self.taught(self.some(self.rng.randint(1, 2)) + new, extend=True)

    def rename(self):
        (old,), new = self.some(1), next(self.names)
        self.photos[new], self.added = self.photos.pop(old), {new if name == old else name for name in self.added}
        renamed = rename_classes(self.learn, {old: new})
        assert all(map(torch.equal, rows(renamed)[new], rows(self.learn)[old]))
        return renamed, [new]

    def merge(self):
        parts, new = self.some(2), next(self.names)
        self.photos[new] = sum(map(self.photos.pop, parts))
        self.added = self.added - set(parts) | ({new} if set(parts) <= self.added else set())
        return merge_classes(self.learn, parts, into=new), [new]

    def remove(self):
        del self.photos[name := self.some(1)[0]]
        self.added -= {name}
        return remove_classes(self.learn, name), []

    def save_and_load(self):
        return load_classifier(save_classifier(self.learn, self.folder / "model", overwrite=True), device="cpu"), []

    def export_and_load(self):
        self.learn.export(self.folder / "model.pkl")
        return load_classifier(self.folder / "model.pkl", trust_pickle=True, device="cpu"), []


def rows(learn):
    """By name. Zeros stand for a second backbone that the model does not have."""
    classifier = classifier_of(learn).with_head_found()
    weight = torch.nn.functional.pad(classifier.head.weight, (0, 72 - classifier.head.weight.shape[1]))
    return dict(zip(classifier.classes.names, zip(weight, classifier.head.bias, strict=True), strict=True))


@pytest.mark.parametrize("seed", range(6))
def test_a_random_life(seed, tmp_path):
    life = Life(seed, tmp_path)
    for _ in range(STEPS):
        steps = [life.add, life.extend, life.rename, life.save_and_load, life.export_and_load]
        step = life.rng.choice(steps + [life.merge, life.remove] * (len(life.photos) > 2))
        before = rows(life.learn)
        learn, touched = step()
        after, classifier = rows(learn), classifier_of(learn)
        names = classifier.classes.names

        assert all(all(map(torch.equal, row, before[name])) for name, row in rows(life.learn).items())
        assert all(all(map(torch.equal, row, before[name])) for name, row in after.items() if name not in touched)
        assert sorted(names) == sorted(life.photos) and {names[row] for row in classifier.classes.added} == life.added
        assert {name: photo_counts(classifier.history).get(name, 0) for name in names} == life.photos
        remembered = classifier.statistics.get("photos/rows", torch.zeros(0)).tolist()
        assert all(remembered.count(row) <= life.photos[name] for row, name in enumerate(names))
        assert set(remembered) <= set(range(len(names))) and life.added <= {names[row] for row in remembered}
        answers = classify(learn, [Image.new("RGB", (16, 16), colour) for colour in ("red", "black")])
        assert answers.probability.between(0, 1).all() and answers.familiarity.between(0, 1).all()
        life.learn = learn
