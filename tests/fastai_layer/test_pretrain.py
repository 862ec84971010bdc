import json
import shutil
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch

pytest.importorskip("fastai")

import pandas as pd
import timm
from fastai.callback.core import Callback
from fastai.callback.progress import ProgressCallback
from fastai.learner import load_learner
from fastai.optimizer import Adam, OptimWrapper
from fastai.vision.data import ImageDataLoaders
from PIL import Image
from scipy.io import savemat
from timm.models._hub import save_for_hf

from mvcn_fast import MVCNError, add_classes, load_classifier, pretrain_learner, save_classifier
from mvcn_fast._fastai.checkpointer import Checkpointer
from mvcn_fast._photos.samples import Sample, Split
from tests.photos.test_datasets import write_tiered

COLOURS = {"blue": (20, 20, 200), "green": (20, 200, 20), "red": (200, 20, 20)}
TINY = {"arch": "resnet12", "size": 16, "model_args": {"widths": (4, 8, 8, 16)}}


def write_colours(root, colours=COLOURS, count=10):
    rng = np.random.default_rng(0)
    for name, colour in colours.items():
        (root / name).mkdir(parents=True)
        for index in range(count):
            Image.fromarray(np.uint8(colour + rng.integers(0, 50, (20, 24, 3)))).save(root / name / f"{index}.png")
    return root


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_colours(tmp_path_factory.mktemp("colours"))


@pytest.fixture
def make(photos, tmp_path):
    def make_learner(data=photos, **options):
        defaults = {**({} if {"arch", "preset"} & set(options) else TINY), "bs": 13, "device": "cpu", "path": tmp_path}
        learn = pretrain_learner(data, **{**defaults, **options}).remove_cb(ProgressCallback)
        learn.logger = lambda _: None
        return learn

    return make_learner


def changed(model, before):
    return {name for name, tensor in model.state_dict().items() if not torch.equal(tensor, before[name])}


def dtypes_in_training(learn):
    seen = set()
    learn.model.get_classifier().register_forward_hook(
        lambda layer, _, out: seen.add(out.dtype) if layer.training else None
    )
    return seen


class Interrupt(Callback):
    def after_batch(self):
        if self.epoch == 2:
            raise KeyboardInterrupt


def test_trains_a_base_that_takes_further_classes(make, photos, tmp_path):
    learn = make()
    history = learn.fit_sgd(9, 0.05, milestones=[8])
    assert [epoch["lr"] for epoch in history[-2:]] == pytest.approx([0.05, 0.005])
    assert learn.recorder.lrs[-3:] == pytest.approx([0.05, 0.005, 0.005])
    assert history[-1]["accuracy"] == 1
    folder = save_classifier(learn, tmp_path / "model")
    assert timm.create_model(f"local-dir:{folder}").pretrained_cfg["input_size"] == (3, 16, 16)
    learn.export()
    with pytest.warns(UserWarning, match="pickle"):
        exported = load_learner(tmp_path / "export.pkl")
    label, _, probabilities = learn.predict(photos / "red/0.png")
    assert label == "red"
    for twin in (load_classifier(folder, device="cpu"), exported):
        torch.testing.assert_close(twin.predict(photos / "red/0.png")[2], probabilities)
    novel = write_colours(tmp_path / "novel", {"white": (200, 200, 200)}, 3)
    for base in (folder, learn):
        assert list(add_classes(base, novel, device="cpu").dls.vocab) == [*COLOURS, "white"]


def test_any_fit_is_seeded_and_leaves_the_callers_draws_alone(make):
    first, again, other = make(), make(), make(seed=1)
    for learn in (first, again, other):
        state = torch.get_rng_state()
        learn.fit_one_cycle(1)
        assert torch.equal(torch.get_rng_state(), state)
        torch.rand(1)
    assert not changed(again.model, first.model.state_dict())
    assert changed(other.model, first.model.state_dict())
    assert len(first.dls.valid_ds) == 3
    assert list(first.dls.valid.items) == list(again.dls.valid.items) != list(other.dls.valid.items)


def test_a_resumed_run_ends_as_an_unbroken_one(make, tmp_path):
    whole, resumed, file = make(), make(), tmp_path / "checkpoint"
    expected = whole.fit_sgd(4, milestones=[3])
    with pytest.raises(KeyboardInterrupt):
        make().fit_sgd(4, milestones=[3], checkpoint=file, cbs=Interrupt())
    history = resumed.fit_sgd(4, milestones=[3], checkpoint=file)
    assert resumed.train_iter == whole.train_iter / 2
    assert not changed(resumed.model, whole.model.state_dict())
    assert [epoch["valid_loss"] for epoch in history] == [epoch["valid_loss"] for epoch in expected]

    finished = make()  # killed after the last epoch, before the model was saved
    assert finished.fit_sgd(4, milestones=[3], checkpoint=file) == history
    assert not changed(finished.model, whole.model.state_dict())


