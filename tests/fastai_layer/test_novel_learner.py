import os
import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch

pytest.importorskip("fastai")

import matplotlib.pyplot as plt
import pandas as pd
import timm
from fastai.vision import all as vision
from odd_photos import write_pair
from PIL import Image
from torch import nn
from torchvision import models, transforms

import mvcn_fast
from mvcn_fast import (
    MVCNCallback,
    MVCNError,
    add_classes,
    classify,
    evaluate,
    load_classifier,
    novel_learner,
    save_classifier,
)
from mvcn_fast._fastai.view import carried

plt.switch_backend("agg")
TO_TENSOR = transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])


def same_weights(first, second):
    theirs = second.state_dict()
    return all(torch.equal(value, theirs[name]) for name, value in first.state_dict().items())


def copy_classes(source, target, names):
    for old, new in names.items():
        shutil.copytree(source / old, target / new)
    return target


def test_no_public_name_shadows_one_of_fastai():
    assert not set(mvcn_fast.__all__) & set(dir(vision))
    assert all(getattr(mvcn_fast, name) is not None for name in mvcn_fast.__all__)


def test_old_classes_keep_their_indices_and_predictions(new_learner, digit_model, digit_folders, tmp_path):
    data = copy_classes(digit_folders / "novel/train", tmp_path / "data", {"7": "zèbre, rayé", "8": "007", "9": "a b"})
    learn = new_learner(data=data)
    assert list(learn.dls.vocab) == [*"0123456", "007", "a b", "zèbre, rayé"]
    assert evaluate(learn, digit_folders / "base") == evaluate(load_classifier(digit_model), digit_folders / "base")


def test_the_result_is_one_linear_layer_without_hooks(new_learner):
    learn = new_learner()
    learn.fit(2, cbs=MVCNCallback())
    assert type(learn.model.fc) is nn.Linear and learn.model.fc.out_features == learn.model.num_classes == 10
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in learn.model.modules())


@pytest.mark.parametrize("data", ["novel", "novel/train"], ids=["with valid", "without valid"])
def test_fastais_tools_work(new_learner, digit_folders, data):
    learn = new_learner(data=digit_folders / data)
    learn.fit_one_cycle(3, cbs=MVCNCallback())
    probabilities, labels = learn.get_preds()
    assert probabilities.shape == (len(labels), 10)
    answers = classify(learn, [os.fspath(item) for item in learn.dls.valid.items]).label
    assert list(learn.dls.vocab[probabilities.argmax(1).tolist()]) == list(answers)
    interpretation = vision.ClassificationInterpretation.from_learner(learn)
    assert interpretation.confusion_matrix().sum() == len(labels)
    interpretation.plot_top_losses(2)
    learn.show_results(max_n=2, shuffle=False)
    shown = plt.gcf().axes[0].images[0].get_array()
    assert shown.min() == 0 and 200 < shown.max() <= 255  # white strokes on black, as in the file
    plt.close("all")


def test_predict_takes_any_form_of_an_image(new_learner, digit_folders):
    learn = new_learner()
    learn.fit(1, cbs=MVCNCallback())
    file = next((digit_folders / "novel/train/7").iterdir())
    forms = [
        file,
        str(file),
        file.read_bytes(),
        Image.open(file),
        np.array(Image.open(file)),
        vision.PILImage.create(file),
    ]
    results = [learn.predict(form) for form in forms]
    assert all(label == "7" and torch.equal(probabilities, results[0][2]) for label, _, probabilities in results)


@pytest.mark.parametrize("kind", ["orientation_6.png", "grey_16.tif", "transparent.png", "cmyk.tif"])
def test_predict_gives_an_odd_file_what_its_twin_gets(digit_model, tmp_path, kind):
    learn = load_classifier(digit_model)
    odd, clean = write_pair(kind, tmp_path)
    assert torch.equal(learn.predict(odd)[2], learn.predict(clean)[2])
    assert torch.equal(learn.predict(Image.open(odd))[2], learn.predict(clean)[2])


