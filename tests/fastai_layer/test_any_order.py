"""Any order of changes gives the answers of teaching the same photos at once."""

import itertools
import random

import numpy as np
import pytest
import torch

pytest.importorskip("fastai")

from PIL import Image
from tiny_models import TO_TENSOR, layers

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
from mvcn_fast._fastai.view import network_of
from mvcn_fast._model.classes import photo_counts

ORIGINAL = ["ash", "beech", "cedar", "damson"]
pytestmark = pytest.mark.filterwarnings("ignore:Replacing drops", "ignore:.*familiarity")


class Life:
    """A model, and the photos that it should know by now. Each step returns the next Learner."""

    def __init__(self, seed, has_head, has_second, folder):
        torch.manual_seed(seed)
        self.rng, self.pixels, self.folder = random.Random(seed), np.random.default_rng(seed), folder
        self.names = (f"class {number}" for number in itertools.count())
        self.colours, self.photos = {}, {}
        self.base = layers()[:-1]
        self.options = {"vocab": [], "transform": TO_TENSOR}
        if has_head:  # which knows its classes, as a trained one does
            known = self.data({name: self.draw(name, 8) for name in ORIGINAL})
            self.base = add_classes(self.base, known, device="cpu", **self.options).model
            self.options["vocab"] = ORIGINAL
        self.second = load_classifier(layers(), vocab="abc", transform=TO_TENSOR, device="cpu") if has_second else None
        self.original, self.learn = list(self.options["vocab"]), None

    def draw(self, name, count):
        colour = self.colours.setdefault(name, self.pixels.integers(30, 150, 3))
        shades = colour + self.pixels.integers(-30, 30, (count, 1, 1, 3))
        return list(np.uint8(shades + self.pixels.integers(0, 70, (count, 16, 16, 3))))

    def data(self, photos):
        return Split([Sample(photo, name) for name, each in photos.items() for photo in each], [])

    def taught(self, names, **options):
        given = {name: self.draw(name, self.rng.randint(1, 5)) for name in names}
        self.photos |= {name: self.photos.get(name, []) + each for name, each in given.items()}
        options |= {} if self.learn else self.options
        base = self.learn or self.base
        return add_classes(base, self.data(given), device="cpu", second_backbone=self.second, **options)

    def at_once(self):
        options = {"extend": True, "device": "cpu", "second_backbone": self.second, **self.options}
        return add_classes(self.base, self.data(self.photos), **options)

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
        return rename_classes(self.learn, {old: new})

    def merge(self):
        (first, second), new = self.some_added(2), next(self.names)
        self.photos[new], self.colours[new] = self.photos.pop(first) + self.photos.pop(second), self.colours[first]
        return merge_classes(self.learn, [first, second], into=new)

    def remove(self):
        del self.photos[name := self.some_added(1)[0]]
        return remove_classes(self.learn, name)

    def save_and_load(self):
        return load_classifier(save_classifier(self.learn, self.folder / "model", overwrite=True), device="cpu")

    def export_and_load(self):
        self.learn.export(self.folder / "model.pkl")
        return load_classifier(self.folder / "model.pkl", trust_pickle=True, device="cpu")


def head(learn):
    return network_of(learn).with_head_found().head


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("has_second", [False, True], ids=["alone", "with a second backbone"])
@pytest.mark.parametrize("has_head", [True, False], ids=["head", "no head"])
def test_in_python(has_head, has_second, seed, tmp_path):
    life = Life(seed, has_head, has_second, tmp_path)
    steps = [life.add, life.extend, life.correct, life.replace, life.rename, life.merge, life.remove]
    steps += [life.save_and_load, life.export_and_load]
    for step in [life.add, life.add, *life.rng.sample(steps, len(steps))]:
        earlier, before = life.learn, life.learn and head(life.learn)
        life.learn = step()
        assert earlier is None or all(map(torch.equal, head(earlier), before))  # a change leaves its base alone

        model, counts = network_of(life.learn), {name: len(each) for name, each in life.photos.items()}
        names = model.classes.names
        assert {names[row] for row in model.classes.added} == set(names) - {*life.original}
        assert photo_counts(model.history) == counts
        assert dict(zip(names, model.memory.counts.tolist(), strict=True)) == dict.fromkeys(life.original, 0) | counts
        if has_head and not has_second:
            rows = [row for row, name in enumerate(ORIGINAL) if name not in life.photos]
            assert all(
                map(torch.equal, head(life.learn).rows(rows), (each[rows] for each in life.base[-1].parameters()))
            )

    unseen = [photo for name in names for photo in life.draw(name, 300 // len(names))]
    stepwise, at_once = (classify(each, unseen).label for each in (life.learn, life.at_once()))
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

    base = save_classifier(load_classifier(life.base, **life.options), tmp_path / "base")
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
