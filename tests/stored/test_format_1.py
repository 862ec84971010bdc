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

from colours import write_photos
from stored_models import assert_as_stored, exported_again, opened, probabilities

from mvcn_fast import MVCNCallback, add_classes, load_classifier, novel_learner, save_classifier
from mvcn_fast._backbones.preprocessing import probe_image
from mvcn_fast._fastai.view import carried

STORED = Path(__file__).with_name("format_1")
EXPORTS = json.loads((STORED / "exports.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:load_learner")


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_predicts_the_same_and_is_written_again_as_plain_state(name, tmp_path):
    assert_as_stored(learn := opened(STORED / f"{name}.pkl"), EXPORTS[name])
    assert_as_stored(exported_again(learn, tmp_path), EXPORTS[name])
    assert_as_stored(load_classifier(STORED / f"{name}.pkl", trust_pickle=True, device="cpu"), EXPORTS[name])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_folder_opens_under_a_name_that_is_not_utf8(tmp_path):
    folder = shutil.copytree(STORED / "two_rounds", tmp_path / os.fsdecode(b"caf\xe9"))
    assert_as_stored(opened(folder), EXPORTS["two_rounds"])


@pytest.mark.parametrize("name", [*(f"{name}.pkl" for name in EXPORTS), "two_rounds"])
def test_it_takes_further_classes_and_no_row_moves_since_it_kept_no_photo(name, colours):
    learn = add_classes(STORED / name, colours / "later", trust_pickle=True, device="cpu")
    expected = EXPORTS[Path(name).stem]
    assert list(learn.dls.vocab) == [*expected["labels"], "pink"]
    old = probabilities(learn)[:, :-1]
    torch.testing.assert_close(
        old / old.sum(1, keepdim=True), torch.tensor(expected["probabilities"]), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("name", ["timm", "two_rounds", "vision_learner"])
def test_an_export_becomes_a_folder_that_knows_its_added_classes(name, tmp_path):
    loaded = opened(save_classifier(opened(STORED / f"{name}.pkl"), tmp_path / "model"))
    assert_as_stored(loaded, EXPORTS[name])
    assert carried(loaded).classes.added == EXPORTS[name]["added"] and carried(loaded).keeps_memory


def test_the_report_and_the_callbacks_of_an_export_still_work(tmp_path):
    learn, photos = opened(STORED / "timm.pkl"), write_photos(tmp_path, ["007", "café, au lait"])
    assert "café, au lait" in str(learn.report) and learn.report.earlier_accuracy == {}
    assert type(learn.mvcn) is MVCNCallback

    old_rows, callback = learn.model.fc.weight[:3].clone(), learn.mvcn
    learn.remove_cb(callback)
    other = novel_learner(STORED / "pretrained.pkl", photos, trust_pickle=True, device="cpu")
    other.fit(2, cbs=callback)
    learn.dls = other.dls
    learn.fit(2, cbs=MVCNCallback(n_base=3))
    for each in (learn, other):
        assert torch.equal(each.model.fc.weight[:3], old_rows) and each.report.images == {"007": 4, "café, au lait": 4}


def test_a_folder_opens_whole():
    learn, expected = opened(STORED / "model"), json.loads((STORED / "expected.json").read_text())
    assert list(learn.dls.vocab) == expected["labels"]
    assert learn.predict(probe_image())[2].tolist() == pytest.approx(expected["probabilities"], abs=1e-3)
    assert carried(learn).classes.added == expected["added"]


def test_every_name_that_an_export_could_hold_is_found():
    for module, name in map(str.split, (STORED / "exported_names.txt").read_text().splitlines()):
        assert callable(getattr(import_module(module), name))
