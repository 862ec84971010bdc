"""What the tests of stored models and of exports share."""

import pickletools
import zipfile

import pytest
import torch
from colours import COLOURS, photo
from fastai.learner import load_learner

from mvcn_fast import load_classifier


def opened(path):
    if path.suffix == ".pkl" and b"transformers." in path.read_bytes():
        pytest.importorskip("transformers", "5.27", reason="an earlier transformers cannot read a later one's pickle")
    return load_learner(path) if path.suffix == ".pkl" else load_classifier(path, device="cpu")


def probabilities(learn):
    with learn.no_bar():
        return learn.get_preds(dl=learn.dls.test_dl([photo(colour, 99) for colour in COLOURS], num_workers=0))[0]


def familiarities(model):
    return torch.tensor(model.predict([photo(colour, 99) for colour in COLOURS]).familiarity.tolist())


def assert_as_stored(learn, expected):
    assert list(learn.dls.vocab) == expected["labels"]
    torch.testing.assert_close(probabilities(learn), torch.tensor(expected["probabilities"]), atol=2e-4, rtol=0)


def our_names(export):
    """The classes and functions of ours that the pickle imports."""
    with zipfile.ZipFile(export) as archive:
        pickled = archive.read(next(member for member in archive.namelist() if member.endswith("data.pkl")))
    return {name for op, name, _ in pickletools.genops(pickled) if op.name == "GLOBAL" and "mvcn_fast" in name}


def exported_again(learn, folder):
    learn.export(file := folder / "again.pkl")
    assert our_names(file) == {"mvcn_fast.exports rebuild"}
    return load_learner(file)