def test_folders_tables_and_dataloaders_give_the_same_model(digit_model, digit_folders, tmp_path):
    root = digit_folders / "novel/train"
    files = sorted(root.glob("*/*"), key=str)
    frame = pd.DataFrame(
        {"file": [str(file.relative_to(root)) for file in files], "label": [f.parent.name for f in files]}
    )
    frame.iloc[::-1].to_csv(tmp_path / "labels.csv", index=False, sep=";", encoding="utf-8-sig")
    dls = vision.ImageDataLoaders.from_df(frame.assign(is_valid=False), root, valid_col="is_valid", bs=4)
    expected = add_classes(digit_model, root).model
    for data in (frame, tmp_path / "labels.csv", dls):
        assert same_weights(add_classes(digit_model, data, folder=root).model, expected)


def test_dataloaders_of_arrays(digit_model):
    images = np.random.default_rng(0).integers(0, 255, (6, 8, 8, 3), dtype=np.uint8)
    block = vision.DataBlock(
        (vision.ImageBlock, vision.CategoryBlock),
        get_x=images.__getitem__,
        get_y=lambda i: "ab"[i % 2],
        splitter=vision.IndexSplitter([5]),
    )
    assert add_classes(digit_model, block.dataloaders(list(range(6)), bs=2)).report.images == {"a": 3, "b": 2}


def test_the_seed_fixes_the_views_and_leaves_the_global_generator(digit_model, digit_folders):
    state = torch.get_rng_state()
    first, again, other = (add_classes(digit_model, digit_folders / "novel", seed=seed).model for seed in (1, 1, 2))
    assert torch.equal(torch.get_rng_state(), state)
    assert same_weights(first, again) and not same_weights(first, other)


def test_fresh_augmentation_follows_the_recipes_schedule(digit_model, digit_folders):
    options = {"recipe": "paper", "steps": 5, "bs": 4, "augment": Image.Image.copy}
    fresh, cached = (add_classes(digit_model, digit_folders / "novel", views=views, **options) for views in (None, 1))
    torch.testing.assert_close(fresh.model.fc.weight, cached.model.fc.weight, atol=1e-4, rtol=1e-4)


def test_old_classes_in_the_validation_set_show_forgetting(new_learner, digit_folders, tmp_path):
    data = shutil.copytree(digit_folders / "novel", tmp_path / "data")
    shutil.copytree(digit_folders / "base/valid", data / "valid", dirs_exist_ok=True)
    learn = new_learner(data=data)
    learn.fit(2, cbs=MVCNCallback())
    logged = dict(zip(learn.recorder.metric_names[1:], learn.recorder.values[-1], strict=False))
    assert [100 * logged["novel_accuracy"], 100 * logged["base_accuracy"]] == pytest.approx(evaluate(learn, data)[:2])


def test_a_known_name_is_refused_or_replaced_in_place(new_learner, digit_model, digit_folders, tmp_path):
    data = copy_classes(digit_folders / "novel/train", tmp_path / "data", {"7": "2", "8": "8"})
    unseen = copy_classes(digit_folders / "novel/valid", tmp_path / "unseen", {"7": "2", "8": "8"})
    with pytest.raises(MVCNError, match=r"already has '2'.*--replace"):
        new_learner(data=data)
    old, kept = load_classifier(digit_model).model.fc, [0, 1, 3, 4, 5, 6]
    by_callback = new_learner(data=data, replace=["2"])
    by_callback.fit(3, cbs=MVCNCallback())
    for learn in (by_callback, add_classes(digit_model, data, replace=True, views=1, device="cpu")):
        assert list(learn.dls.vocab) == [*"0123456", "8"]
        assert torch.equal(learn.model.fc.weight[kept], old.weight[kept].cpu())
        assert evaluate(learn, unseen).novel >= 60 and list(learn.report.images) == ["2", "8"]


def test_rounds_keep_earlier_classes_and_their_statistics(digit_model, digit_folders, tmp_path):
    model = shutil.copytree(digit_model, tmp_path / "model")
    for digit in "879":
        data = copy_classes(digit_folders / "novel/train", tmp_path / digit, {digit: digit})
        learn = add_classes(model, data, views=1)
        save_classifier(learn, model, overwrite=True)
        assert torch.equal(learn.model.fc.weight[:7], load_classifier(digit_model).model.fc.weight)
    loaded = load_classifier(model)
    assert list(loaded.dls.vocab) == [*"0123456879"]
    assert carried(loaded).memory.counts.tolist() == [0] * 7 + [5] * 3 and carried(loaded).classes.added == [7, 8, 9]
    assert [change.photos for change in carried(loaded).history] == [{"8": 5}, {"7": 5}, {"9": 5}]
    replaced = add_classes(model, tmp_path / "8", replace=True)
    assert carried(replaced).memory.counts.tolist() == [0] * 7 + [5] * 3


