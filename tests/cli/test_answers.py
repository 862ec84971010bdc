"""Answers that people can act on: unknown photos, tables, sorted folders, comparisons and exit codes."""

import csv
import io
import json
import shutil
import sys

import numpy as np
import pytest
import torch

pytest.importorskip("fastai")

import timm
from PIL import Image

from mvcn_fast import (
    Classifier,
    MVCNError,
    add_classes,
    classify,
    evaluate,
    load_classifier,
    rename_classes,
    save_classifier,
)
from mvcn_fast._cli.app import main
from mvcn_fast._photos.answers import Sorter
from mvcn_fast._photos.samples import Crop

NAMES = {"0": "=1+1", "1": "../out", "2": "unknown", "3": "<script>alert(1)</script>"}


@pytest.fixture(scope="module")
def model(digit_model, digit_folders, tmp_path_factory):
    learn = add_classes(digit_model, digit_folders / "novel/train", views=1, balance=2, device="cpu")
    return save_classifier(learn, tmp_path_factory.mktemp("grown") / "model")


@pytest.fixture(scope="module")
def wary(digit_model, digit_folders, tmp_path_factory):
    """With a second backbone and photos of every class, it can tell how familiar a photo is."""
    options = {"second_backbone": digit_model, "base_data": digit_folders / "base/train", "device": "cpu"}
    learn = add_classes(digit_model, digit_folders / "novel/train", **options)
    return save_classifier(learn, tmp_path_factory.mktemp("wary") / "model")


@pytest.fixture(scope="module")
def oddly_named(wary, tmp_path_factory):
    return save_classifier(rename_classes(wary, NAMES), tmp_path_factory.mktemp("odd") / "model")


@pytest.fixture(scope="module")
def held_out(digit_folders):
    return [digit_folders / "novel/valid", digit_folders / "base/valid"]


def test_classify_gives_what_the_learner_and_the_command_give(wary, digit_folders, mvcn):
    frame, learn = classify(wary, folder := digit_folders / "base/valid/3", top_k=2), load_classifier(wary)
    assert list(frame) == ["file", "label", "probability", "familiarity", "unknown", "label_2", "probability_2"]
    label, _, probabilities = learn.predict(frame.file[0])
    assert (frame.label[0], frame.probability[0]) == (label, pytest.approx(probabilities.max().item(), abs=1e-4))
    rows = mvcn("predict", wary, folder, "--json")
    assert [row["familiarity"] for row in rows] == pytest.approx(list(frame.familiarity), abs=1e-4)
    assert [row["unknown"] for row in rows] == list(frame.unknown)
    image = Image.open(frame.file[0])
    mixed = classify(learn, [image, np.array(image), frame.file[0]])
    assert list(mixed.file.isna()) == [True, True, False] and set(mixed.label) == {label} == set(
        classify(learn, image).label
    )


def test_the_unknown_rate_is_a_threshold_on_familiarity(wary, held_out):
    none, usual, many = (classify(wary, held_out, unknown_rate=rate) for rate in (0, 0.05, 0.9))
    assert not none.unknown.any() and usual.unknown.mean() < 0.15 and usual.unknown.sum() < many.unknown.sum()
    assert list(many.unknown) == list(many.familiarity < 0.9)
    with pytest.raises(MVCNError, match=r"0\.05 for 5%"):
        classify(wary, held_out, unknown_rate=5)


def test_a_model_that_ends_in_no_linear_layer_still_answers(digit_model, held_out):
    learn = load_classifier(digit_model, device="cpu")
    expected = classify(learn, held_out[1])
    learn.model = torch.nn.Sequential(learn.model, torch.nn.LogSoftmax(1))
    assert list(classify(learn, held_out[1]).probability) == pytest.approx(list(expected.probability), abs=1e-4)


def test_onnx_gives_the_same_familiarity_on_request(wary, digit_folders, tmp_path, mvcn):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert "does not flag unknown photos" in mvcn("export", wary, "-o", tmp_path / "plain.onnx")
    assert "flag" not in mvcn("export", wary, "-o", tmp_path / "model.onnx", "--familiarity", "--unknown-rate", 0.5)
    session, frame = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        classify(wary, digit_folders / "novel/valid/8", device="cpu"),
    )
    transform = timm.data.create_transform(**json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"]))
    images = torch.stack([transform(Image.open(file).convert("RGB")) for file in frame.file]).numpy()
    familiarity, unknown = session.run(["familiarity", "unknown"], {"images": images})
    assert list(familiarity) == pytest.approx(list(frame.familiarity), abs=1e-3) and list(unknown) == list(
        familiarity < 0.5
    )


def test_one_backbone_flags_noise_and_so_does_its_onnx_file(digit_model, digit_folders, tmp_path, mvcn):
    pytest.importorskip("onnxruntime")
    model = Classifier.load(digit_model).add(digit_folders / "novel/train", base_data=digit_folders / "base/train")
    mvcn("export", model.save(tmp_path / "model"), "-o", file := tmp_path / "model.onnx", "--familiarity")
    noise = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), dtype=np.uint8)
    photos = [*noise, *sorted(digit_folders.glob("base/valid/*/*"))[::5]]
    ours, theirs = model.predict(photos), classify(file, photos)
    assert ours.unknown[:5].all() and ours.unknown[5:].mean() < 0.15
    assert list(theirs.familiarity) == pytest.approx(list(ours.familiarity), abs=1e-3)


