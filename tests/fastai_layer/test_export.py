"""`learn.export` writes plain state that names no photo, and loses nothing where it cannot write."""

import errno
import pickle
import shutil
from copy import deepcopy
from dataclasses import dataclass

import pandas as pd
import pytest
import torch

pytest.importorskip("fastai")

from fastai.learner import cloudpickle
from fastai.vision import all as vision
from PIL import ImageOps
from stored_models import exported_again, our_names, probabilities
from tiny_models import KINDS, OLD, TO_TENSOR, image_text_folder, layers, loaders

from mvcn_fast import MVCNCallback, MVCNError, add_classes, exports, load_classifier, novel_learner, pretrain_learner
from mvcn_fast._fastai.transforms import Augment
from mvcn_fast._fastai.view import carried, find_callback
from mvcn_fast.recipes import Paper

pytestmark = pytest.mark.filterwarnings("ignore:load_learner")


@pytest.fixture
def learn(colours, tmp_path):
    return add_classes(layers(), colours / "new", vocab=OLD, transform=TO_TENSOR, device="cpu", path=tmp_path)


def test_only_the_first_process_writes(learn, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    learn.export("model.pkl")
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("RANK", "0")
    learn.export("model.pkl")
    assert len(load_classifier(tmp_path / "model.pkl", trust_pickle=True).dls.vocab) == 5


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_full_disk_is_named_and_leaves_the_earlier_file(learn, tmp_path, share):
    resource = pytest.importorskip("resource")
    learn.export(file := tmp_path / "model.pkl")
    earlier, listed, usual = file.read_bytes(), set(tmp_path.iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * len(earlier)), usual[1]))
    try:
        with pytest.raises(OSError) as raised:
            learn.export(file)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert raised.value.errno == errno.EFBIG
    assert file.read_bytes() == earlier and set(tmp_path.iterdir()) == listed
    assert len(learn.dls.train_ds) == 8


@pytest.fixture
def private(colours, tmp_path):
    """Photos with a copy among them, which the report names."""
    folder = shutil.copytree(colours, tmp_path / "secret")
    shutil.copy(folder / "new/007/0.png", folder / "new/007/secret.png")
    return folder


def reopened(learn, folder):
    again = exported_again(learn, folder)
    assert b"secret" not in (folder / "again.pkl").read_bytes() and b".png" not in (folder / "again.pkl").read_bytes()
    assert torch.equal(probabilities(again), probabilities(learn))
    return again


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_comes_back_whole_from_one_name(kind, private, colours, tmp_path):
    pytest.importorskip("transformers")
    base, options = KINDS[kind](colours / "old", tmp_path)
    learn = add_classes(base, private / "new", balance=0.5, device="cpu", **options)
    again = reopened(learn, tmp_path)
    assert learn.report.duplicates and again.report.estimated_accuracy == learn.report.estimated_accuracy
    assert carried(again).history == carried(learn).history and carried(again).memory.settings.balance == 0.5
    text_half = base if "image-text" in kind else None
    later = [add_classes(each, colours / "later", second_backbone=text_half, device="cpu") for each in (learn, again)]
    assert torch.equal(*map(probabilities, later))


def test_a_second_backbone_keeps_its_names_and_descriptions(private, tmp_path):
    pytest.importorskip("transformers")
    given = {"base_data": private / "old", "unlabelled": private / "later", "descriptions": {"007": "yellow"}}
    second = image_text_folder(private / "whole")
    learn = add_classes(layers(), private / "new", vocab=OLD, transform=TO_TENSOR, second_backbone=second, **given)
    found, expected = carried(reopened(learn, tmp_path)), carried(learn)
    assert found.classes.descriptions == {3: "yellow"}
    torch.testing.assert_close(found.memory.tensors(), expected.memory.tensors(), atol=0, rtol=0)


