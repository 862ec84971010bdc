"""The steps of a preprocessing against timm's and torch's own, and against those inside a standalone graph."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.datasets import load_sample_image
from timm.data import create_transform

from mvcn_fast._backbones.preprocessing import Steps
from mvcn_fast._onnx.runtime import open_session
from mvcn_fast._photos.steps import ExactInputs

onnx = pytest.importorskip("onnx")

from mvcn_fast._onnx.standalone import make_standalone  # noqa: E402

TENSOR = {"step": "tensor", "divisor": 255}


def timm(size=(3, 32, 32), **config):
    grey = [{"step": "grey"}] * (size[0] == 1)
    return [*grey, {"step": "timm", "input_size": size, "mean": [0.4] * size[0], "std": [1.0] * size[0], **config}]


def resize(method, padding="reflect", side=32):
    return {"step": "resize", "size": [side, side], "method": method, "padding": padding, "interpolation": "bilinear"}


CASES = {
    "centre": timm(interpolation="bicubic"),
    "oblong": timm((3, 24, 40)),
    "grey": timm((1, 32, 32), crop_mode="squash"),
    "border": timm(crop_mode="border", crop_pct=1.0),
    "crop": [resize("crop"), TENSOR, {"step": "normalize", "mean": [0.1, 0.2, 0.3], "std": [1.0, 0.9, 0.8]}],
    "pad": [resize("pad"), TENSOR],
    "black": [resize("pad", "constant"), TENSOR],
    "own pixels": [{"step": "crop", "size": [31, 40], "padding": "edge"}, TENSOR],
    "presized": [resize("squish", side=70), TENSOR, {"step": "resample", "size": [32, 32], "align_corners": False}],
    "ratios": [
        resize("crop", side=50),
        TENSOR,
        {"step": "resample", "size": [24, 32], "align_corners": True, "ratios": [1.2, 1.5]},
    ],
}


def inputs_of_a_standalone_graph(steps):
    text = '<ir_version: 9, opset_import: ["": 18]> flat (float[b, c, h, w] images) => (float[b, n] logits) {%s}'
    make_standalone(model := onnx.parser.parse_model(text % "logits = Flatten(images)"), steps)
    model.graph.output[0].CopyFrom(onnx.helper.make_empty_tensor_value_info("images"))
    session = open_session(model.SerializeToString())
    return lambda photo: session.run(None, {"photo": np.asarray(photo)})[0][0]


@pytest.mark.parametrize("steps", CASES.values(), ids=CASES)
def test_all_three_give_one_input(steps):
    in_graph, whole = inputs_of_a_standalone_graph(steps), Image.fromarray(load_sample_image("china.jpg"))
    for size in [(640, 427), (211, 330), (25, 20), (32, 45), (36, 36), (57, 36)]:
        wanted = Steps(steps)(photo := whole.resize(size)).numpy()
        np.testing.assert_allclose(ExactInputs(steps)(photo), wanted, atol=1e-4)
        np.testing.assert_allclose(in_graph(photo), wanted, atol=2.1 / 255)


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("shape", [(3, 32, 32), (3, 24, 40), (1, 31, 31)])
def test_the_timm_step_gives_timms_bits(mode, shape):
    whole = Image.fromarray(load_sample_image("china.jpg"))
    for crop_pct, interpolation in [(0.875, "bilinear"), (0.95, "bicubic"), (1.0, "nearest"), (1.15, "lanczos")]:
        steps = timm(shape, crop_mode=mode, crop_pct=crop_pct, interpolation=interpolation)
        theirs = create_transform(**{key: value for key, value in steps[-1].items() if key != "step"})
        for size in [(640, 427), (211, 330), (25, 20), (32, 45), (36, 36), (57, 36)]:
            photo = whole.resize(size)
            assert torch.equal(Steps(steps)(photo), theirs(photo.convert("L") if shape[0] == 1 else photo))


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("side", [20, 50, 150])
def test_resampling_is_torchs(align_corners, side):
    photo = Image.fromarray(load_sample_image("china.jpg")).resize((side, side))
    batch = Steps([TENSOR])(photo)[None]
    if side > 64:
        batch = F.interpolate(batch, scale_factor=1 / (side / 64), mode="area", recompute_scale_factor=True)
    wanted = F.interpolate(batch, (32, 32), mode="bilinear", align_corners=align_corners)[0]
    given = Steps([TENSOR, {"step": "resample", "size": [32, 32], "align_corners": align_corners}])(photo)
    torch.testing.assert_close(given, wanted, rtol=0, atol=1e-5)
