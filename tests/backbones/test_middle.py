"""The middle stage, from which one network tells how familiar a photo is."""

import pytest
import torch

pytest.importorskip("fastai")

import timm
import tiny_models as tiny

from mvcn_fast import Classifier


def from_timm(name, **sizes):
    model = timm.create_model(name, num_classes=3, img_size=32, pretrained_cfg_overlay=SIDE, **sizes)
    return Classifier.load(model, vocab=tiny.OLD)


def from_transformers(kind):
    pytest.importorskip("transformers")
    return Classifier.load(tiny.transformers_model(kind), transform=tiny.processor())


SIDE = {"input_size": (3, 32, 32)}
SWIN = {"embed_dim": 8, "depths": (2, 2), "num_heads": (1, 2), "window_size": 2}
KINDS = {
    "convolutional": lambda: Classifier.load(tiny.timm_model(), vocab=tiny.OLD),
    "ViT": lambda: from_timm("vit_tiny_patch16_224", embed_dim=12, depth=3),
    "Swin": lambda: from_timm("swin_tiny_patch4_window7_224", **SWIN),
    "transformers ViT": lambda: from_transformers("ViTForImageClassification"),
    "transformers ResNet": lambda: from_transformers("ResNetForImageClassification"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_found_and_is_the_same_alone_and_in_a_batch(kind):
    torch.manual_seed(0)
    model = KINDS[kind]()
    (plain,), (tapped,) = model.backbones, model.tapped
    inputs = torch.randn(4, *plain.example().shape[1:])
    with torch.no_grad():
        outputs, alone = tapped.features(inputs), torch.cat([tapped.features(each[None]) for each in inputs])
        middles, features = model.parted(outputs)
        assert torch.equal(features, plain.features(inputs))
    assert 3 <= len(tapped.middle) <= 6 and middles.shape == (4, sum(tapped.middle.values()))
    assert torch.pdist(middles).min() > 1e-2
    torch.testing.assert_close(alone, outputs, atol=1e-4, rtol=1e-4)


def test_a_network_without_one_is_not_asked_for_its_photos_again(colours):
    base = Classifier.load(tiny.layers(), vocab=tiny.OLD, transform=tiny.TO_TENSOR)
    cause = base.add(colours / "new", base_data=colours / "old").why_no_familiarity
    assert "has no middle stage" in cause and "again" not in cause
