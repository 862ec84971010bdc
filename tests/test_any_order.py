"""Any order of changes gives the answers of teaching the same photos at once."""

import itertools
import random

import numpy as np
import pytest
import torch

pytest.importorskip("fastai")

from PIL import Image
from tiny_models import TO_TENSOR, layers

from mvcn_fast import Classifier
from mvcn_fast._backbones.classes import photo_counts
from mvcn_fast._teaching import edits

ORIGINAL = ["ash", "beech", "cedar", "damson"]
pytestmark = pytest.mark.filterwarnings("ignore:Replacing drops", "ignore:This model cannot tell")


class Life:
    """A model, and the photos that it should know by now. Each step returns the next model."""

    def __init__(self, seed, has_head, has_second, folder):
        torch.manual_seed(seed)
        self.rng, self.pixels, self.folder = random.Random(seed), np.random.default_rng(seed), folder
        self.names = (f"class {number}" for number in itertools.count())
        self.colours, self.photos, self.unlabelled = {}, {}, []
        self.base = Classifier.load(layers()[:-1], vocab=[], transform=TO_TENSOR)
        if has_head:  # which knows its classes, as a trained one does
            network = self.base.add({name: self.draw(name, 8) for name in ORIGINAL}).to_learner().model
            self.base = Classifier.load(network, vocab=ORIGINAL, transform=TO_TENSOR)
        self.second = Classifier.load(layers(), vocab="abc", transform=TO_TENSOR) if has_second else None
        self.model = self.base

    @property
    def original(self):
        return list(self.base.classes)

    def draw(self, name, count):
        colour = self.colours.setdefault(name, self.pixels.integers(30, 150, 3))
        shades = colour + self.pixels.integers(-30, 30, (count, 1, 1, 3))
        return list(np.uint8(shades + self.pixels.integers(0, 70, (count, 16, 16, 3))))

    def taught(self, names, **options):
        given = {name: self.draw(name, self.rng.randint(1, 5)) for name in names}
        self.photos |= {name: self.photos.get(name, []) + each for name, each in given.items()}
        return self.model.add(given, second_backbone=self.second, **options)

    def at_once(self):
        return self.base.add(self.photos, extend=True, second_backbone=self.second, unlabelled=self.unlabelled or None)

    def some_added(self, count):
        return self.rng.sample(sorted(self.photos.keys() - self.original), count)

    def add(self):
        return self.taught(list(itertools.islice(self.names, self.rng.randint(2, 3))))

    def extend(self):
        return self.taught([*self.some_added(2), *itertools.islice(self.names, self.rng.randint(0, 1))], extend=True)

    def correct(self):
        return self.taught(self.rng.sample(self.original or self.some_added(1), 1), extend=True)

    def replace(self):
        self.photos[name := self.some_added(1)[0]] = []
        return self.taught([name], replace=True)

    def rename(self):
        (old,), new = self.some_added(1), next(self.names)
        self.photos[new], self.colours[new] = self.photos.pop(old), self.colours[old]
        return self.model.rename({old: new})

    def merge(self):
        (first, second), new = self.some_added(2), next(self.names)
        self.photos[new], self.colours[new] = self.photos.pop(first) + self.photos.pop(second), self.colours[first]
        return self.model.merge([first, second], into=new)

    def remove(self):
        return self.without(self.some_added(1)[0])

    def without(self, name):
        """The unlabelled photos that are taken for the class go with it."""
        self.photos.pop(name, None)
        answers = self.model.predict(self.unlabelled).label
        self.unlabelled = [photo for photo, answer in zip(self.unlabelled, answers, strict=True) if answer != name]
        return self.model.remove(name)

    def give_unlabelled(self):
        """Some of them for the second time, and with one that has a label already."""
        self.unlabelled += [photo for name in self.model.classes for photo in self.draw(name, 3)]
        again = [*self.unlabelled[:2], *self.unlabelled, next(iter(self.photos.values()))[0]]
        return self.taught(self.some_added(1), extend=True, unlabelled=again)

    def rename_original(self):
        old, new = self.rng.choice(self.original), next(self.names)
        self.base, self.colours[new] = self.base.rename({old: new}), self.colours[old]
        self.photos = {new if name == old else name: each for name, each in self.photos.items()}
        return self.model.rename({old: new})

    def merge_original(self):
        first, second = self.rng.sample(self.original, 2)
        self.base = edits.merge(self.base, [second], first, is_checked=False)
        if photos := self.photos.pop(first, []) + self.photos.pop(second, []):
            self.photos[first] = photos
        return edits.merge(self.model, [second], first, is_checked=False)

    def remove_original(self):
        self.base = self.base.remove(name := self.rng.choice(self.original))
        return self.without(name)

    def save_and_load(self):
        return Classifier.load(self.model.save(self.folder / "model", overwrite=True))

    def export_and_load(self):
        return Classifier.load(self.model.save(self.folder / "model.pkl", overwrite=True), trust_pickle=True)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("has_second", [False, True], ids=["alone", "with a second backbone"])
