"""The stored folders and exports of format 3 open whole, predict the same, and take further classes."""

import json
from pathlib import Path

import pytest
import torch

pytest.importorskip("fastai")
pytest.importorskip("transformers")

from stored_models import assert_as_stored, opened, our_names, probabilities

from mvcn_fast import add_classes, exports
from mvcn_fast._backbones.classes import Change
from mvcn_fast._fastai.view import carried
from mvcn_fast._solver.memory import Settings
from mvcn_fast.recipes import Paper

STORED = Path(__file__).with_name("format_3")
NEW = {"007": 4, "café, au lait": 4}
pytestmark = pytest.mark.filterwarnings("ignore:load_learner")


@pytest.mark.parametrize("name", sorted(file.stem for file in STORED.glob("*.json")))
def test_it_predicts_the_same_and_takes_further_classes(name, colours):
    expected = json.loads((STORED / f"{name}.json").read_text())
    assert_as_stored(learn := opened(STORED / name), expected)
    grown = add_classes(learn, colours / "later", use_names=False, device="cpu")  # the text half is not stored
    assert list(grown.dls.vocab) == [*expected["labels"], "pink"] and probabilities(grown).isfinite().all()
    assert list(carried(grown).history) == [*carried(learn).history, Change("add", {"pink": 4})]
    assert (carried(grown).memory is None) == (name == "no_statistics")
    if name.endswith(".pkl"):
        assert our_names(STORED / name) == {"mvcn_fast.exports rebuild"}


@pytest.mark.parametrize("suffix", ["", ".pkl"])
def test_all_that_it_was_taught_is_there(suffix):
    timm, two, headless = (
        carried(opened(STORED / f"{name}{suffix}")) for name in ("timm", "two_backbones", "headless")
    )
    assert list(timm.history) == [Change("add", NEW), Change("extend", {"red": 2})]
    assert timm.memory.settings == Settings(revise_old=False, balance=0.25, seed=3)
    assert timm.memory.counts.tolist() == [4, 4, 6, 4, 4] and timm.memory.added.tolist() == [0, 0, 0, 1, 1]
    assert timm.memory.corrects[timm.memory.labels == 2].all()
    assert two.classes.descriptions == {3: "a yellow card"} and (two.memory.labels < 0).sum() == 8
    assert two.memory.second_width == 12 and torch.allclose(two.memory.names.norm(dim=1), torch.ones(5), atol=1e-2)
    assert headless.memory.added.all() and headless.memory.counts.tolist() == [4, 4]


def test_the_report_and_the_callback_come_back():
    learn = opened(STORED / "with_callback.pkl")
    assert learn.report.images == NEW and learn.mvcn._recipe == Paper(linear_steps=2) and learn.mvcn.learn is learn


def test_every_kind_is_found_where_its_objects_say_that_they_live():
    kinds = (STORED / "kinds.txt").read_text().split()
    assert set(kinds) <= exports._HOMES.keys()
    assert all(exports._home(exports.rebuild(3, kind)) == home for kind, home in exports._HOMES.items())
