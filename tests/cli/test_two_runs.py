"""Two processes that write one output."""

import shutil
import subprocess
import sys

import pytest

from mvcn_fast import export_onnx, load_classifier, save_classifier
from mvcn_fast._common.errors import MVCNError

# A run that got there first. It holds OUTPUT until the test says that it waits, and then moves its result there.
EARLIER_RUN = """
import os, shutil, sys
from mvcn_fast._common.atomic import reserved

result, output = sys.argv[1:]
with reserved(output):
    print(flush=True)
    assert input().startswith("Waiting for another run")
    shutil.rmtree(output, ignore_errors=True)
    os.rename(result, output)
"""


@pytest.fixture
def earlier_run(monkeypatch, capsys):
    runs = []

    def start(result, output):
        command = [sys.executable, "-c", EARLIER_RUN, result, output]
        runs.append(run := subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        run.stdout.readline()
        monkeypatch.setattr("mvcn_fast._common.atomic.print", lambda text, **_: run.communicate(text), raising=False)

    yield start
    for run in runs:
        run.kill()
        assert run.returncode == 0


@pytest.mark.parametrize("command", ["add", "remove"])
def test_second_run_includes_the_first_ones_work(command, earlier_run, mvcn, digit_model, digit_folders, tmp_path):
    model = shutil.copytree(digit_model, tmp_path / "model")
    mvcn("rename", model, "0", "zero", "-o", tmp_path / "renamed")
    earlier_run(tmp_path / "renamed", model)
    arguments = [digit_folders / "novel/train", "--views", 1] if command == "add" else ["6"]
    mvcn(command, model, *arguments, "-o", model, "--overwrite")
    assert list(load_classifier(model).dls.vocab) == ["zero", *("123456789" if command == "add" else "12345")]


@pytest.mark.parametrize("name", ["model", "model.pkl"])
def test_second_command_to_a_new_output_fails(name, earlier_run, mvcn, digit_model, tmp_path):
    mvcn("remove", digit_model, "0", "-o", tmp_path / f"first_{name}")
    earlier_run(tmp_path / f"first_{name}", tmp_path / name)
    assert "--overwrite" in mvcn("remove", digit_model, "6", "-o", tmp_path / name, fails=True)
    assert list(load_classifier(tmp_path / name, trust_pickle=True).dls.vocab) == list("123456")


def test_second_save_to_a_new_folder_fails(earlier_run, digit_model, tmp_path):
    (shutil.copytree(digit_model, tmp_path / "first") / "README.md").write_text("first")
    earlier_run(tmp_path / "first", tmp_path / "model")
    with pytest.raises(MVCNError, match="already holds a model"):
        save_classifier(load_classifier(digit_model), tmp_path / "model")
    assert (tmp_path / "model/README.md").read_text() == "first"


def test_second_export_to_a_new_file_fails(earlier_run, digit_model, tmp_path):
    pytest.importorskip("onnxruntime")
    (tmp_path / "first").write_text("first")
    earlier_run(tmp_path / "first", tmp_path / "model.onnx")
    with pytest.raises(MVCNError, match="already exists"):
        export_onnx(load_classifier(digit_model), tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_text() == "first"


def test_second_report_to_a_new_file_fails(earlier_run, mvcn, digit_model, digit_folders, tmp_path):
    (tmp_path / "first").write_text("first")
    earlier_run(tmp_path / "first", report := tmp_path / "report.html")
    assert "already exists" in mvcn("evaluate", digit_model, digit_folders / "base", "--report", report, fails=True)
    assert report.read_text() == "first"


def test_a_failed_run_leaves_no_folder_and_no_lock(mvcn, digit_model, tmp_path):
    for output in ("model", "runs/first/model"):
        mvcn("remove", digit_model, "typo", "-o", tmp_path / output, fails=True)
    assert list(tmp_path.iterdir()) == []
