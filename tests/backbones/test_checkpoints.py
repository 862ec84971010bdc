"""A checkpoint gives the answers that its own library gives, or is refused with the true cause."""

import json
import subprocess
import sys
import types
import zipfile
from argparse import Namespace

import pytest
import torch

pytest.importorskip("fastai")

import timm
from colours import photo
from fastai.vision import all as vision
from tiny_models import (
    LEVEL_FLAGS,
    LEVELS,
    OLD,
    TO_TENSOR,
    layers,
    loaders,
    settled,
    shortened_torchvision_model,
    weights_file,
)
from torch import nn
from torchvision import models

from mvcn_fast import MVCNError, add_classes, classify
from mvcn_fast._storage.folder import save_folder
from mvcn_fast._storage.opening import open_network

pytestmark = pytest.mark.filterwarnings("ignore:.*is assumed", "ignore::FutureWarning")


def resnet(**options):
    return settled(timm.create_model("test_resnet", **{"num_classes": 3, **options}))


def assert_same(opened, model):
    inputs = opened.example()
    torch.testing.assert_close(opened.network(inputs), model.eval()(inputs), atol=1e-4, rtol=1e-4)
    return opened


def saved(content, path):
    torch.save(content, path)
    return path


def prefixed(model, prefix):
    return {prefix + key: tensor for key, tensor in model.state_dict().items()}


@pytest.mark.parametrize(
    ("arch", "size", "built"),
    [
        ("test_resnet", {"img_size": 48, "input_size": None}, {"global_pool": "max"}),
        ("test_vit", {"img_size": None, "input_size": [3, 32, 64]}, {"img_size": (32, 64)}),
    ],
)
def test_what_timms_trainer_writes_needs_only_labels(tmp_path, arch, size, built):
    raw, ema = (timm.create_model(arch, num_classes=3, **built) for _ in range(2))
    args = Namespace(
        model=arch, mean=[0.2], std=None, crop_pct=0.8, interpolation="", gp=built.get("global_pool"), **size
    )
    optimizer = torch.optim.SGD(raw.parameters(), 0.1)
    timm.utils.CheckpointSaver(raw, optimizer, args, ema, checkpoint_dir=str(tmp_path)).save_checkpoint(0, 50.0)
    opened = assert_same(open_network(tmp_path / "model_best.pth.tar", vocab=OLD), ema)
    theirs = timm.data.create_transform(**timm.data.resolve_data_config(vars(args), model=ema))
    torch.testing.assert_close(opened.preprocessing(photo("red")), theirs(photo("red")))


@pytest.mark.parametrize(
    "checkpoint",
    [
        lambda model: {"state_dict": prefixed(model, "net.") | {"criterion.weight": torch.ones(3)}, "epoch": 1},
        lambda model: {"state_dict": prefixed(model, "model.backbone."), "hyper_parameters": {"lr": 0.1}},
        lambda model: {
            "model": resnet().state_dict(),
            "model_ema": prefixed(model, "module.") | {"n_averaged": torch.tensor(3)},
        },
        lambda model: {"net": model.state_dict(), "acc": 93.0},
    ],
)
def test_the_weights_are_found_in_any_trainers_checkpoint(tmp_path, checkpoint):
    file = saved(checkpoint(model := resnet()), tmp_path / "last.ckpt")
    assert_same(open_network(file, arch="test_resnet", vocab=OLD, size=32, **LEVELS), model)


def test_a_noted_or_built_size_is_used(tmp_path):
    file = saved({"state_dict": resnet().state_dict(), "hyper_parameters": {"img_size": 40}}, tmp_path / "last.ckpt")
    assert open_network(file, arch="test_resnet", vocab=OLD, **LEVELS).example().shape[-1] == 40
    assert open_network(file, arch="test_resnet", vocab=OLD, size=24, **LEVELS).example().shape[-1] == 24
    for is_dynamic in (False, True):
        model = timm.create_model("test_vit", num_classes=3, img_size=48, dynamic_img_size=is_dynamic)
        assert open_network(model, vocab=OLD).example().shape[-1] == 48


@pytest.mark.parametrize("arch", ["googlenet", "inception_v3"])
def test_torchvisions_transform_input_is_kept_and_saved(tmp_path, arch):
    model = models.get_model(arch, transform_input=True, init_weights=False)
    model.fc = nn.Linear(model.fc.in_features, 3)  # the auxiliary heads keep their 1,000 classes
    for part in model.modules():
        if isinstance(part, nn.Conv2d):
            nn.init.kaiming_normal_(part.weight)  # or the input hardly reaches the output
    with pytest.warns(UserWarning, match="transform_input=True"):
        opened = open_network(weights_file(model, tmp_path / "best.pth"), arch=arch, vocab=OLD, size=80, **LEVELS)
    save_folder(assert_same(opened, model), tmp_path / "model")
    assert_same(open_network(tmp_path / "model"), model)