def test_a_csv_has_every_answer_and_no_formula(oddly_named, held_out, tmp_path, mvcn):
    command = ["predict", oddly_named, held_out[1], "--csv", tmp_path / "answers.csv"]
    printed = mvcn(*command, "--json")
    with (tmp_path / "answers.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"].removeprefix("'") for row in rows] == [row["predictions"][0]["label"] for row in printed]
    assert "'=1+1" in {row["label"] for row in rows} and not any(
        cell.startswith("=") for row in rows for cell in row.values()
    )
    assert "--overwrite" in mvcn(*command, fails=True)


def test_sorting_copies_each_photo_once_and_stays_inside(oddly_named, held_out, tmp_path, mvcn):
    photos, out = shutil.copytree(held_out[1], tmp_path / "photos"), tmp_path / "sorted/out"
    originals = {file: file.read_bytes() for file in photos.rglob("*.png")}
    rate = classify(oddly_named, photos).familiarity.quantile(0.2)
    for _ in range(2):
        rows = mvcn("predict", oddly_named, photos, "--sort-into", out, "--unknown-rate", rate, "--json")
    assert all(file.read_bytes() == content for file, content in originals.items())
    assert sorted(file.read_bytes() for file in out.glob("*/*")) == sorted(originals.values())
    assert list(out.parent.iterdir()) == [out] and (out / "unknown (2)").is_dir()
    assert len(list((out / "unknown").iterdir())) == sum(row["unknown"] for row in rows) > 0


def test_sorting_replaces_nothing_and_follows_no_link_out(tmp_path):
    for name in ("a", "b", "elsewhere", "out"):
        (tmp_path / name).mkdir()
    (tmp_path / "a/1.jpg").write_text("a"), (tmp_path / "b/1.jpg").write_text("b")
    (tmp_path / "out/linked").symlink_to(tmp_path / "elsewhere")
    names = ["x/y", "x_y", "X_y", "..", "CON", "é" * 300]
    sorter = Sorter(tmp_path / "out", [*names, "linked"])
    for name in names:
        sorter.copy(tmp_path / "a/1.jpg", name), sorter.copy(tmp_path / "b/1.jpg", name)
    assert len({file.parent.name.casefold() for file in tmp_path.glob("out/*/1 (2).jpg")}) == len(names)
    assert {file.read_text() for file in tmp_path.glob("out/*/1.jpg")} == {"a"}
    with pytest.raises(MVCNError, match="leads out"):
        sorter.copy(tmp_path / "a/1.jpg", "linked")


def test_sorting_cuts_a_box_out(tmp_path):
    Image.new("RGB", (40, 30)).save(photo := tmp_path / "shelf.jpg")
    for box in [(0, 0, 20, 10), (5, 5, 30, 30), (0, 0, 20, 10)]:
        Sorter(tmp_path / "out", ["a"]).copy(Crop(photo, box), "a")
    assert sorted(Image.open(file).size for file in tmp_path.glob("out/a/*")) == [(20, 10), (25, 25)]


def test_the_details_agree_with_the_answers(model, held_out):
    novel, base, mean = result = evaluate(model, held_out)
    frame = classify(model, held_out)
    frame["truth"] = [file.split("/")[-2] for file in frame.file]
    wrong = frame[frame.truth != frame.label]
    assert sorted(row["file"] for row in result.wrong) == sorted(wrong.file) and mean == (novel + base) / 2
    assert {row["label"]: row["right"] for row in result.classes} == dict(
        (frame.truth == frame.label).groupby(frame.truth).sum()
    )
    assert {(row["label"], row["predicted"]): row["photos"] for row in result.confusions} == dict(
        wrong.groupby(["truth", "label"]).size()
    )
    assert all(low < value < high for value, (low, high) in zip(result, result.intervals.values(), strict=True))


def test_the_intervals_are_wilsons(model, held_out):
    for row in evaluate(model, held_out[1]).classes:
        share, photos = row["right"] / row["photos"], row["photos"]
        for end in np.array(row["interval"]) / 100:  # each lies 1.96 of its own standard errors away
            assert abs(share - end) == pytest.approx(1.96 * np.sqrt(end * (1 - end) / photos), abs=1e-3)


