import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch

pytest.importorskip("fastai")

import timm
from fastai.vision import all as vision
from torchvision import transforms

from mvcn_fast import MVCNCallback, MVCNError, add_classes, load_classifier, save_classifier
from mvcn_fast._backbones.preprocessing import probe_image


@pytest.fixture(scope="module")
def fitted(digit_model, digit_folders):
    return add_classes(digit_model, digit_folders / "novel", device="cpu")


@pytest.fixture
def saved(fitted, tmp_path):
    return save_classifier(fitted, tmp_path / "model")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def run_python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def timm_probabilities(folder, image):
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model(transform(image)[None]).softmax(1)[0]


def test_plain_timm_gives_the_same_logits_without_us(fitted, saved, tmp_path):
    images = torch.randn(2, 3, 32, 32)
    torch.save(images, tmp_path / "images.pt")
    code = """
import json, sys, timm, torch
model = timm.create_model(f"local-dir:{sys.argv[1]}", pretrained=True).eval()
assert "mvcn_fast" not in sys.modules
print(json.dumps([model.pretrained_cfg["label_names"], model(torch.load(sys.argv[2])).tolist()]))
"""
    labels, logits = json.loads(run_python(code, saved, tmp_path / "images.pt").stdout)
    assert labels == list(fitted.dls.vocab)
    torch.testing.assert_close(torch.tensor(logits), fitted.model.eval()(images))


def test_an_export_predicts_in_a_new_process_and_holds_nothing_private(
    new_learner, digit_folders, digit_model, tmp_path
):
    callback = MVCNCallback(base_data=digit_folders / "base")
    learn = new_learner(path=None, cbs=callback)
    learn.fit(2)
    learn.export(export := tmp_path / "export.pkl")
    file = next((digit_folders / "novel/train/8").iterdir())
    code = """
import sys
from fastai.learner import load_learner
print(load_learner(sys.argv[1]).predict(sys.argv[2])[2].tolist())
"""
    probabilities = json.loads(run_python(code, export, file).stdout.splitlines()[-1])
    torch.testing.assert_close(torch.tensor(probabilities), learn.predict(file)[2])
    assert str(digit_folders).encode() not in export.read_bytes() and bytes(digit_model) not in export.read_bytes()
    assert not load_classifier(export, trust_pickle=True).dls.train_ds.items


def test_a_saved_folder_holds_no_path_and_statistics_are_optional(fitted, saved, digit_model, digit_folders, tmp_path):
    assert set(contents(saved)) == {
        "config.json",
        "mvcn_fast.json",
        "model.safetensors",
        "statistics.tensors",
        "README.md",
    }
    assert not any(bytes(tmp_path.parent) in content for content in contents(saved).values())
    save_classifier(fitted, saved, overwrite=True, keep_statistics=False)
    assert "statistics.tensors" not in contents(saved)
    without = add_classes(digit_model, digit_folders / "novel", keep_statistics=False)
    assert "statistics.tensors" not in contents(save_classifier(without, tmp_path / "other"))


def test_only_a_model_is_replaced_and_only_when_asked(fitted, saved, tmp_path):
    (saved / "notes.txt").write_text("mine")
    with pytest.raises(MVCNError, match="overwrite"):
        save_classifier(fitted, saved)
    save_classifier(fitted, saved, overwrite=True)
    assert (saved / "notes.txt").read_text() == "mine"

    (other := tmp_path / "app").mkdir()
    (other / "config.json").write_text("{}")
    with pytest.raises(MVCNError, match="never replaced"):
        save_classifier(fitted, other, overwrite=True)
    assert contents(other) == {"config.json": b"{}"}


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


