"""Checkpoints that are written here in the layout of the paper's authors. Their own files are not at hand."""

import json
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchvision import models, transforms

from mvcn_fast import MVCNError
from mvcn_fast._backbones.preprocessing import probe_image
from mvcn_fast._photos.dataset_formats import MINI_FILES
from mvcn_fast._storage.opening import open_network

BASE = [f"old {index}" for index in range(6)]
DEPTHS = {"rfs-resnet12": (1, 1, 1, 1), "rfs-resnet18": (1, 1, 2, 2), "resnet12": None}


class Block(nn.Module):
    def __init__(self, before, width):
        super().__init__()
        for number, inputs in enumerate((before, width, width), 1):
            self.add_module(f"conv{number}", nn.Conv2d(inputs, width, 3, padding=1, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(width))
        if before != width:
            self.downsample = nn.Sequential(nn.Conv2d(before, width, 1, bias=False), nn.BatchNorm2d(width))

    def forward(self, x):
        y = x
        for index, layer in enumerate(list(self.children())[:6]):
            y = F.leaky_relu(layer(y), 0.1) if index in (1, 3) else layer(y)
        if hasattr(self, "downsample"):
            return F.max_pool2d(F.leaky_relu(y + self.downsample(x), 0.1), 2)
        return F.leaky_relu(y + x, 0.1)


def network(name):
    """With their keys, but narrow where the weights state the widths."""
    torch.manual_seed(0)
    if name in DEPTHS:
        encoder, widths = nn.Sequential(), (3, 4, 6, 8, 24)
        for stage in range(4):
            block = Block(*widths[stage : stage + 2])
            if depths := DEPTHS[name]:
                block = nn.Sequential(block, *(Block(*[widths[stage + 1]] * 2) for _ in range(depths[stage] - 1)))
            encoder.add_module(f"layer{stage + 1}", block)
        encoder.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()])
        width = widths[-1]
    else:
        encoder = models.get_model(name)
        width, encoder.fc = encoder.fc.in_features, nn.Identity()
    model, head = nn.Sequential(), nn.Sequential()
    head.add_module("linear", nn.Linear(width, len(BASE)))
    model.add_module("encoder", encoder)
    model.add_module("classifier", head)
    with torch.no_grad():
        model(torch.randn(4, 3, 32, 32))  # so that no two BatchNorm layers are alike
    return model.eval()


def prepared(image, size=84, box=92):
    levels = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return levels(transforms.ToTensor()(transforms.CenterCrop(size)(transforms.Resize(box)(image))))


def write(path, model, encoder="rfs-resnet12", head="linear-classifier", dataset="mini-imagenet", **reading):
    arguments = {"encoder": encoder, "encoder_args": {}, "classifier": head, "classifier_args": {"n_classes": 6}}
    named = {"model": "classifier", "model_args": arguments}
    config = {"train_dataset": dataset, "train_dataset_args": reading, **named}
    training = {"epoch": 1, "optimizer": "sgd", "optimizer_sd": torch.optim.SGD(model.parameters()).state_dict()}
    torch.save(
        {"file": "train.py", "config": config, **named, "model_sd": model.state_dict(), "training": training}, path
    )
    return path


@pytest.fixture(scope="module")
def checkpoint(colour_data, tmp_path_factory):
    """Its rows find the nearest mean of the base classes, in sorted order."""
    model, files = network("rfs-resnet12"), sorted((colour_data / "base" / "train").rglob("*.png"))
    images = torch.stack([prepared(Image.open(file)) for file in files])
    with torch.no_grad():
        for _ in range(30):  # BatchNorm's statistics
            model.train()(images)
        means = model.eval().encoder(images).unflatten(0, (6, 3)).mean(1)
        model.classifier.linear.weight.copy_(means)
        model.classifier.linear.bias.copy_(-means.square().sum(1) / 2)
    return write(tmp_path_factory.mktemp("authors") / "max-va.pth", model)