@pytest.mark.parametrize("opt_func", [Adam, partial(OptimWrapper, opt=torch.optim.AdamW)], ids=["fastai", "torch"])
def test_any_optimiser_resumes(make, tmp_path, opt_func):
    def fit(file, *callbacks):
        learn, run = make(opt_func=opt_func), Checkpointer(file, {}, "")
        learn.fit(4, cbs=[run, *callbacks], start_epoch=run.restore(learn))
        return learn

    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "checkpoint", Interrupt())
    whole, resumed = fit(None), fit(tmp_path / "checkpoint")
    assert resumed.train_iter == whole.train_iter / 2 and not changed(resumed.model, whole.model.state_dict())


def test_a_checkpoint_with_the_earlier_name_for_momentum_resumes(make, tmp_path):
    whole, resumed, file = make(), make(), tmp_path / "checkpoint"
    whole.fit_sgd(3)
    with pytest.raises(KeyboardInterrupt):
        make().fit_sgd(3, checkpoint=file, cbs=Interrupt())
    with safetensors.safe_open(file, "pt") as saved:
        notes = saved.metadata()
    tensors = safetensors.torch.load(file.read_bytes())
    safetensors.torch.save_file({name.replace("_buffer/", "/"): each for name, each in tensors.items()}, file, notes)
    resumed.fit_sgd(3, checkpoint=file)
    assert not changed(resumed.model, whole.model.state_dict())


def test_a_checkpoint_of_other_settings_is_refused_and_kept(make, photos, tmp_path):
    make().fit_sgd(1, checkpoint=(file := tmp_path / "checkpoint"))
    content = file.read_bytes()
    moved = shutil.copytree(photos, tmp_path / "moved")
    assert len(make(moved).fit_sgd(1, checkpoint=file)) == 1
    (moved / "red/0.png").rename(moved / "blue/10.png")
    for learn, lr, message in [
        (make(), 0.2, "lr was 0.1, is 0.2"),
        (make(flip=False), None, "flip was True, is False"),
        (make(moved), None, "data was"),
    ]:
        with pytest.raises(MVCNError, match=message):
            learn.fit_sgd(1, lr, checkpoint=file)
    assert file.read_bytes() == content
    file.write_bytes(content[:-100])
    with pytest.raises(MVCNError, match="damaged"):
        make().fit_sgd(1, checkpoint=file)


def test_a_diverged_epoch_is_not_saved(make, tmp_path):
    with pytest.raises(MVCNError, match="diverged"):
        make().fit_sgd(2, 1e30, checkpoint=tmp_path / "checkpoint")
    assert not (tmp_path / "checkpoint").exists()


@pytest.mark.parametrize(
    ("arch", "arguments", "heads"),
    [
        ("test_resnet", {}, {"fc"}),
        ("test_vit", {}, {"head"}),
        ("deit_tiny_distilled_patch16_224", {"depth": 1}, {"head", "head_dist"}),
        ("dpn48b", {"k_sec": (1, 1, 1, 1)}, {"classifier"}),
    ],
)
def test_a_frozen_model_without_a_head_gets_one(make, tmp_path, arch, arguments, heads):
    body = timm.create_model(arch, num_classes=0, **arguments)
    save_for_hf(body, tmp_path / "body", safe_serialization=True)
    learn = make(arch=tmp_path / "body", freeze=True, size=32)
    name, weight = next(entry for entry in body.named_parameters() if entry[1].ndim == 4)
    assert torch.equal(learn.model.get_parameter(name), weight)
    before = deepcopy(learn.model.state_dict())
    learn.fit_sgd(1)
    assert {name.rpartition(".")[0] for name in changed(learn.model, before)} == heads
    loaded = load_classifier(save_classifier(learn, tmp_path / "model"), device="cpu")
    assert loaded.model.pretrained_cfg["input_size"] == (3, 32, 32) and list(loaded.dls.vocab) == list(COLOURS)


def test_a_preset_gives_the_defaults(make):
    learn = make(preset="tiered-imagenet", model_args={"channels": (8, 8, 8, 8)})
    assert learn.dls.one_batch()[0].shape[1:] == (3, 84, 84)
    assert any(isinstance(module, timm.layers.DropBlock2d) for module in learn.model.modules())
    assert [epoch["lr"] for epoch in learn.fit_sgd(2)] == pytest.approx([0.1, 0.01])


def test_augmentation(make):
    ramp = np.tile(np.arange(0, 240, 12, dtype=np.uint8), (20, 1))  # brighter to the right
    samples = [Sample(ramp, label) for label in "ab" * 20]

    def batch(**options):
        torch.manual_seed(0)
        dls = make(Split(samples, samples[:2]), bs=40, **options).dls
        return next(iter(dls.train))[0].as_subclass(torch.Tensor), next(iter(dls.valid))[0][0].as_subclass(torch.Tensor)

    def mirrored(images):
        return int((images[:, 0, 0, 0] > images[:, 0, 0, -1]).sum())

    images, _ = batch()
    assert 8 < mirrored(images) < 32 and len(images.unique(dim=0)) == 40
    assert mirrored(batch(flip=False)[0]) == 0
    assert mirrored(batch(augment=lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT))[0]) == 40
    images, plain = batch(augment=False)
    assert (images == plain).all()


