"""The stored folders and exports of format 4 predict the same, know their photos, and take further classes."""

import json
from pathlib import Path

import pytest

pytest.importorskip("fastai")
pytest.importorskip("transformers")

from stored_models import assert_as_stored, opened

from mvcn_fast import Classifier

STORED = Path(__file__).with_name("format_4")
pytestmark = pytest.mark.filterwarnings("ignore:load_learner")


@pytest.mark.parametrize("name", sorted(file.stem for file in STORED.glob("*.json")))
def test_it_predicts_the_same_and_knows_its_photos_by_their_digests(name, colours):
    expected = json.loads((STORED / f"{name}.json").read_text())
    assert_as_stored(learn := opened(STORED / name), expected)
    model = Classifier.load(learn)
    assert model.memory.digests.count_nonzero() == 12 and (model.memory.labels < 0).sum() == 4
    assert model.evaluate([colours / "new", colours / "old"]).remembered == 8
    grown = model.add(colours / "later", use_names=False)  # the text half is not stored
    assert grown.classes == [*expected["labels"], "pink"] and grown.memory.counts.tolist() == [0, 0, 0, 4, 4, 4]
    assert len(grown.memory.labels) == 12


def test_the_report_comes_back():
    assert opened(STORED / "one_backbone.pkl").report.images == {"007": 4, "white": 4}
