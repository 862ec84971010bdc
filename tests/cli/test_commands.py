import shutil
import subprocess
import sys

import pytest
import torch

pytest.importorskip("fastai")

from odd_photos import write_pair

from mvcn_fast import add_classes, evaluate, load_classifier, ops


def test_help_needs_no_torch_and_tensors_need_no_fastai():
    code = """
import contextlib, sys
from mvcn_fast._cli.app import app
for command in ["", *(command.callback.__name__ for command in app.registered_commands)]:
    with contextlib.suppress(SystemExit):
        app([*command.split(), "--help"])
assert "torch" not in sys.modules
from mvcn_fast import fit_head, ops, recipes
assert not {"fastai", "timm", "PIL"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0 and "--max-forgetting" in result.stdout, result.stderr


def test_add_needs_no_fastai_and_a_mistake_is_one_line_on_standard_error(digit_model, digit_folders, tmp_path):
    code = """
import contextlib, runpy, sys
from mvcn_fast._cli.app import app
base, photos, output = sys.argv[1:]
with contextlib.suppress(SystemExit):
    app(["add", base, photos, "-o", output + "/model"])
assert "fastai" not in sys.modules
sys.argv[1:] = ["add", "resnet81", photos, "-o", output + "/other"]
runpy.run_module("mvcn_fast", run_name="__main__")
"""
    command = [sys.executable, "-c", code, digit_model, digit_folders / "novel", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and result.stdout.splitlines()[-1].startswith("Saved 10 classes"), result.stderr
    assert len(result.stderr.splitlines()) == 1 and "resnet18" in result.stderr


def test_add_evaluate_predict(mvcn, digit_model, digit_folders, tmp_path):
    model, held_out = tmp_path / "model", [digit_folders / "novel/valid", digit_folders / "base/valid"]
    report = mvcn("add", digit_model, digit_folders / "novel/train", "-o", model, "--views", 1, "--json")
    assert report["images"] == {"7": 5, "8": 5, "9": 5} and report["classes"] == 10

    accuracy = mvcn("evaluate", model, *held_out, "--json")
    assert (accuracy["novel"], accuracy["base"], accuracy["mean"]) == evaluate(load_classifier(model), held_out)
    assert accuracy["novel"] > 40 and accuracy["base"] > 75  # chance is 10
    assert mvcn("evaluate", model, held_out[0]).split()[:6] == [
        "new",
        f"{accuracy['novel']:.1f}",
        "old",
        "-",
        "mean",
        "-",
    ]

    rows = mvcn("predict", model, held_out[0], "-k", 99, "--json")
    right = [row["predictions"][0]["label"] == row["file"].split("/")[-2] for row in rows]
    assert 100 * sum(right) / len(rows) == pytest.approx(accuracy["novel"])
    assert sum(entry["probability"] for entry in rows[0]["predictions"]) == pytest.approx(1, abs=1e-4)
    assert mvcn("predict", model, rows[0]["file"], "-k", 1).startswith(f"{rows[0]['file']}: ")


def test_add_gives_the_head_of_add_classes(mvcn, digit_model, digit_folders, tmp_path):
    new, old, unsorted = (digit_folders / name for name in ("novel", "base", "novel/valid/8"))
    mvcn(
        "add",
        digit_model,
        new,
        "--base-data",
        old,
        "--unlabelled",
        unsorted,
        "--seed",
        3,
        "--balance",
        0.5,
        "-o",
        tmp_path,
    )
    learn = add_classes(digit_model, new, base_data=old, unlabelled=unsorted, seed=3, balance=0.5)
    torch.testing.assert_close(
        load_classifier(tmp_path).model.state_dict(), learn.model.state_dict(), atol=1e-3, rtol=1e-3
    )


def test_add_to_its_own_base_needs_overwrite(mvcn, digit_model, digit_folders, tmp_path):
    model = shutil.copytree(digit_model, tmp_path / "model")
    add = ["add", model, digit_folders / "novel/train", "-o", model]
    assert "--overwrite" in mvcn(*add, fails=True)
    assert "The old classes were not checked" in mvcn(*add, "--overwrite")
    assert "already has '7', '8', '9'" in mvcn(*add, "--overwrite", fails=True)
    assert mvcn(*add, "--overwrite", "--replace", "--json")["classes"] == 10


def test_a_pickle_is_written_and_read_only_on_request(mvcn, digit_model, digit_folders, tmp_path):
    export = tmp_path / "model.pkl"
    mvcn("add", digit_model, digit_folders / "novel/train", "-o", export)
    assert "--trust-pickle" in mvcn("evaluate", export, digit_folders / "novel", fails=True)
    assert mvcn("evaluate", export, digit_folders / "novel", "--trust-pickle", "--json")["novel"] > 40
    assert "--overwrite" in mvcn("add", digit_model, digit_folders / "novel/train", "-o", export, fails=True)


def test_odd_photos_give_the_model_that_their_twins_give(mvcn, digit_model, tmp_path):
    for kind in ["orientation_6.png", "orientation_8.tiff", "grey_16.png", "palette.gif", "transparent.webp"]:
        for twin, file in zip(("odd", "clean"), write_pair(kind, tmp_path / "pairs"), strict=True):
            (tmp_path / twin / "new").mkdir(parents=True, exist_ok=True)
            shutil.copy(file, tmp_path / twin / "new")
    (tmp_path / "odd/new/.DS_Store").write_bytes(b"\0")
    results = []
    for twin in ("odd", "clean"):
        mvcn("add", digit_model, tmp_path / twin, "-o", tmp_path / f"{twin}_model")
        predicted = mvcn("predict", tmp_path / f"{twin}_model", tmp_path / twin, "--json")
        results.append([row["predictions"] for row in predicted])
    assert results[0] == results[1]


def test_unreadable_images_are_all_named_or_skipped(mvcn, digit_model, digit_folders, tmp_path):
    data = shutil.copytree(digit_folders / "novel/train", tmp_path / "data")
    (data / "7/cut.png").write_bytes(b"\x89PNG")
    (data / "8/empty.jpg").touch()
    model, unseen = tmp_path / "model", digit_folders / "novel/valid"
    for command in (
        ["add", digit_model, data, "-o", model],
        ["predict", model, data],
        ["evaluate", model, data, unseen],
    ):
        message = mvcn(*command, fails=True)
        assert "cut.png" in message and "empty.jpg" in message and "--skip-unreadable" in message
        assert mvcn(*command, "--skip-unreadable", "--json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("add {model} {data}/7 -o {out}", "class"),
        ("add {model} {out}/nothing -o {out}", "nothing"),
        ("add {model} {data} -o {data}", "never replaced"),
        ("add {model} {data} -o {out} --recipe best", "no recipe"),
        ("add {model} {data} -o {out} --max-forgetting 1", "--base-data"),
        ("add {model} {data} -o {out} --device cuda:99", "device"),
        ("add {data} {data} -o {out}", "not a saved model"),
        ("evaluate {model} {data}", "no class '7', '8', '9'"),
        ("predict {model} {out}/nothing.jpg", "nothing.jpg"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(mvcn, digit_model, digit_folders, tmp_path, arguments, message):
    places = {"model": digit_model, "data": digit_folders / "novel/train", "out": tmp_path / "out"}
    assert message in mvcn(*(argument.format(**places) for argument in arguments.split()), fails=True)
    assert not list(tmp_path.iterdir())


def test_info_tells_which_op_runs(mvcn):
    (cpu,) = (backend for backend in mvcn("info", "--json")["ops"] if backend["device"] == "cpu")
    assert cpu["compiled"] == (ops.backend(torch.zeros(1)) == "cpu")
    assert cpu["reason"] in mvcn("info")


def test_the_demo_shows_forgetting_and_its_cure(mvcn):
    results = mvcn("demo", "--json")
    assert results["plain"]["base"] < results["paper"]["base"] < results["auto"]["base"]
    assert results["auto"]["mean"] > results["paper"]["mean"] > results["plain"]["mean"]
    assert min(results["auto"]["novel"], results["auto"]["base"]) > 80


def test_export(mvcn, digit_model, tmp_path):
    pytest.importorskip("onnxruntime")
    assert mvcn("export", digit_model, "-o", tmp_path / "model.onnx", "--json")["largest_logit_difference"] < 1e-3
    assert "never replaced" in mvcn("export", digit_model, "-o", digit_model / "config.json", "--overwrite", fails=True)


def test_a_tilde_does_not_slip_past_the_overwrite_check(mvcn, digit_model, digit_folders, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "notes.pkl").write_text("mine")
    assert "never replaced" in mvcn("add", digit_model, digit_folders / "novel", "--output=~/notes.pkl", fails=True)
    assert (tmp_path / "notes.pkl").read_text() == "mine"
