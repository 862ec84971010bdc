"""A base Learner's transforms give the grown model the inputs that the base got."""

import pytest
import torch

pytest.importorskip("fastai")

import timm
from fastai.vision import all as vision
from PIL import Image, ImageOps

from mvcn_fast import MVCNError, add_classes, load_classifier, novel_learner, save_classifier


def inverted(file):
    return ImageOps.invert(Image.open(file).convert("RGB"))


def assert_same_input(dls, digit_folders):
    base = vision.Learner(dls, timm.create_model("test_resnet", num_classes=7))
    learn = add_classes(base, digit_folders / "novel/train")
    file = next((digit_folders / "base/valid/3").iterdir())
    ours, theirs = (each.dls.test_dl([file], num_workers=0).one_batch()[0] for each in (learn, base))
    assert torch.equal(ours, theirs)
    return learn


def test_an_opener_that_changes_the_pixels_is_kept(digit_folders, tmp_path):
    block = vision.DataBlock(
        (vision.ImageBlock, vision.CategoryBlock),
        get_x=inverted,
        get_y=vision.parent_label,
        item_tfms=vision.Resize(32),
    )
    learn = assert_same_input(block.dataloaders(vision.get_image_files(digit_folders / "base"), bs=8), digit_folders)
    learn.export(tmp_path / "model.pkl")
    loaded, file = load_classifier(tmp_path / "model.pkl", trust_pickle=True), next(digit_folders.glob("novel/*/8/*"))
    for photo in (file, Image.open(file)):
        (images,) = loaded.dls.test_dl([photo], num_workers=0).one_batch()
        assert torch.equal(images, learn.dls.test_dl([file], num_workers=0).one_batch()[0])
        assert images.median() > 0.5  # the file is mostly black


def test_training_and_validation_may_have_different_steps(digit_folders):
    files = vision.get_image_files(digit_folders / "base")
    steps = [[vision.PILImage.create], [vision.parent_label, vision.Categorize()]]
    datasets = vision.Datasets(files, steps, splits=vision.GrandparentSplitter()(files))
    loaders = [
        vision.TfmdDL(
            part,
            after_item=[vision.Resize(size), vision.ToTensor()],
            after_batch=vision.IntToFloatTensor(),
            num_workers=0,
        )
        for part, size in ((datasets.train, 24), (datasets.valid, 32))
    ]
    learn = assert_same_input(vision.DataLoaders(*loaders, device="cpu"), digit_folders)
    assert learn.dls.train.one_batch()[0].shape[-1] == 24


def test_a_swapped_vocabulary_is_the_one_that_is_saved(digit_model, digit_folders, tmp_path):
    learn, files = load_classifier(digit_model), vision.get_image_files(digit_folders / "base")
    rename = lambda file: f"digit {file.parent.name}"  # noqa: E731
    learn.dls = vision.ImageDataLoaders.from_path_func(".", files, rename, item_tfms=vision.Resize(32))
    assert load_classifier(save_classifier(learn, tmp_path / "model")).dls.vocab[0] == "digit 0"


def test_labels_that_come_one_hot_are_multi_label(digit_model, digit_folders):
    targets = vision.MultiCategoryBlock(encoded=True, vocab=["odd", "large"])
    block = vision.DataBlock((vision.ImageBlock, targets), get_y=lambda file: [1.0, 0.0])
    dls = block.dataloaders(vision.get_image_files(digit_folders / "novel/train"), bs=2)
    for base, data in [(digit_model, dls), (vision.Learner(dls, torch.nn.Linear(1, 2)), digit_folders / "novel")]:
        with pytest.raises(MVCNError, match="multi-label"):
            novel_learner(base, data)