@pytest.mark.parametrize(
    ("arch", "make", "path", "head"),
    [
        ("mobilenet_v3_small", models.get_model, "classifier", nn.Linear(576, 3)),
        ("mobilenet_v3_small", models.get_model, "classifier.3", nn.Linear(1024, 3)),
        ("mnasnet0_5", models.get_model, "classifier", nn.Linear(1280, 3, bias=False)),
        ("test_convnext", timm.create_model, "head.fc", nn.Sequential(nn.Dropout(), nn.Linear(64, 3))),
    ],
)
def test_weights_with_a_replaced_head_open(tmp_path, arch, make, path, head):
    (model := make(arch)).set_submodule(path, head)
    file = weights_file(settled(model), tmp_path / "best.pth")
    save_folder(assert_same(open_network(file, arch=arch, vocab=OLD, size=32, **LEVELS), model), tmp_path / "model")


def two_layers():
    (model := resnet()).fc = nn.Sequential(nn.Linear(96, 8), nn.Tanh(), nn.Linear(8, 3))
    return model


@pytest.mark.parametrize(
    "make", [two_layers, lambda: nn.ModuleDict({"body": resnet(num_classes=0), "out": nn.Linear(96, 3)})]
)
def test_weights_with_layers_of_the_users_own_are_refused_for_that(tmp_path, make):
    with pytest.raises(MVCNError, match=r"layers of your own \((fc\.0|out)\.weight\).*save it whole"):
        open_network(weights_file(make(), tmp_path / "best.pth"), arch="test_resnet", vocab=OLD)


def without_its_pool():
    (model := resnet()).maxpool = nn.Identity()
    return model


def grey_layers():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))


@pytest.mark.parametrize("make", [two_layers, without_its_pool, shortened_torchvision_model, layers, grey_layers])
def test_a_whole_pickled_model_is_that_model(tmp_path, make):
    file = saved(model := make(), tmp_path / "whole.pt")
    with pytest.raises(MVCNError, match="--trust-pickle"):
        open_network(file, vocab=OLD)
    opened = open_network(file, arch="test_resnet", vocab=OLD, size=16, trust_pickle=True, **LEVELS)
    save_folder(assert_same(opened, model), tmp_path / "model")


def test_torchscript_predicts_and_with_its_architecture_takes_classes(colours, tmp_path, mvcn):
    torch.jit.trace(nn.Sequential(model := resnet(), nn.Softmax(1)), torch.zeros(1, 3, 32, 32)).save(
        file := tmp_path / "m.pt"
    )
    options, out = (
        ["--labels", ",".join(OLD), "--size", 32, *LEVEL_FLAGS, "--trust-pickle"],
        ["-o", tmp_path / "out", "--views", 1],
    )
    assert "TorchScript" in mvcn("predict", file, colours / "new", *options[:-1], fails=True)
    opened = open_network(file, vocab=OLD, size=32, trust_pickle=True, **LEVELS)
    torch.testing.assert_close(opened.network(opened.example()), model(opened.example()).log_softmax(1))
    assert len(mvcn("predict", file, colours / "later", *options, "--json")) == 4
    assert "TorchScript" in mvcn("add", file, colours / "new", *options, *out, fails=True)
    mvcn("add", file, colours / "new", *options, *out, "--arch", "test_resnet")
    torch.jit.script(without_its_pool()).save(file)
    assert "something else" in mvcn("predict", file, colours / "new", *options, "--arch", "test_resnet", fails=True)


