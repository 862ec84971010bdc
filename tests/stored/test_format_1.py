"""What commit 6c6ff13 saved opens whole, predicts the same, and takes further classes."""

import json
import os
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch

pytest.importorskip("fastai")

from colours import COLOURS, photo, write_photos
from fastai.learner import load_learner

from mvcn_fast import MVCNCallback, add_classes, load_classifier, novel_learner, save_classifier
from mvcn_fast._fastai.view import carried
from mvcn_fast._model.preprocessing import probe_image

STORED = Path(__file__).with_name("format_1")
EXPORTS = json.loads((STORED / "exports.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:load_learner")


def probabilities(learn):
    with learn.no_bar():
        return torch.stack([learn.predict(photo(colour, 99))[2] for colour in COLOURS])


def assert_as_stored(learn, name):
    assert list(learn.dls.vocab) == EXPORTS[name]["labels"]
    torch.testing.assert_close(probabilities(learn), torch.tensor(EXPORTS[name]["probabilities"]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_predicts_the_same(name):
    assert_as_stored(load_learner(STORED / f"{name}.pkl"), name)
    assert_as_stored(load_classifier(STORED / f"{name}.pkl", trust_pickle=True, device="cpu"), name)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_folder_opens_under_a_name_that_is_not_utf8(tmp_path):
    folder = shutil.copytree(STORED / "two_rounds", tmp_path / os.fsdecode(b"caf\xe9"))
    assert_as_stored(load_classifier(folder, device="cpu"), "two_rounds")


@pytest.mark.parametrize("name", [*(f"{name}.pkl" for name in EXPORTS), "two_rounds"])
def test_it_takes_further_classes(name, tmp_path):
    learn = add_classes(STORED / name, write_photos(tmp_path, ["pink"]), trust_pickle=True, device="cpu")
    expected = EXPORTS[Path(name).stem]
    assert list(learn.dls.vocab) == [*expected["labels"], "pink"]
    old = probabilities(learn)[:, :-1]
    torch.testing.assert_close(
        old / old.sum(1, keepdim=True), torch.tensor(expected["probabilities"]), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("name", ["timm", "two_rounds", "vision_learner"])
def test_an_export_becomes_a_folder_with_its_statistics(name, tmp_path):
    loaded = load_classifier(save_classifier(load_learner(STORED / f"{name}.pkl"), tmp_path / "model"), device="cpu")
    assert_as_stored(loaded, name)
    classifier = carried(loaded)
    assert classifier.statistics["classes"].tolist() == classifier.classes.added == EXPORTS[name]["added"]


def test_an_export_is_fitted_again_as_the_round_that_it_was(tmp_path):
    learn = load_learner(STORED / "timm.pkl")
    old_rows = learn.model.fc.weight[:3].clone()
    learn.dls = novel_learner(
        STORED / "pretrained.pkl", write_photos(tmp_path, ["007", "café, au lait"]), trust_pickle=True, device="cpu"
    ).dls
    assert any(isinstance(callback, MVCNCallback) for callback in learn.cbs)
    learn.fit(2)
    assert torch.equal(learn.model.fc.weight[:3], old_rows) and learn.report.images == {"007": 4, "café, au lait": 4}


def test_a_folder_opens_whole():
    learn, expected = load_classifier(STORED / "model"), json.loads((STORED / "expected.json").read_text())
    assert list(learn.dls.vocab) == expected["labels"]
    assert learn.predict(probe_image())[2].tolist() == pytest.approx(expected["probabilities"], abs=1e-3)
    assert carried(learn).statistics["classes"].tolist() == expected["added"] == carried(learn).classes.added
    assert_as_stored(load_classifier(STORED / "two_rounds", device="cpu"), "two_rounds")


def test_every_name_that_an_export_could_hold_is_found():
    for module, name in map(str.split, (STORED / "exported_names.txt").read_text().splitlines()):
        assert callable(getattr(import_module(module), name))