@pytest.mark.parametrize("has_head", [True, False], ids=["head", "no head"])
def test_in_python(has_head, has_second, seed, tmp_path):
    life = Life(seed, has_head, has_second, tmp_path)
    steps = [life.add, life.extend, life.correct, life.replace, life.rename, life.merge, life.remove]
    steps += [life.give_unlabelled, life.give_unlabelled, life.save_and_load, life.export_and_load]
    steps += [life.rename_original, life.merge_original, life.remove_original] * has_head
    for step in [life.add, life.add, *life.rng.sample(steps, len(steps))]:
        earlier, before = life.model, life.model.head.clone()
        model = life.model = step()
        assert all(map(torch.equal, earlier.head, before))  # a change leaves its base alone

        names, counts = model.classes, {name: len(each) for name, each in life.photos.items()}
        assert {names[row] for row in names.added} == set(names) - {*life.original}
        assert {name: count for name, count in photo_counts(model.history).items() if count} == counts
        assert dict(zip(names, model.memory.counts.tolist(), strict=True)) == dict.fromkeys(life.original, 0) | counts
        assert (model.memory.labels < 0).sum() == len(life.unlabelled)
        if has_head and not has_second:
            rows = [row for row, name in enumerate(life.original) if name not in life.photos]
            assert all(map(torch.equal, model.head.rows(rows), life.base.head.rows(rows)))

    unseen = [photo for name in names for photo in life.draw(name, 300 // len(names))]
    stepwise, at_once = (each.predict(unseen).label for each in (life.model, life.at_once()))
    assert (stepwise == at_once).mean() >= 0.99 and stepwise.nunique() > len(names) / 2


def test_on_the_command_line(tmp_path, mvcn):
    life = Life(0, True, False, tmp_path)
    photos = {name: life.draw(name, 6) for name in ["ash", "elm", "fir", "gum", "hazel"]}

    def folder(name, classes):
        for label, each in classes.items():
            (tmp_path / name / label).mkdir(parents=True)
            for index, photo in enumerate(each):
                Image.fromarray(photo).save(tmp_path / name / label / f"{index}.png")
        return tmp_path / name

    base = life.base.save(tmp_path / "base")
    model = tmp_path / "stepwise"
    mvcn("add", base, folder("1", {"hazel": photos["hazel"][:2], "gum": photos["gum"]}), "-o", model)
    for command, *arguments in [
        ["add", folder("2", {"fir": photos["fir"], "ash": photos["ash"]}), "--extend"],
        ["remove", "gum"],
        ["add", folder("3", {"hazel": photos["hazel"][2:], "elm": photos["elm"]}), "--extend"],
        ["merge", "fir", "elm", "--into", "tall"],
    ]:
        mvcn(command, model, *arguments, "-o", model, "--overwrite")
    whole = folder("all", {"ash": photos["ash"], "hazel": photos["hazel"], "tall": photos["elm"] + photos["fir"]})
    mvcn("add", base, whole, "--extend", "-o", tmp_path / "at_once")

    unseen = folder("unseen", {name: life.draw(name, 25) for name in life.colours})
    stepwise, at_once = (
        np.array([row["predictions"][0]["label"] for row in mvcn("predict", each, unseen, "--json")])
        for each in (model, tmp_path / "at_once")
    )
    assert (stepwise == at_once).mean() >= 0.99 and {"ash", "hazel", "tall"} <= {*stepwise}