def test_max_forgetting_holds_on_the_base_images(digit_model, digit_folders):
    def accuracy(model):  # `evaluate` would leave these photos out
        answers = classify(model, digit_folders / "base/valid")
        return 100 * np.mean([Path(file).parent.name == label for file, label in answers[["file", "label"]].values])

    losses = []
    for limit in (None, 2.0):
        options = {"balance": 4.0, "base_data": digit_folders / "base", "max_forgetting": limit}
        learn = add_classes(digit_model, digit_folders / "novel", **options)
        losses.append((accuracy(digit_model) - accuracy(learn), learn.report.measured_base_loss))
    assert max(losses[1]) <= 2.0 < min(losses[0])


def test_the_report_warns_of_twin_classes(new_learner, digit_folders, tmp_path, capsys):
    sevens = sorted((digit_folders / "novel/valid/7").iterdir())
    for index, file in enumerate(sevens[:16]):
        (folder := tmp_path / "data" / ("seven", "sept")[index % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    new_learner(data=tmp_path / "data").fit(1, cbs=MVCNCallback())
    printed = capsys.readouterr().out
    assert "old classes were not checked" in printed and "sept and seven are hard to tell apart" in printed


@pytest.mark.parametrize("arch", ["test_resnet", models.resnet18], ids=["timm", "torchvision"])
def test_a_vision_learner_keeps_its_vocabulary_and_transforms(digit_folders, tmp_path, arch):
    dls = vision.ImageDataLoaders.from_folder(
        digit_folders / "base", item_tfms=vision.Resize(32), batch_tfms=vision.aug_transforms(), bs=8, num_workers=0
    )
    base = vision.vision_learner(dls, arch, pretrained=False)
    untouched, file = deepcopy(base.model), dls.valid_ds.items[0]
    learn = add_classes(base, digit_folders / "novel/train")
    assert list(learn.dls.vocab) == [*"0123456789"] and list(base.dls.vocab) == [*"0123456"]
    assert same_weights(base.model, untouched) and base.model[-1][-1].bias is None
    old = learn.predict(file)[2][:7]
    torch.testing.assert_close(old / old.sum(), base.predict(file)[2])

    learn.export(tmp_path / "model.pkl")
    more = copy_classes(digit_folders / "base/train", tmp_path / "more", {"0": "nought"})
    with pytest.raises(MVCNError, match="trust_pickle"):
        add_classes(tmp_path / "model.pkl", more)
    again = add_classes(tmp_path / "model.pkl", more, trust_pickle=True)
    assert list(again.dls.vocab) == [*"0123456789", "nought"] and carried(again).memory.counts.count_nonzero() == 4


def test_a_grey_learner_stays_grey(digit_folders):
    dls = vision.ImageDataLoaders.from_folder(digit_folders / "base", img_cls=vision.PILImageBW, bs=8, num_workers=0)
    base = vision.Learner(dls, nn.Sequential(nn.Flatten(), nn.Linear(64, 7)))
    assert len(add_classes(base, digit_folders / "novel/train").dls.vocab) == 10


def plain_module(*ending):
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 16), nn.ReLU(), nn.Linear(16, 2), *ending)


def test_a_plain_module(digit_folders):
    module = plain_module()
    untouched = deepcopy(module)
    learn = add_classes(module, digit_folders / "novel/train", vocab=["dog", "cat"], transform=TO_TENSOR)
    assert list(learn.dls.vocab) == ["dog", "cat", "7", "8", "9"]
    assert same_weights(module, untouched) and module.training and all(p.requires_grad for p in module.parameters())


def damaged_module():
    module = plain_module()
    module[1].weight.data[0, 0] = torch.nan
    return module


