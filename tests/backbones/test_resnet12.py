import pytest
import timm
import torch
from timm.models._hub import save_for_hf
from torch import nn

import mvcn_fast.resnet12  # noqa: F401

NARROW = (4, 8, 12, 16)


def count_3x3(model):
    return sum(isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3) for layer in model.modules())


def test_is_the_papers_network():
    with torch.device("meta"):
        model = timm.create_model("resnet12", num_classes=0).eval()
        assert model.forward_features(torch.empty(1, *model.pretrained_cfg["input_size"])).shape == (1, 640, 5, 5)
        assert count_3x3(timm.create_model("resnet12", depths=(1, 1, 2, 2))) == 18
    assert count_3x3(model) == 12
    assert sum(parameter.numel() for parameter in model.parameters()) == 12_424_320


def test_timms_contract():
    model, images = timm.create_model("resnet12", widths=NARROW, num_classes=7).eval(), torch.randn(2, 3, 32, 32)
    features = model.forward_head(model.forward_features(images), pre_logits=True)
    torch.testing.assert_close(model.get_classifier()(features), model(images))
    assert model.get_submodule(model.pretrained_cfg["classifier"]) is model.get_classifier()
    model.reset_classifier(0)
    torch.testing.assert_close(model(images), features)
    model.reset_classifier(3)
    assert model(images).shape == (2, 3) and model.num_classes == 3
    maps = timm.create_model("resnet12", widths=NARROW, depths=(1, 1, 2, 2), features_only=True)(images)
    assert [tuple(each.shape[1:3]) for each in maps] == [(4, 16), (8, 8), (12, 4), (16, 2)]


@pytest.mark.parametrize("size", [16, 32, 84])
def test_drop_block_acts_in_training_only(size):
    torch.manual_seed(0)
    model, images = timm.create_model("resnet12", widths=NARROW), torch.randn(16, 3, size, size)
    assert (model.forward_features(images) == 0).float().mean() == pytest.approx(0.1, abs=0.05)
    assert (model.eval().forward_features(images) != 0).all()


def test_round_trip_through_timm(tmp_path):
    model, images = timm.create_model("resnet12", widths=NARROW, num_classes=5).eval(), torch.randn(2, 3, 32, 32)
    save_for_hf(model, tmp_path, safe_serialization=True)
    assert torch.equal(timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()(images), model(images))
