"""The stored folders and exports of format 5 predict the same, flag the same photos, and take further classes."""

import json
from pathlib import Path

import pytest

pytest.importorskip("fastai")

from stored_models import assert_as_stored, familiarities, opened, our_names

from mvcn_fast import Classifier
from mvcn_fast._backbones.classes import Change

STORED = Path(__file__).with_name("format_5")
pytestmark = pytest.mark.filterwarnings("ignore:load_learner")


@pytest.mark.parametrize("name", ["one_backbone", "distilled", "distilled.pkl", "retrained.pkl"])
def test_it_predicts_and_flags_the_same_and_takes_further_classes(name, colours):
    expected = json.loads((STORED / f"{name}.json").read_text())
    assert_as_stored(learn := opened(STORED / name), expected)
    model = Classifier.load(learn)
    assert familiarities(model).tolist() == pytest.approx(expected["familiarities"], abs=2e-3)
    assert (model.memory is None) == (model.typical is not None) == name.startswith("distilled")
    grown = model.add(colours / "later")
    assert grown.classes == [*expected["labels"], "pink"] and grown.memory.middles.any(1).all()
    if name.endswith(".pkl"):
        assert our_names(STORED / name) == {"mvcn_fast.exports rebuild"}


def test_the_report_and_the_history_of_retraining_come_back():
    learn = opened(STORED / "retrained.pkl")
    assert (learn.report.epochs, learn.report.trained_on + learn.report.held_out) == (2, 70)
    assert (learn.report.before.new, learn.report.before.overall, learn.report.after.new) == (100, 60, 50)
    assert Classifier.load(learn).history[-1] == Change("retrain", dict.fromkeys(learn.dls.vocab, 14))