def test_one_channel(make, tmp_path):
    learn = make(model_args={**TINY["model_args"], "in_chans": 1})
    learn.fit_sgd(1)
    loaded = load_classifier(save_classifier(learn, tmp_path / "model"), device="cpu")
    assert loaded.model.pretrained_cfg["input_size"] == (1, 16, 16)


def test_every_kind_of_data(make, photos, tmp_path):
    frame = pd.DataFrame([(str(path), path.parent.name) for path in photos.glob("*/*")], columns=["file", "label"])
    frame.to_csv(tmp_path / "labels.csv", index=False)
    dls = ImageDataLoaders.from_folder(photos, valid_pct=0.1, seed=0, bs=4)
    for data in (frame, tmp_path / "labels.csv", dls):
        made = make(data).dls
        assert (list(made.vocab), len(made.train_ds), len(made.valid_ds)) == (list(COLOURS), 27, 3)
    (tmp_path / "split.json").write_text(json.dumps({"base": ["red", "blue"], "novel": ["green"]}))
    assert list(make(split_file=tmp_path / "split.json").dls.vocab) == ["blue", "red"]


def test_a_data_set_of_arrays_read_by_workers(make, tmp_path):
    write_tiered(tmp_path)
    first, again = (make(tmp_path, num_workers=2) for _ in range(2))
    assert list(first.dls.vocab) == ["base 000", "base 001"]
    assert first.fit_sgd(1) == again.fit_sgd(1)


def test_features_alone_point_to_the_benchmark(make, tmp_path):
    savemat(tmp_path / "res101.mat", {"features": np.ones((4, 3)), "labels": [[1], [1], [2]]})
    savemat(tmp_path / "att_splits.mat", {"trainval_loc": [[1]], "test_seen_loc": [[2]], "test_unseen_loc": [[3]]})
    with pytest.raises(MVCNError, match="mvcn benchmark"):
        make(tmp_path)


def test_bad_images_are_named(make, photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "data")
    (data / "red/0.png").write_bytes(b"broken")
    shutil.copy(data / "red/1.png", data / "blue/twin.png")
    with pytest.raises(MVCNError, match=r"0\.png"):
        make(data)
    with pytest.warns(UserWarning, match="Skipped"), pytest.warns(UserWarning, match=r"two classes.*twin\.png"):
        assert len(make(data, skip_unreadable=True).dls.train_ds) == 27


def split_of(train, valid=""):
    return Split(*([Sample(np.zeros((16, 16), np.uint8), label) for label in part] for part in (train, valid)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arch": None}, "name a backbone"),
        ({"arch": "resnet12x"}, "did you mean resnet12"),
        ({"pretrained": True}, "no published weights"),
        ({"freeze": True}, "random weights"),
        ({"size": 8}, "cannot take an input of shape"),
        ({"model_args": {"width": 3}}, "cannot build.*width"),
        ({"valid_pct": 1}, "between 0 and 1"),
        ({"bs": 1}, "batch size"),
        ({"data": split_of("aaa")}, "two classes"),
        ({"data": split_of("ab")}, "only one image"),
        ({"data": split_of("ab", "c")}, "none to train on: c"),
    ],
)
def test_mistakes(make, options, message):
    with pytest.raises(MVCNError, match=message):
        make(**options)


@pytest.mark.parametrize(("asked", "dtype"), [(None, torch.float32), (True, torch.bfloat16)])
def test_precision_on_the_cpu(make, asked, dtype):
    learn = make(mixed_precision=asked)
    seen = dtypes_in_training(learn)
    learn.fit_sgd(1)
    assert seen == {dtype}


@pytest.mark.cuda
@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_mixed_precision_on_a_gpu(make, tmp_path, monkeypatch, has_bfloat16):
    if has_bfloat16 and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bfloat16")
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has_bfloat16)
    learn, resumed = make(device="cuda"), make(device="cuda")
    seen = dtypes_in_training(learn)
    history = learn.fit_sgd(30, 0.05, checkpoint=tmp_path / "checkpoint")
    assert seen == {torch.bfloat16 if has_bfloat16 else torch.float16}
    assert history[-1]["accuracy"] == 1
    resumed.fit_sgd(30, 0.05, checkpoint=tmp_path / "checkpoint")
    assert not changed(resumed.model, learn.model.state_dict())
    loaded = load_classifier(save_classifier(learn, tmp_path / "model"), device="cpu")
    assert {parameter.dtype for parameter in loaded.model.parameters()} == {torch.float32}


@pytest.mark.parametrize(("size", "opened"), [((4000, 3000), (500, 375)), ((30_000, 2), (64, 2))])
def test_a_large_photo_is_opened_at_the_size_that_a_crop_can_use(make, tmp_path, size, opened):
    Image.new("RGB", size).save(file := tmp_path / "large.jpg")
    assert make().dls.train_ds.tls[0].tfms[0](Sample(file, "red")).size == opened
