import json
import sys

import pytest
import torch

pytest.importorskip("fastai")
pytest.importorskip("onnxruntime")

import onnxruntime
from fastai.vision import all as vision
from timm.data import create_transform
from torchvision import transforms

from mvcn_fast import MVCNError, add_classes, export_onnx
from mvcn_fast._backbones.preprocessing import probe_image


def open_onnx(path):
    session = onnxruntime.InferenceSession(path)
    return session, {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}


def vision_learner(folder):
    normalize = vision.Normalize.from_stats(*vision.imagenet_stats)
    dls = vision.ImageDataLoaders.from_folder(folder, item_tfms=vision.Resize(32), batch_tfms=normalize, bs=8)
    return vision.vision_learner(dls, "test_resnet", pretrained=False)


@pytest.mark.parametrize("kind", ["timm", "vision_learner"])
def test_the_file_alone_reproduces_predict(digit_model, digit_folders, tmp_path, kind):
    base = digit_model if kind == "timm" else vision_learner(digit_folders / "base")
    learn = add_classes(base, digit_folders / "novel/train")
    export_onnx(learn, path := tmp_path / "model.onnx")
    session, metadata = open_onnx(path)
    images = create_transform(**metadata["preprocessing"])(probe_image())[None]
    probabilities = torch.from_numpy(session.run(["logits"], {"images": images.numpy()})[0]).softmax(1)[0]
    assert metadata["labels"] == list(learn.dls.vocab)
    torch.testing.assert_close(probabilities, learn.predict(probe_image())[2], atol=1e-2, rtol=0)
    assert sys.prefix.encode() not in path.read_bytes()
    with pytest.raises(MVCNError, match="overwrite"):
        export_onnx(learn, path)


@pytest.fixture
def on_a_plain_module(digit_folders):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 2))
    transform = transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor(), torch.sqrt])
    return add_classes(module, digit_folders / "novel/train", vocab="ab", transform=transform)


def test_transforms_that_it_cannot_describe_are_flagged(on_a_plain_module, tmp_path):
    with pytest.warns(UserWarning, match="cannot describe"):
        export_onnx(on_a_plain_module, tmp_path / "model.onnx")
    assert open_onnx(tmp_path / "model.onnx")[1]["preprocessing"] == {"input_size": [3, 8, 8], "custom": True}


@pytest.mark.filterwarnings("ignore:.*cannot describe")
def test_a_file_that_disagrees_is_not_kept(on_a_plain_module, tmp_path):
    class OtherWhenExported(torch.nn.Module):
        def forward(self, logits):
            return logits + 1 if torch.compiler.is_exporting() else logits

    on_a_plain_module.model.append(OtherWhenExported())
    with pytest.raises(MVCNError, match="differ"):
        export_onnx(on_a_plain_module, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
