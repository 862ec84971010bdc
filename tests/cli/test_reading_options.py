"""Every command and function that reads photos takes the same data and options."""

import shutil
from operator import itemgetter

import pandas as pd
import pytest
import timm
import torch
from fastai.vision.all import CategoryBlock, DataBlock, ImageBlock
from PIL import Image

from mvcn_fast import MVCNCallback, add_classes, classify, evaluate, pretrain_learner
from mvcn_fast._common.errors import MVCNError

TINY = ["--arch", "resnet12", "--size", 16, "--model-arg", "widths=4,4,4,4", "--epochs", 1]


def photos(folder):
    return [photo for digit in sorted(folder.iterdir()) for photo in sorted(digit.iterdir())[:3]]


@pytest.fixture(scope="module")
def data(digit_folders, tmp_path_factory):
    """Three photos of each new and old digit: as a UTF-16 one-hot table of ids, and nested in a .zip."""
    root = tmp_path_factory.mktemp("data")
    for name in ("novel", "base"):
        files = photos(digit_folders / name / "train")
        marks = pd.get_dummies([file.parent.name for file in files], dtype=int)
        marks.insert(0, "id", [str(file.with_suffix("")) for file in files])
        marks.to_csv(root / f"{name}.csv", index=False, encoding="utf-16")
        for file in files:
            (folder := root / name / ("even", "odd")[int(file.parent.name) % 2] / file.parent.name).mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(file, folder)
        shutil.make_archive(root / name, "zip", root / name)
    return root


@pytest.mark.parametrize(("suffix", "option"), [("csv", ["--encoding", "utf-16"]), ("zip", ["--class-depth", 2])])
def test_commands(suffix, option, data, mvcn, digit_model, tmp_path):
    new, old, model = data / f"novel.{suffix}", data / f"base.{suffix}", tmp_path / "model"
    assert (
        mvcn("add", digit_model, new, "-o", model, "--base-data", old, "--views", 1, *option, "--json")["classes"] == 10
    )
    assert "learnt from all 30" in mvcn("evaluate", model, new, old, *option, fails=True)
    classes = mvcn("evaluate", digit_model, old, *option, "--json")["classes"]
    assert {row["label"]: row["photos"] for row in classes} == dict.fromkeys("0123456", 3)
    assert mvcn("pretrain", old, "-o", tmp_path / "base", *TINY, *option, "--json")["classes"] == 7


@pytest.mark.parametrize(("suffix", "option"), [("csv", {"encoding": "utf-16"}), ("zip", {"class_depth": 2})])
def test_functions(suffix, option, data, digit_model, new_learner):
    new, old = data / f"novel.{suffix}", data / f"base.{suffix}"
    learn = add_classes(digit_model, new, base_data=old, views=1, **option)
    assert list(learn.dls.vocab) == list("0123456789")
    assert sorted(row["label"] for row in evaluate(digit_model, old, **option).classes) == list("0123456")
    assert list(pretrain_learner(old, "resnet12", model_args={"widths": (4,) * 4}, **option).dls.vocab) == list(
        "0123456"
    )
    learn = new_learner(data=new, **option)
    with pytest.raises(MVCNError, match=r"encoding=|no class 'even'"):
        learn.fit(1, cbs=MVCNCallback(base_data=old))
    learn.fit(1, cbs=MVCNCallback(base_data=old, **option))


def test_further_rows_are_read_as_the_table_was(data, new_learner):
    one_hot = pd.read_csv(data / "novel.csv", encoding="utf-16")
    labels = list("777888999")
    for frame in (one_hot, pd.DataFrame({"width": 8, "height": 8, "id": one_hot["id"], "class": labels})):
        dls = new_learner(data=frame).dls
        assert list(dls.vocab[dls.test_dl(frame, with_labels=True, num_workers=0).one_batch()[1]]) == labels


def test_boxes_are_taught_scored_and_predicted_as_their_own_files_are(digit_folders, digit_model, mvcn, tmp_path):
    files = photos(digit_folders / "novel/train")
    side = Image.open(files[0]).width
    shelf = Image.new("RGB", (side * len(files), side))
    for at, file in enumerate(files):
        shelf.paste(Image.open(file), (at * side, 0))
    shelf.save(tmp_path / "shelf.png")
    lines = [f"shelf.png,{file.parent.name},{at * side},0,{(at + 1) * side},{side}" for at, file in enumerate(files)]
    (boxes := tmp_path / "boxes.csv").write_text("\n".join(["file,label,xmin,ymin,xmax,ymax", *lines]))

    model = tmp_path / "model"
    assert mvcn("add", digit_model, boxes, "-o", model, "--views", 1, "--json")["classes"] == 10
    by_box, by_file = (mvcn("predict", model, *given, "--json") for given in ([boxes], files))
    assert [each["predictions"] for each in by_box] == [each["predictions"] for each in by_file]
    assert by_box[0]["file"].endswith(f"shelf.png#box=0,0,{side},{side}")
    learn = add_classes(digit_model, boxes, views=1)
    inputs = [learn.dls.test_dl(items, num_workers=0).one_batch()[0] for items in (pd.read_csv(boxes), files)]
    assert (inputs[0] == inputs[1]).all()


def test_photos_in_memory_teach_what_their_files_teach(digit_folders, digit_model):
    files = photos(digit_folders / "novel/train")
    pairs = [[Image.open(file).convert("RGB"), file.parent.name] for file in files]
    block = DataBlock(
        (ImageBlock, CategoryBlock), get_x=itemgetter(0), get_y=itemgetter(1), splitter=lambda _: (range(9), [])
    )
    sources = [
        pd.DataFrame({"file": files, "label": list("777888999")}),
        pd.DataFrame(pairs, columns=["image", "label"]),
        {digit: [image for image, label in pairs if label == digit] for digit in "789"},
        block.dataloaders(pairs, bs=3, num_workers=0),
    ]
    expected, *others = (classify(add_classes(digit_model, each, views=1), files) for each in sources)
    for answers in others:
        pd.testing.assert_frame_equal(answers, expected, atol=1e-3)


def test_a_models_numbered_labels_file(digit_folders, mvcn, tmp_path):
    torch.save(timm.create_model("test_resnet", num_classes=2).state_dict(), weights := tmp_path / "base.pth")
    (labels := tmp_path / "labels.txt").write_text("0 cat\n1 dog\n")
    photo = photos(digit_folders / "novel/train")[0]
    described = ["--arch", "test_resnet", "--size", 32, "--mean", 0, "--std", 1]
    (answer,) = mvcn("predict", weights, photo, *described, "--labels", labels, "--json")
    assert {each["label"] for each in answer["predictions"]} == {"cat", "dog"}
