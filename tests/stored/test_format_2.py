"""A stored folder of each kind in format 2 opens whole, and what `learn.export` writes today will open later."""

import json
import pickletools
import zipfile
from importlib import import_module
from pathlib import Path

import pytest
import torch

pytest.importorskip("fastai")
pytest.importorskip("transformers")

from colours import COLOURS, photo

from mvcn_fast import MVCNCallback, load_classifier, novel_learner
from mvcn_fast._fastai.view import carried

STORED = Path(__file__).with_name("format_2")
FOLDERS = sorted(path.parent.name for path in STORED.glob("*/config.json"))
PROMISED = (STORED / "exported_names.txt").read_text().splitlines()


def assert_as_stored(learn, name):
    expected = json.loads((STORED / f"{name}.json").read_text())
    found = learn.get_preds(dl=learn.dls.test_dl([photo(colour, 99) for colour in COLOURS]))[0]
    assert list(learn.dls.vocab) == expected["labels"]
    torch.testing.assert_close(found, torch.tensor(expected["probabilities"]), atol=1e-3, rtol=0)
    classifier = carried(learn)
    assert [classifier.classes.names[row] for row in classifier.statistics["classes"]] == ["007", "café, au lait"]
    assert classifier.history[0].photos == {"007": 4, "café, au lait": 4}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_opens_whole_and_its_next_export_names_only_what_will_stay(name, colours, tmp_path):
    assert json.loads((STORED / name / "config.json").read_text())["mvcn_fast"]["format_version"] == 2
    assert_as_stored(load_classifier(STORED / name, device="cpu"), name)

    learn = novel_learner(STORED / name, colours / "later", cbs=MVCNCallback(), device="cpu")
    learn.fit(1)
    learn.export(tmp_path / "export.pkl")
    with zipfile.ZipFile(tmp_path / "export.pkl") as archive:
        pickled = archive.read(next(member for member in archive.namelist() if member.endswith("data.pkl")))
    named = {name for op, name, _ in pickletools.genops(pickled) if op.name == "GLOBAL" and "mvcn_fast" in name}
    assert named and sorted(named - set(PROMISED)) == []


def test_every_name_that_an_export_may_hold_is_found():
    for module, name in map(str.split, PROMISED):
        assert callable(getattr(import_module(module), name))
