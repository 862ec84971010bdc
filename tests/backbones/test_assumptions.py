"""What a file of weights states of its preprocessing and its classes, and what the user must add."""

import pytest
import torch

pytest.importorskip("fastai")

import timm
from PIL import Image
from tiny_models import LEVELS, OLD, TO_TENSOR, timm_model, weights_file

from mvcn_fast import MVCNError
from mvcn_fast._storage.folder import save_folder
from mvcn_fast._storage.opening import open_network

pytestmark = pytest.mark.filterwarnings("ignore:.*is assumed")
WEIGHTS = timm.create_model("test_resnet", num_classes=3).state_dict()


@pytest.fixture
def weights(tmp_path):
    file = weights_file(timm.create_model("test_resnet", num_classes=3), tmp_path / "best.pth")
    return lambda **hints: open_network(file, arch="test_resnet", vocab=OLD, **hints)


def test_a_mean_and_a_deviation_are_used_and_saved(weights, tmp_path):
    save_folder(weights(size=32, mean=[0.1, 0.2, 0.3], std=[0.5]), tmp_path / "model")
    white = open_network(tmp_path / "model").preprocessing(Image.new("RGB", (40, 40), "white"))
    assert white[:, 0, 0].tolist() == pytest.approx([1.8, 1.6, 1.4])
    with pytest.raises(MVCNError, match="states its own"):
        open_network(tmp_path / "model", mean=[0.5])


def test_a_file_is_refused_with_the_flags_that_it_lacks(weights, tmp_path, mvcn, colours):
    with pytest.raises(MVCNError, match=r"are: --mean 0.5,0.5,0.5 --std 0.5,0.5,0.5$"):
        weights(size=32)
    weights(transform=TO_TENSOR)
    command = ["predict", tmp_path / "best.pth", colours / "later", "--arch", "test_resnet", "--labels", "a,b,c"]
    flags = mvcn(*command, fails=True).rpartition("are:")[2].split()
    assert flags[::2] == ["--size", "--mean", "--std"] and len(mvcn(*command, *flags, "--json")) == 4


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        ({"mean": [0.5, 0.5]}, "each channel"),
        ({"std": [0]}, "positive"),
        ({"mean": [float("nan")]}, "each channel"),
        ({"mean": [124, 116, 104]}, "255"),
        ({"mean": [0.5], "transform": TO_TENSOR}, "normalising itself"),
    ],
)
def test_impossible_values_are_refused(weights, hints, message):
    with pytest.raises(MVCNError, match=message):
        weights(**hints)


@pytest.mark.parametrize("content", ["whole", "torchscript", "noted"])
def test_every_kind_of_file_needs_its_preprocessing(content, tmp_path):
    model, file = timm_model(), tmp_path / "best.pt"
    if content == "torchscript":
        torch.jit.trace(model, torch.zeros(1, 3, 32, 32)).save(file)
    else:
        torch.save(model if content == "whole" else {"arch": "test_resnet", "state_dict": WEIGHTS}, file)
    for hints in ({"vocab": OLD}, {"named": False}):
        with pytest.raises(MVCNError, match="does not say how its photos were prepared"):
            open_network(file, trust_pickle=True, **hints)


def test_a_module_gets_its_librarys_with_a_warning():
    with pytest.warns(UserWarning, match="assumed: --mean 0.5,0.5,0.5 --std 0.5,0.5,0.5."):
        open_network(timm_model(), vocab=OLD, size=32)


def noting(tmp_path, vocab=None, **noted):
    torch.save({"state_dict": WEIGHTS, **noted}, file := tmp_path / "noted.pth")
    if isinstance(vocab, tuple):
        (path := tmp_path / vocab[0]).write_text(vocab[1])
        vocab = path
    return list(open_network(file, arch="test_resnet", vocab=vocab, size=32, **LEVELS).classes.names)


FOLDERS = {"2": 2, "1": 0, "10": 1}


@pytest.mark.parametrize(
    ("noted", "vocab", "names"),
    [
        ({"class_to_idx": FOLDERS}, None, ["1", "10", "2"]),
        ({"class_to_idx": FOLDERS}, ("names.json", '{"1": "ash", "2": "elm", "10": "oak"}'), ["ash", "oak", "elm"]),
        ({"class_to_idx": {"a": 0, "b": 1, "c": 2}}, OLD, OLD),
        ({"idx_to_class": {2: "a", 1: "b", 0: "c"}}, None, ["c", "b", "a"]),
        ({"classes": OLD}, ["Blue", "Green", "Red"], ["Blue", "Green", "Red"]),
    ],
)
def test_a_checkpoint_names_its_rows(tmp_path, noted, vocab, names):
    assert noting(tmp_path, vocab, **noted) == names


@pytest.mark.parametrize(
    ("noted", "vocab"),
    [
        (FOLDERS, ("names.txt", "1 ash\n2 elm\n3 oak")),
        (FOLDERS, ["1", "2", "10"]),
        ({"part_1": 0, "part_10": 1, "part_2": 2}, OLD),
        ({"red": 0, "green": 1, "blue": 2}, OLD),
    ],
)
def test_names_that_may_be_in_another_order_are_refused(tmp_path, noted, vocab):
    with pytest.raises(MVCNError, match="`class_to_idx` has its classes in the order"):
        noting(tmp_path, vocab, class_to_idx=noted)


def test_a_module_may_carry_its_class_to_idx():
    (model := timm_model()).class_to_idx = FOLDERS
    assert open_network(model).classes == ["1", "10", "2"] and model.class_to_idx
