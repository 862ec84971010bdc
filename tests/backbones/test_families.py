import pytest
import torch

pytest.importorskip("fastai")

import timm

from mvcn_fast import MVCNCallback, save_classifier
from mvcn_fast._backbones.layers import find_head

# The smallest member of each family.
FAMILIES = [
    "resnet10t",
    "convnext_atto",
    "efficientnet_b0",
    "mobilenetv3_small_050",
    "vit_tiny_patch16_224",
    "swin_tiny_patch4_window7_224",
    "deit_tiny_distilled_patch16_224",
    "levit_128s",
    "resnetv2_50x1_bit",
    "dpn48b",
    "regnetx_002",
    "densenet121",
    "ghostnet_050",
    "mobilevit_xxs",
    "efficientformerv2_s0",
    "repvit_m0_9",
    "pvt_v2_b0",
    "test_nfnet",
]


@pytest.mark.parametrize("name", FAMILIES)
def test_grow_fit_save_and_load_with_plain_timm(name, new_learner, digit_folders, tmp_path):
    torch.manual_seed(0)
    base = timm.create_model(name, num_classes=6).eval()
    images = torch.rand(1, *base.pretrained_cfg["input_size"])
    for layer in find_head(base, images).layers:  # some start at zero, and two heads must differ
        torch.nn.init.normal_(layer.weight, std=0.05), torch.nn.init.normal_(layer.bias)
    data = tmp_path / "data"
    for digit in "78":
        (data / digit).mkdir(parents=True)
        (data / digit / "one.png").symlink_to(next((digit_folders / "novel/train" / digit).iterdir()))

    learn = new_learner(base, data, vocab="abcdef")
    learn.fit(2, cbs=MVCNCallback())
    grown = learn.model.state_dict()
    assert all(
        torch.equal(grown[key][: len(old)] if old.ndim else grown[key], old) for key, old in base.state_dict().items()
    )

    loaded = timm.create_model(f"local-dir:{save_classifier(learn, tmp_path / 'model')}", pretrained=True).eval()
    with torch.no_grad():
        logits = learn.model.eval()(images)
        assert logits.shape == (1, 8)
        torch.testing.assert_close(loaded(images), logits, rtol=0, atol=0)
        torch.testing.assert_close(logits[:, :6], base(images))
        head = find_head(loaded, images)
        torch.testing.assert_close(head.read().logits(head.features(loaded, images)), logits, atol=1e-4, rtol=1e-4)