def edit_config(change):
    def edit(folder):
        config = json.loads((folder / "config.json").read_text())
        change(config)
        (folder / "config.json").write_text(json.dumps(config))

    return edit


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: os.truncate(folder / "model.safetensors", 1000), "damaged"),
        (lambda folder: os.truncate(folder / "config.json", 100), "damaged"),
        (lambda folder: flip_a_byte(folder / "model.safetensors"), "checksum"),
        (lambda folder: flip_a_byte(folder / "statistics.tensors"), "checksum"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "no model.safetensors"),
        (edit_config(lambda config: config["label_names"].pop()), "label names"),
        (edit_config(lambda config: config["mvcn_fast"].update(format_version=6)), "newer.*upgrade"),
    ],
)
def test_damage_is_named(saved, damage, message):
    damage(saved)
    with pytest.raises(MVCNError, match=message):
        load_classifier(saved)


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and limits file sizes")
def test_a_kill_or_a_full_disk_while_saving_over_the_base_leaves_a_whole_model(digit_model, digit_folders, tmp_path):
    # Each child is killed at one file operation later than the last, until one gets through.
    code = """
import itertools, os, resource, signal, sys, torch
from mvcn_fast import add_classes, load_classifier, save_classifier
torch.set_num_threads(1)
folder = sys.argv[1]
learn = add_classes(folder, sys.argv[2], device="cpu")

def save_in_child(prepare):
    global learn
    if not (pid := os.fork()):
        prepare()
        try:
            save_classifier(learn, folder, overwrite=True)
        except OSError:
            os._exit(1)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    found = load_classifier(folder, device="cpu")
    print(code, len(found.dls.vocab), flush=True)
    if found.dls.vocab == learn.dls.vocab:  # it was replaced, so only what is loaded from it now may be saved over it
        learn = found
    return code

def kill_at(count):
    seen = itertools.count()
    def hook(event, arguments):
        if event.startswith(("open", "os.")) and os.path.dirname(folder) in str(arguments) and next(seen) == count:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)

save_in_child(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)))
for count in range(0, 300, 3):
    if save_in_child(lambda: kill_at(count)) == 0:
        break
"""
    folder = shutil.copytree(digit_model, tmp_path / "models" / "model")
    result = run_python(code, folder, digit_folders / "novel/train")
    assert result.returncode == 0, result.stderr
    full_disk, *killed, last = (tuple(map(int, line.split())) for line in result.stdout.splitlines())
    assert full_disk == (1, 7) and last == (0, 10)
    assert set(killed) == {(-signal.SIGKILL, 7), (-signal.SIGKILL, 10)}
    assert [path.name for path in folder.parent.iterdir()] == ["model"]


@pytest.mark.parametrize(
    "steps",
    [
        [transforms.Resize((40, 40)), transforms.ToTensor()],
        [transforms.Resize(46), transforms.CenterCrop(40), transforms.ToTensor(), transforms.Normalize(0.4, 0.2)],
    ],
)
def test_a_transform_of_the_users_is_saved_in_timms_terms(digit_folders, tmp_path, steps):
    model = timm.create_model("test_resnet", num_classes=2)
    learn = add_classes(model, digit_folders / "novel/train", vocab="ab", transform=transforms.Compose(steps))
    save_classifier(learn, tmp_path / "model")
    expected = learn.predict(probe_image())[2]
    torch.testing.assert_close(timm_probabilities(tmp_path / "model", probe_image()), expected, atol=1e-3, rtol=0)


def test_a_learner_on_a_whole_timm_model_is_saved_with_its_transforms(digit_folders, tmp_path):
    normalize = vision.Normalize.from_stats(*vision.imagenet_stats)
    dls = vision.ImageDataLoaders.from_folder(digit_folders / "base", item_tfms=vision.Resize(48), batch_tfms=normalize)
    save_classifier(vision.Learner(dls, timm.create_model("test_resnet", num_classes=7)), tmp_path / "model")
    config = json.loads((tmp_path / "model/config.json").read_text())["pretrained_cfg"]
    assert config["input_size"] == [3, 48, 48] and config["crop_pct"] == 1.0
    assert config["mean"] == pytest.approx(vision.imagenet_stats[0], abs=1e-4)


def test_what_a_folder_cannot_hold_points_to_export(digit_folders, tmp_path):
    class Doubled(torch.nn.Module):
        def forward(self, features):
            return 2 * features

    mirrored = transforms.Compose(
        [transforms.Resize((32, 32)), transforms.RandomHorizontalFlip(1), transforms.ToTensor()]
    )
    plain, altered, hooked = (timm.create_model("test_resnet", num_classes=2) for _ in range(3))
    altered.act1 = Doubled()
    hooked.layer4.register_forward_hook(lambda module, inputs, output: 5 * output + 1)  # only running it shows this
    for model, transform in [(plain, mirrored), (altered, None), (hooked, None)]:
        learn = add_classes(model, digit_folders / "novel/train", vocab="ab", transform=transform)
        with pytest.raises(MVCNError, match=r"learn\.export"):
            save_classifier(learn, tmp_path / "model")
        assert not list(tmp_path.iterdir())