def test_photos_that_the_model_remembers_are_left_out(model, digit_model, held_out, mvcn, tmp_path):
    whole, seen = evaluate(model, held_out), [file for folder in held_out for file in folder.rglob("7/*.png")]
    taught = Classifier.load(model).add({"7": seen[:3]}, extend=True, unlabelled=seen[3:])
    whole_base, model = taught.evaluate(held_out).base, taught.save(tmp_path / "taught")
    sevens = next(row["photos"] for row in whole.classes if row["label"] == "7")
    result = mvcn("evaluate", model, *held_out, "--before", digit_model, "--json")
    assert (result["remembered"], whole.remembered, result["base"]) == (sevens, 0, whole_base)
    assert {row["label"] for row in result["classes"]} == set("012345689")
    assert f"Left out {sevens} photos" in mvcn("evaluate", model, *held_out)
    shutil.copytree(seen[0].parent, tmp_path / "sevens/7")
    assert "learnt from all" in mvcn("evaluate", model, tmp_path / "sevens", "--min-accuracy", 1, fails=True)


def test_a_column_for_each_class(model, held_out):
    frame = classify(rename_classes(model, {"4": "label"}), held_out[0], probabilities=True, top_k=2)
    scores = frame.iloc[:, 7:]
    assert list(scores) == [*"0123", "label (class)", *"56789"] and list(scores.sum(axis=1)) == pytest.approx(
        [1] * len(frame)
    )
    assert list(scores.max(axis=1)) == list(frame.probability) and (scores.idxmax(axis=1) == frame.label).mean() > 0.9


def test_classify_takes_open_files_and_tensors(model, held_out):
    file = next(held_out[0].glob("*/*"))
    wanted, pixels = classify(model, file).probability[0], torch.from_numpy(np.array(Image.open(file).convert("RGB")))
    tensor, stream = pixels.permute(2, 0, 1), io.BytesIO(file.read_bytes())
    for given, count in ((stream, 1), (tensor, 1), (torch.stack([tensor, tensor]), 2), ([stream, tensor], 2)):
        assert list(classify(model, given).probability) == pytest.approx([wanted] * count, abs=1e-4)


def test_one_bad_photo_in_memory_costs_only_its_row(model, held_out):
    good = next(held_out[0].glob("*/*"))
    photos = [good.read_bytes(), b"not a photo", good, np.zeros((2, 2, 9))]
    with pytest.raises(MVCNError, match=r"photo 2 \(not an image"):
        classify(model, photos)
    with pytest.warns(UserWarning, match="Skipped.*photo 2.*photo 4"):
        frame = classify(model, photos, skip_unreadable=True)
    assert list(frame.index) == [0, 2] and frame.probability[0] == pytest.approx(frame.probability[2])
    with pytest.warns(UserWarning, match="Skipped"):
        assert classify(model, [b"not a photo"], skip_unreadable=True, probabilities=True).empty


def test_a_comparison_says_which_classes_lost_and_to_which(model, digit_model, held_out, tmp_path, mvcn):
    result = mvcn("evaluate", model, *held_out, "--before", digit_model, "--json")
    compared = result["before"]
    assert compared["forgetting"] == pytest.approx(evaluate(digit_model, held_out[1]).base - result["base"])
    worst = compared["classes"][0]
    assert worst["after"] < worst["before"] and set(worst["lost_to"]) <= set("789")
    assert "Lost to" in mvcn("evaluate", model, *held_out, "--before", digit_model)

    renamed = shutil.copytree(held_out[1], tmp_path / "renamed")
    (renamed / "4").rename(renamed / "four")
    again = evaluate(rename_classes(model, {"4": "four"}), renamed, before=digit_model).before
    assert (again["photos"], again["forgetting"]) == (compared["photos"], pytest.approx(compared["forgetting"]))


def test_the_page_stands_alone_and_shows_names_as_text(oddly_named, digit_model, held_out, tmp_path, mvcn):
    rows = [(file, NAMES.get(file.parent.name, file.parent.name)) for folder in held_out for file in folder.glob("*/*")]
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("file", "label"), *rows])
    page = tmp_path / "report.html"
    result = mvcn("evaluate", oddly_named, tmp_path / "labels.csv", "--before", digit_model, "--report", page, "--json")
    text = page.read_text(encoding="utf-8")
    assert "<script" not in text and "&lt;script&gt;" in text and "Against the earlier model" in text
    assert text.count("src=") == text.count('src="data:image/jpeg') == len(result["wrong"]) > 0


def test_limits_set_the_exit_status(model, digit_model, held_out, monkeypatch, mvcn):
    def status(*options):
        monkeypatch.setattr(sys, "argv", ["mvcn", "evaluate", *map(str, [model, *held_out, *options])])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    result = evaluate(model, held_out, before=digit_model)
    assert [status("--min-accuracy", result.mean + step) for step in (-0.1, 0.1)] == [0, 3]
    weakest = result.classes[0]["accuracy"]
    assert [status("--min-class-accuracy", weakest + step) for step in (0, 0.1)] == [0, 3] and weakest < result.mean
    lost = result.before["forgetting"]
    assert [status("--before", digit_model, "--max-forgetting", lost + step) for step in (0.1, -0.1)] == [0, 3]
    assert "--before" in mvcn("evaluate", model, *held_out, "--max-forgetting", 1, fails=True)
