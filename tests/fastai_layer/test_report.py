"""What the report says of duplicates, of few old photos, and of what to do next."""

import shutil

import pytest
import torch

pytest.importorskip("fastai")

from colours import write_photos
from fastai.vision import all as vision
from PIL import Image
from tiny_models import TO_TENSOR, image_text_folder, layers, timm_model

from mvcn_fast import MVCNCallback, add_classes


@pytest.fixture
def data(digit_folders, tmp_path):
    return shutil.copytree(digit_folders / "novel/train", tmp_path / "data")


def test_copies_change_nothing_and_are_named(digit_model, digit_folders, data, tmp_path):
    shutil.copy(data / "7/0.png", data / "7/copy.png")
    Image.open(data / "7/0.png").save(data / "7/other.bmp")
    clean, copied = (add_classes(digit_model, folder) for folder in (digit_folders / "novel/train", data))
    assert torch.equal(clean.model.fc.weight, copied.model.fc.weight)
    assert copied.report.images == clean.report.images and copied.report.accuracy_range == clean.report.accuracy_range
    assert "count once: 7/0.png = 7/copy.png = 7/other.bmp" in str(copied.report)
    copied.export(tmp_path / "model.pkl")
    assert b"copy.png" not in (tmp_path / "model.pkl").read_bytes()


def test_two_copies_of_one_photo_give_no_estimate(digit_model, data):
    for file in sorted((data / "7").iterdir())[1:]:
        shutil.copy(data / "7/0.png", file)
    assert add_classes(digit_model, data).report.estimated_accuracy["7"] is None


def test_copies_count_once_on_a_head_that_the_user_grew(data):
    shutil.copy(data / "8/5.png", data / "8/copy.png")
    shutil.rmtree(data / "7")
    classes = vision.CategoryBlock(["7", "8", "9"])
    block = vision.DataBlock(
        (vision.ImageBlock, classes),
        get_y=vision.parent_label,
        splitter=lambda files: [range(len(files))] * 2,
        item_tfms=vision.Resize(32),
    )
    learn = vision.Learner(block.dataloaders(sorted(data.glob("*/*")), bs=11, num_workers=0), timm_model())
    learn.fit(1, cbs=MVCNCallback(n_base=1))
    assert learn.report.images == {"8": 5, "9": 5} and learn.report.duplicates == [["8/5.png", "8/copy.png"]]


def test_one_photo_under_two_labels_is_named(digit_model, digit_folders, data, tmp_path):
    Image.open(data / "7/0.png").save(data / "9/stray.bmp")
    old = shutil.copytree(digit_folders / "base/valid", tmp_path / "old")
    shutil.copy(data / "8/5.png", old / "3/eight.png")
    report = add_classes(digit_model, data, base_data=old).report
    assert report.conflicts == [["7/0.png", "9/stray.bmp"], ["8/5.png", "3/eight.png"]]
    assert "under two labels: 7/0.png = 9/stray.bmp" in str(report)


def test_few_old_photos_do_not_vouch_for_a_limit(digit_model, digit_folders, data, tmp_path, mvcn):
    for file in sorted(digit_folders.glob("base/valid/*/*"))[::9]:
        (tmp_path / "old" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "old" / file.parent.name)
    printed = mvcn(
        "add", digit_model, data, "-o", tmp_path / "model", "--base-data", tmp_path / "old", "--max-forgetting", 1
    )
    assert "too few to promise" in printed


def test_the_report_says_first_that_the_old_classes_were_not_checked(digit_model, digit_folders, data):
    alone = add_classes(digit_model, data).report
    assert str(alone).startswith("The old classes were not checked") and alone.unchecked_base_classes == 7
    assert "typically" not in str(alone) and "two photos of each old class" in alone.next_step

    given = add_classes(digit_model, data, base_data=digit_folders / "base/valid", revise_old=True)
    shutil.copytree(digit_folders / "base/valid", data, dirs_exist_ok=True)
    extended = add_classes(digit_model, data, extend=True, revise_old=True)
    assert "not checked" not in f"{given.report} {extended.report}"
    assert extended.report.measured_base_loss == given.report.measured_base_loss is not None
    torch.testing.assert_close(extended.model.fc.weight, given.model.fc.weight, atol=1e-4, rtol=0)


def test_a_weak_result_ends_with_one_step_to_take(digit_model, digit_folders, data):
    def last_line(**options):
        return str(
            add_classes(digit_model, data, balance=None if "recipe" in options else 3, **options).report
        ).splitlines()[-1]

    torch.manual_seed(0)
    second, old = {"second_backbone": timm_model(0)}, {"base_data": digit_folders / "base/valid"}
    assert "--recipe auto" in last_line(recipe="plain")
    assert "--base-data" in last_line() and "--unlabelled" in last_line(**second)
    assert "--second-backbone siglip" in last_line(**old)
    assert "--unlabelled" in last_line(**second, **old)
    assert "--revise-old" in last_line(**second, **old, unlabelled=digit_folders / "novel/valid", revise_old=False)


@pytest.mark.parametrize("role", ["base", "second backbone"])
@pytest.mark.parametrize("use_names", [True, False])
def test_a_backbone_that_the_model_has_is_never_advised(digit_model, data, colours, tmp_path, role, use_names):
    pytest.importorskip("transformers")
    whole = image_text_folder(tmp_path / "whole")
    base, second = (whole, None) if role == "base" else (digit_model, whole)
    first = add_classes(base, data, second_backbone=second, use_names=use_names, keep_statistics=False)
    later = add_classes(first, colours / "new", balance=-20)
    assert later.report.next_step and "--second-backbone" not in f"{first.report} {later.report}"


def test_a_photo_in_the_wrong_class_is_named(tmp_path):
    torch.manual_seed(0)
    data = write_photos(tmp_path, ["blue", "green", "red"], count=8)
    (data / "red/7.png").rename(data / "blue/stray.png")
    (suspect,) = add_classes(layers()[:-1], data, vocab=[], transform=TO_TENSOR).report.suspect_labels
    assert (suspect["file"], suspect["label"], suspect["looks_like"]) == (str(data / "blue/stray.png"), "blue", "red")


def test_a_good_result_needs_no_step(colours):
    torch.manual_seed(0)
    report = add_classes(layers()[:-1], colours / "old", vocab=[], transform=TO_TENSOR).report
    assert report.next_step is None and "Next step" not in str(report) and "old classes" not in str(report)
