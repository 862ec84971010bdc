"""What commit ea1357b saved opens whole, predicts the same, and takes further classes."""

import json
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import torch

pytest.importorskip("fastai")
pytest.importorskip("transformers")

from colours import COLOURS, write_photos
from stored_models import assert_as_stored, exported_again, opened, probabilities

from mvcn_fast import Classifier, add_classes, novel_learner, remove_classes
from mvcn_fast._backbones.classes import Change
from mvcn_fast._backbones.files import read_tensors
from mvcn_fast._fastai.view import carried
from mvcn_fast._storage.migration import with_statistics
from mvcn_fast._storage.opening import open_network
from mvcn_fast._teaching.joining import model_of

FOLDERS, EXPORTS = Path(__file__).with_name("format_2"), Path(__file__).with_name("ea1357b")
EXPECTED = {
    **{file.with_suffix(""): json.loads(file.read_text()) for file in sorted(FOLDERS.glob("*.json"))},
    **{
        next(EXPORTS.glob(f"{name}*")): each
        for name, each in json.loads((EXPORTS / "expected.json").read_text()).items()
    },
}
NEW = ["007", "café, au lait"]
pytestmark = pytest.mark.filterwarnings("ignore:load_learner")


def solved_again(classifier):
    return (
        [classifier.classes.names[row] for row in classifier.memory.added.nonzero()[:, 0]] if classifier.memory else []
    )


@pytest.mark.parametrize("path", EXPECTED, ids=lambda path: path.name)
def test_it_opens_whole_and_takes_further_classes(path, colours, tmp_path):
    assert_as_stored(learn := opened(path), EXPECTED[path])
    assert_as_stored(again := exported_again(learn, tmp_path), EXPECTED[path])
    grown, before = add_classes(again, colours / "later", device="cpu"), carried(learn)
    after = carried(grown)
    assert list(grown.dls.vocab) == [*EXPECTED[path]["labels"], "pink"]
    assert list(after.history) == [*before.history, Change("add", {"pink": 4})] and after.classes.descriptions == {}
    assert probabilities(grown).isfinite().all()
    if path.stem != "pretrained":
        assert before.history[0] == Change("add", dict.fromkeys(NEW, 4))
        assert list(after.classes.added) == [*before.classes.added, len(before.classes.names)]


@pytest.mark.parametrize("name", ["with_callback.pkl", "corrected.pkl", "backbone.pkl", "two_backbones.pkl"])
def test_kept_photos_are_solved_again_as_if_they_were_given_today(name, colours, tmp_path):
    stored = opened(EXPORTS / name)
    assert solved_again(carried(stored)) == NEW
    grown = add_classes(stored, colours / "later", device="cpu")
    anew = add_classes(remove_classes(grown, NEW[1]), write_photos(tmp_path, NEW[1:]), device="cpu")
    order = [list(anew.dls.vocab).index(label) for label in grown.dls.vocab]
    assert grown.report.earlier_accuracy[NEW[1]] is not None
    if name != "two_backbones.pkl":  # there, a removal takes unlabelled photos with it
        torch.testing.assert_close(probabilities(anew)[:, order], probabilities(grown), atol=5e-3, rtol=0)


def test_a_revision_is_undone_before_the_head_is_solved_again():
    model = open_network(FOLDERS / "two_backbones")
    original, width = model.memory.original, model.memory.own_width
    assert model.head.weight[:3, width:].any() and not original.weight[:, width:].any()
    assert torch.equal(original.weight[:3, :width], model.head.weight[:3, :width])
    assert torch.equal(original.bias[:3], read_tensors(FOLDERS / "two_backbones/statistics.tensors")["unrevised/bias"])


def test_a_past_of_several_changes_survives():
    model = open_network(EXPORTS / "with_a_past")
    assert [change.action for change in model.history] == ["add", "add", "extend", "merge"]
    assert solved_again(model) == [*NEW, "white"] and model.memory.counts.tolist() == [0, 0, 4, 4, 4]


@pytest.mark.parametrize("name", ["with_callback.pkl", "backbone.pkl", "two_backbones.pkl"])
@pytest.mark.parametrize("loss", ["to the size limit", "older than the history"])
def test_a_class_that_lost_photos_counts_as_an_original_one(name, loss, colours):
    learn = opened(EXPORTS / name)
    statistics, model = dict(learn._mvcn_classifier.statistics), carried(learn)
    row = model.classes.names.index("007")
    if loss == "to the size limit":
        kept = torch.arange(len(statistics["photos/rows"])) != (statistics["photos/rows"] == row).nonzero()[0]
        statistics |= {key: statistics[key][kept] for key in ("photos/features", "photos/rows")}
    else:
        model = replace(model, history=[Change("add", {NEW[1]: 4}), Change("extend", {"007": 2})])
    model = with_statistics(replace(model, memory=None), statistics)
    assert solved_again(model) == NEW[1:]
    head = model_of(model, Classifier).add(colours / "later", revise_old=False).head
    assert torch.equal(head.weight[row], model.head.weight[row]) and head.weight.isfinite().all()


def test_the_report_the_callback_and_the_readers_of_an_export_still_work(colours):
    learn, file = opened(EXPORTS / "with_callback.pkl"), colours / "old/red/0.png"
    assert "café, au lait" in str(learn.report) and learn.report.photos_needed_again == {}
    table = learn.dls.test_dl(pd.DataFrame({"file": [str(file)], "label": ["Red"]}), with_labels=True)
    found, labels = learn.get_preds(dl=table)
    assert torch.allclose(found[0], learn.predict(file)[2]) and labels.tolist() == [list(COLOURS).index("red")]

    other = novel_learner(learn, colours / "later", base_data=colours / "old", device="cpu")
    other.fit(2, cbs=learn.mvcn)
    assert other.report.images == {"pink": 4}


def test_every_name_that_an_export_could_hold_is_found():
    for module, name in map(str.split, (FOLDERS / "exported_names.txt").read_text().splitlines()):
        assert callable(getattr(import_module(module), name))