@pytest.mark.parametrize("pickle_module", [pickle, cloudpickle])
def test_it_keeps_the_augmentation_the_path_and_the_columns(pickle_module, private, tmp_path):
    files = sorted((private / "new").glob("*/?.png"))
    table = pd.DataFrame({"kind": [file.parent.name for file in files], "photo": list(map(str, files))})
    options = {"vocab": OLD, "transform": TO_TENSOR, "augment": ImageOps.invert, "path": tmp_path}
    learn = add_classes(layers(), table, fn_col="photo", label_col="kind", folder=private, device="cpu", **options)
    learn.export("model.pkl", pickle_module)
    assert b"secret" not in (tmp_path / "model.pkl").read_bytes()
    again = vision.load_learner(tmp_path / "model.pkl")
    assert again.path == tmp_path
    assert again.get_preds(dl=again.dls.test_dl(table, with_labels=True))[1].tolist() == [3] * 4 + [4] * 4
    steps = novel_learner(again, private / "later").dls.train.after_item.fs
    assert [step.augmentation for step in steps if isinstance(step, Augment)] == [ImageOps.invert]


def test_pretraining_exports_during_a_fit_and_after_it(private, tmp_path):
    class ExportJobs(vision.Callback):
        def after_epoch(self):
            self.learn.export(tmp_path / "during.pkl")

    options = {"size": 16, "model_args": {"widths": (4, 4, 4, 4)}, "valid_pct": 0.25, "device": "cpu"}
    learn = pretrain_learner(private / "old", "resnet12", **options)
    learn.fit_sgd(1, checkpoint=private / "run.safetensors", cbs=ExportJobs())
    again = reopened(learn, tmp_path)
    assert our_names(tmp_path / "during.pkl") == {"mvcn_fast.exports rebuild"}
    assert torch.equal(probabilities(vision.load_learner(tmp_path / "during.pkl")), probabilities(learn))
    again.dls = learn.dls
    assert len(again.fit_sgd(1)) == 1


def own_learner(colours, **options):
    """Its head has grown from the three old classes by the two new ones."""
    files, names = vision.get_image_files(colours / "new"), [*OLD, "007", "white"]
    blocks = vision.ImageBlock, vision.CategoryBlock(names, sort=False)
    block = vision.DataBlock(blocks, get_y=vision.parent_label, item_tfms=vision.Resize(16))
    model = layers()
    model[-1] = torch.nn.Linear(36, 5)
    return vision.Learner(block.dataloaders(files, bs=2, num_workers=0, device="cpu"), model, **options)


@pytest.mark.parametrize("subclassed", [False, True])
def test_the_users_own_learner_exports_plain_state_too(subclassed, colours, private, tmp_path):
    class Mine(MVCNCallback):
        pass

    @dataclass(frozen=True, kw_only=True)
    class MyRecipe(Paper):
        extra: int = 1

    kind, recipe = (Mine, MyRecipe(extra=2)) if subclassed else (MVCNCallback, Paper(linear_steps=2))
    learn = own_learner(colours, cbs=kind(recipe, n_base=3, base_data=private / "old"))
    reopened(learn, tmp_path)
    learn.fit(1)
    again = reopened(reopened(deepcopy(learn), tmp_path), tmp_path)
    callback = find_callback(again, MVCNCallback)
    assert vars(callback._recipe) == vars(recipe) and callback.learn is again
    assert carried(add_classes(again, colours / "later", device="cpu")).classes.added == [3, 4, 5]


def test_a_learner_that_we_left_as_it_was_does_not_need_us(colours, tmp_path):
    learn = vision.Learner(loaders(colours / "old", vision.Resize(16)), layers())
    with pytest.raises(MVCNError, match="n_base"):
        learn.fit(1, cbs=MVCNCallback())
    learn.export(tmp_path / "model.pkl")
    assert our_names(tmp_path / "model.pkl") == set()


def test_a_newer_format_is_refused(learn, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(exports, "FORMAT_VERSION", 6)
        learn.export("model.pkl")
    for load in (vision.load_learner, lambda file: load_classifier(file, trust_pickle=True)):
        with pytest.raises(MVCNError, match=r"^this model was exported by a later release.* upgrade mvcn_fast$"):
            load(tmp_path / "model.pkl")
