import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as T

from mvcn_fast._backbones.backbone import Backbone
from mvcn_fast._backbones.describing import Detail, detail_used, opener_for
from mvcn_fast._backbones.features import stream_plain
from mvcn_fast._backbones.preprocessing import Transformed, probe_image, timm_steps
from mvcn_fast._onnx.runtime import Inputs

CONFIG = {"input_size": (3, 224, 224), "mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4), "interpolation": "bicubic"}


@pytest.mark.parametrize(
    ("preprocessing", "detail"),
    [
        (timm_steps(CONFIG), Detail(336, centre=True)),
        (timm_steps({**CONFIG, "input_size": (3, 384, 384), "crop_mode": "squash", "crop_pct": 1}), Detail(576)),
        (timm_steps({**CONFIG, "crop_mode": "border", "crop_pct": 1}), Detail(336)),
        (T.Compose([T.CenterCrop(224), T.ToTensor()]), Detail()),
        (T.Compose([T.Resize(1024), T.CenterCrop(224), T.ToTensor()]), Detail()),
        (T.ToTensor(), Detail()),
    ],
)
def test_photos_are_reduced_only_for_a_model_that_resizes_them(preprocessing, detail):
    assert detail_used(preprocessing) == detail


def test_reducing_leaves_the_input_as_it_was(tmp_path):
    probe_image((2800, 2100)).save(file := tmp_path / "photo.jpg", quality=95)
    preprocessing = timm_steps({**CONFIG, "std": (1, 1, 1)})
    assert (small := opener_for(preprocessing)(file)).size == (700, 525)
    assert (preprocessing(small) - preprocessing(file)).abs().mean() < 1 / 255


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(3, 32, 32), (3, 24, 40), (1, 32, 32)])
@pytest.mark.parametrize("crop_pct", [0.875, 1.0, 1.15])
def test_the_onnx_path_prepares_a_photo_as_timm_does(mode, size, crop_pct):
    config = {**CONFIG, "input_size": size, "crop_mode": mode, "crop_pct": crop_pct}
    config |= {key: CONFIG[key][: size[0]] for key in ("mean", "std")}
    for height, width in [(57, 90), (101, 64), (20, 21)]:
        photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8))
        np.testing.assert_allclose(Inputs(**config)(photo), timm_steps(config)(photo).numpy(), atol=1e-5)


def test_a_network_that_needs_contiguous_inputs_still_runs():
    class Viewing(torch.nn.Linear):
        def forward(self, images):
            return super().forward(images.view(len(images), -1))

    network, preprocessing = Viewing(48, 2), Transformed(T.Compose([T.Resize((4, 4)), T.ToTensor()]))
    (logits,) = stream_plain([Backbone(network, preprocessing, 2)], [probe_image((9, 9))] * 2, "")
    torch.testing.assert_close(logits[1], network(preprocessing(probe_image((9, 9)))[None])[0])