@pytest.mark.parametrize(
    ("encoder", "reading", "sizes"),
    [
        ("rfs-resnet12", {}, (84, 92)),
        ("rfs-resnet18", {"dataset": "image-folder", "image_size": 84, "box_size": 92}, (84, 92)),
        ("resnet12", {"dataset": "image-folder", "image_size": 40, "box_size": None}, (40, 40)),
        ("resnet50", {"dataset": "image-folder"}, (224, 256)),
    ],
)
def test_it_computes_what_it_did(encoder, reading, sizes, tmp_path):
    model = network(encoder)
    opened = open_network(write(tmp_path / "max-va.pth", model, encoder, **reading))
    batch = prepared(probe_image(), *sizes)[None]
    torch.testing.assert_close(opened.example(), batch)
    torch.testing.assert_close(opened.network(batch), model(batch))
    assert list(opened.classes.names) == [f"class {row}" for row in range(6)]


def test_classes_are_added_to_it(mvcn, checkpoint, colour_data, tmp_path):
    mvcn("add", checkpoint, colour_data / "novel", "-o", tmp_path / "named", "--labels", ",".join(BASE))
    assert list(open_network(tmp_path / "named").classes.names[:7]) == [*BASE, "new 0"]
    mvcn("add", checkpoint, colour_data / "novel", "-o", tmp_path / "numbered")
    assert list(open_network(tmp_path / "numbered").classes.names[5:7]) == ["class 5", "new 0"]


def test_the_benchmark_names_its_rows_in_sorted_order(run_small, checkpoint, colour_data, tmp_path):
    for folder in (*colour_data.glob("base/*/*"), *colour_data.glob("novel/*")):
        link = tmp_path / "data" / ("val" if folder.parent.name == "valid" else "train") / folder.name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(folder)
    # The authors' split file is not sorted.
    (split := tmp_path / "split.json").write_text(json.dumps({"base": BASE[::-1], "novel": ["new 2", "new 0"]}))
    options = {"model": checkpoint, "data": tmp_path / "data", "split_file": split, "ways": 2, "views": 1}
    unnamed, named, backwards = (run_small(vocab=vocab, **options) for vocab in (None, BASE, BASE[::-1]))
    assert unnamed.rows() == named.rows()
    assert unnamed.setup["base_before"] > 60 > 30 > backwards.setup["base_before"]

    split.write_text(json.dumps({"base": BASE[1:], "novel": ["new 2", "new 0"]}))
    with pytest.raises(MVCNError, match="6 classes without names, and the data has 5"):
        run_small(**options)


def test_one_command_scores_it_on_mini_imagenets_files(mvcn, run_small, checkpoint, colour_data, tmp_path):
    for name, part in zip(MINI_FILES, ("base/train", "base/valid", "novel"), strict=True):
        files = sorted((colour_data / part).rglob("*.png"), reverse=True)  # the labels decide, and not this order
        labels = [int(file.parent.name[-1]) + 80 * (part == "novel") for file in files]
        (tmp_path / name).write_bytes(pickle.dumps({"data": np.stack([*map(Image.open, files)]), "labels": labels}))
    options = ["--preset", "mini-imagenet", "--method", "paper", "--cache", tmp_path / "cache", "--json"]
    small = ["--shots", 1, "--ways", 3, "--queries", 2, "--episodes", 2, "--views", 2]
    setup = mvcn("benchmark", checkpoint, "--data", tmp_path, *options, *small)["setup"]
    assert setup["base_before"] == run_small(model=checkpoint, views=1).setup["base_before"] > 60


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"encoder": "convnet4"}, "has the encoder 'convnet4'"),
        ({"head": "cosine-classifier"}, "no linear head"),
        ({"encoder": "resnet18"}, "not those of a resnet18"),
    ],
)
def test_what_it_cannot_compute_is_refused(changed, message, tmp_path):
    with pytest.raises(MVCNError, match=message):
        open_network(write(tmp_path / "max-va.pth", network("rfs-resnet12"), **changed))


def test_a_layer_too_many_is_refused(tmp_path):
    model = network("rfs-resnet12")
    model.encoder.layer2[0].se = nn.Linear(6, 6)
    with pytest.raises(MVCNError, match=r"layer2\.0\.se"):
        open_network(write(tmp_path / "max-va.pth", model))