@pytest.mark.parametrize("name", ["best.pth", "best.safetensors", "export.pkl"])
def test_a_git_lfs_pointer_is_named(tmp_path, mvcn, colours, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    assert "git lfs pull" in mvcn("predict", tmp_path / name, colours / "new", fails=True)


class EndsInCode(nn.Sequential):
    def forward(self, images):
        return super().forward(images).softmax(1)


def probabilities(learn, files):
    return torch.tensor(classify(learn, files).probability.to_numpy(), dtype=torch.float32)


@pytest.mark.parametrize(
    "end",
    [lambda net: net.append(nn.Softmax(1)), lambda net: net.append(nn.LogSoftmax(1)), lambda net: EndsInCode(*net)],
)
def test_a_final_softmax_is_applied_once(colours, end):
    plain, files = layers(), sorted((colours / "old").glob("*/*"))
    plain[-1].weight.data *= 20
    model, dls = end(nn.Sequential(*plain)), loaders(colours / "old", vision.Resize(16))
    opened = open_network(model, vocab=OLD, transform=TO_TENSOR)
    torch.testing.assert_close(opened.network(opened.example()).softmax(1), plain(opened.example()).softmax(1))
    wanted = probabilities(vision.Learner(dls, plain), files)
    torch.testing.assert_close(probabilities(vision.Learner(dls, model), files), wanted)
    grown = add_classes(model, colours / "new", vocab=OLD, transform=TO_TENSOR, views=1)
    torch.testing.assert_close(probabilities(grown, files), grown.get_preds(dl=grown.dls.test_dl(files))[0].amax(1))


@pytest.mark.parametrize("ending", [[], [nn.Sigmoid()]])
def test_one_logit_is_two_classes(tmp_path, ending):
    model = resnet(num_classes=1)
    model.fc = nn.Sequential(model.fc, *ending)
    described = {"arch": "test_resnet", "size": 32, **LEVELS}
    for source, hints in [(model, {}), (weights_file(model, tmp_path / "best.pth"), described)]:
        with pytest.raises(MVCNError, match="name both"):
            open_network(source, vocab=["faulty"], **hints)
        save_folder(open_network(source, vocab=["good", "faulty"], **hints), tmp_path / "model", overwrite=True)
        opened = open_network(tmp_path / "model")
        wanted = model(opened.example()) if ending else model(opened.example()).sigmoid()
        torch.testing.assert_close(opened.network(opened.example()).softmax(1)[:, 1:], wanted)


def test_our_own_model_of_one_class_still_opens(tmp_path, mvcn):
    save_folder(open_network(resnet(), vocab=OLD), tmp_path / "model")
    mvcn("keep", tmp_path / "model", "red", "-o", tmp_path / "red")
    assert list(open_network(tmp_path / "red").classes.names) == ["red"]


def export_beside_its_module(photos, path, **uses):
    """`uses` names what the Learner takes from a module that is gone once it is exported."""
    module = sys.modules["my_code"] = types.ModuleType("my_code")
    source = "import torch\ndef label(p): return p.parent.name\nclass Net(torch.nn.Sequential): pass"
    exec(source, vars(module))
    own = {key: getattr(module, name) for key, name in uses.items()}
    net, get_y = own.pop("net", nn.Sequential), own.pop("get_y", vision.parent_label)
    blocks = (vision.ImageBlock, vision.CategoryBlock)
    block = vision.DataBlock(blocks, get_items=vision.get_image_files, get_y=get_y, item_tfms=vision.Resize(16), **own)
    learn = vision.Learner(block.dataloaders(photos, bs=4, num_workers=0, device="cpu"), net(*layers()))
    learn.export(path)
    del sys.modules["my_code"]
    return learn.model


def renamed_in_pickle(path, old, new):
    with zipfile.ZipFile(path) as source:
        entries = {name: source.read(name) for name in source.namelist()}
    assert any(old in content for content in entries.values())
    with zipfile.ZipFile(path, "w") as target:
        for name, content in entries.items():
            target.writestr(name, content.replace(old, new) if name.endswith("data.pkl") else content)


def test_an_export_from_windows_opens_without_its_label_function(colours, tmp_path, mvcn):
    from mvcn_fast.classifier import open_model

    model = export_beside_its_module(colours / "old", file := tmp_path / "export.pkl", get_y="label")
    renamed_in_pickle(file, b"\nPosixPath\n", b"\nWindowsPath\n")
    assert_same(open_model(file, trust_pickle=True), model)
    mvcn("add", file, colours / "new", "-o", tmp_path / "grown.pkl", "--trust-pickle", "--views", 1)
    assert b"_refuse" not in (tmp_path / "grown.pkl").read_bytes()


def test_an_export_that_cannot_work_here_names_the_cause(colours, tmp_path, mvcn):
    command = ["predict", file := tmp_path / "export.pkl", colours / "new", "--trust-pickle"]
    export_beside_its_module(colours / "old", file, net="Net")
    assert "my_code.Net" in mvcn(*command, fails=True)
    export_beside_its_module(colours / "old", file)
    renamed_in_pickle(file, b"fasttransform.transform\n", b"fastcore.transform\n")
    assert "fastai before 2.8" in mvcn(*command, fails=True)


def test_no_library_prints_into_the_json():
    code = """
import atexit, os, sys
from mvcn_fast._cli import app, options, output

@app.app.command()
def noisy(json: options.Json = False):
    sys.stdout.write("Downloading\\n"), print("EP Error"), os.write(1, b"from C\\n"), atexit.register(print, "at exit")
    output.print_json({"label": "café"})

app.run()
"""
    done = subprocess.run([sys.executable, "-c", code, "noisy", "--json"], capture_output=True, text=True)
    assert json.loads(done.stdout) == {"label": "café"}
    assert done.stderr.splitlines() == ["Downloading", "EP Error", "from C", "at exit"]