@pytest.mark.parametrize(
    ("base", "options", "message"),
    [
        (plain_module, {"vocab": "ab"}, "transform="),
        (plain_module, {"transform": TO_TENSOR}, "vocab="),
        (plain_module, {"transform": TO_TENSOR, "vocab": "abc"}, "3 names, but the model has 2"),
        (plain_module, {"transform": transforms.Resize(8), "vocab": "ab"}, "into a tensor"),
        (lambda: plain_module(nn.Sigmoid()), {"transform": TO_TENSOR, "vocab": "ab"}, "multi-label"),
        (lambda: plain_module(nn.Tanh()), {"transform": TO_TENSOR, "vocab": "ab"}, "last linear layer"),
        (damaged_module, {"transform": TO_TENSOR, "vocab": "ab"}, "non-finite"),
        (lambda: timm.create_model("test_resnet", num_classes=0), {"vocab": "ab"}, "no classes to name"),
        (lambda: timm.create_model("test_resnet", in_chans=4), {}, "4 input channels"),
        (lambda: "test_resnet", {"arch": "resnet18"}, "describe a file of weights"),
        (lambda: "resnet81", {}, "did you mean.*resnet18"),
        (lambda: "resnet18.a1_in1", {}, r"did you mean.*resnet18\.a1_in1k"),
        (lambda: "test_resnet", {"pretrained": False, "device": "gpu"}, "device 'gpu'"),
        (lambda: "test_resnet", {"pretrained": False, "views": 0}, "views"),
        (lambda: 18, {}, "not int"),
    ],
)
def test_a_wrong_base_is_named(digit_folders, base, options, message):
    with pytest.raises(MVCNError, match=message):
        novel_learner(base(), digit_folders / "novel/train", **options)


def test_weights_out_of_reach_are_named(digit_folders, monkeypatch):
    def unreachable(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.models._builder.load_pretrained", unreachable)
    with pytest.raises(MVCNError, match=r"could not download.*test_resnet.*no route"):
        novel_learner("test_resnet", digit_folders / "novel/train")


def test_non_finite_features_name_an_image(digit_folders, tmp_path):
    data = shutil.copytree(digit_folders / "novel/train", tmp_path / "data")
    Image.new("RGB", (8, 8)).save(data / "9" / "black.png")
    by_brightness = transforms.Compose([TO_TENSOR, lambda image: image / image.max()])
    with pytest.raises(MVCNError, match=r"non-finite.*black\.png"):
        add_classes(plain_module(), data, vocab="ab", transform=by_brightness)


def test_a_multi_label_learner_is_refused(digit_model, digit_folders):
    files = sorted((digit_folders / "novel/train").glob("*/*"))
    frame = pd.DataFrame({"file": files, "labels": [f"{file.parent.name} digit" for file in files]})
    dls = vision.ImageDataLoaders.from_df(frame, "/", label_delim=" ", bs=2)
    with pytest.raises(MVCNError, match=r"multi-label.*do not compete"):
        novel_learner(vision.Learner(dls, plain_module()), digit_folders / "novel")
    with pytest.raises(MVCNError, match="multi-label"):
        novel_learner(digit_model, dls)


def with_a_head_put_on():
    model = timm.create_model("test_resnet", num_classes=0)
    model.fc = nn.Linear(model.num_features, 2)
    return model


@pytest.mark.parametrize(
    ("base", "options"),
    [
        (lambda: timm.create_model("test_vit", num_classes=2, img_size=32), {}),
        (lambda: timm.create_model("test_resnet", num_classes=2, in_chans=1), {}),
        (with_a_head_put_on, {}),
        (plain_module, {"transform": transforms.ToTensor()}),
    ],
    ids=["own size", "one channel", "own head", "no resizing"],
)
def test_modules_as_people_build_them(digit_folders, base, options):
    learn = add_classes(base(), digit_folders / "novel/train", vocab="ab", **options)
    assert learn.get_preds()[0].shape == (15, 5)


@pytest.mark.filterwarnings("ignore:Mapping deprecated")
def test_an_old_timm_name_still_works(digit_folders):
    assert len(novel_learner("swsl_resnet18", digit_folders / "novel", pretrained=False).dls.vocab) == 1003


def test_items_serve_as_paths(new_learner):
    learn = new_learner()
    files = [os.fspath(item) for item in learn.dls.valid.items]
    assert torch.equal(learn.get_preds(dl=learn.dls.test_dl(files, with_labels=True))[1], learn.get_preds()[1])


def test_saving_before_a_fit_warns(new_learner, tmp_path):
    with pytest.warns(UserWarning, match="no fit"):
        save_classifier(new_learner(), tmp_path / "model")
