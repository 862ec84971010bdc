"""A preprocessing that weights do not state: given, assumed, and checked against labelled photos."""

import warnings

import pytest
import torch

pytest.importorskip("fastai")

import timm
from colours import photo
from PIL import Image
from tiny_models import OLD, TO_TENSOR, timm_model, weights_file
from torch import nn

from mvcn_fast import Classifier, MVCNError, evaluate, load_classifier
from mvcn_fast._photos.samples import Sample, Split
from mvcn_fast._storage.folder import save_folder
from mvcn_fast._storage.opening import open_network
from mvcn_fast._teaching.preprocessing_check import check_assumed_preprocessing

pytestmark = pytest.mark.filterwarnings("ignore:.*is assumed")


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


def test_only_what_is_assumed_is_printed(weights):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        weights(size=32), weights(size=32, mean=[0], std=[1]), weights(transform=TO_TENSOR)
    (warning,) = caught
    assert "assumed: --mean 0.5,0.5,0.5 --std 0.5,0.5,0.5." in str(warning.message)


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


def test_photos_that_contradict_the_normalisation_refuse_it(tmp_path):
    # It tells three greys apart by their level between 0 and 1.
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))
    levels = torch.tensor([0.1, 0.3, 0.5])
    model[-1].weight.data, model[-1].bias.data = 200 * levels[:, None].repeat(1, 3) / 3, -100 * levels**2
    torch.save(model, file := tmp_path / "whole.pt")
    greys = [Image.new("RGB", (8, 8), (int(255 * level),) * 3) for level in levels]
    samples = [Sample(grey, name) for grey, name in zip(greys, OLD, strict=True)] * 10 + [Sample(None, "new")]
    hints = {"vocab": OLD, "size": 8, "trust_pickle": True}
    for assumed in (Classifier.load(file, **hints), Classifier.load(load_classifier(file, **hints))):
        with pytest.raises(MVCNError, match=r"10 of 30 .* 30 with --mean 0,0,0 --std 1,1,1"):
            check_assumed_preprocessing(assumed, samples)
    with pytest.raises(MVCNError, match="contradict"):
        evaluate(load_classifier(file, **hints), Split([], samples[:-1]))
    check_assumed_preprocessing(Classifier.load(file, **hints), samples[:3])  # too few to tell
    check_assumed_preprocessing(Classifier.load(file, mean=[0.5], std=[0.2], **hints), samples)  # the user's word


def test_a_model_that_nothing_helps_is_not_refused():
    torch.manual_seed(0)
    samples = [Sample(photo("red", seed), OLD[seed % 3]) for seed in range(24)]
    check_assumed_preprocessing(Classifier.load(timm_model(), vocab=OLD), samples)
