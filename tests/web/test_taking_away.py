"""The saved folder and the shown commands give the page's model."""

import csv
import io
import itertools
import json
import shlex
import shutil
import zipfile
from multiprocessing.context import SpawnProcess

import numpy as np
import pytest
import tiny_models
import torch
from colours import photo
from PIL import Image

from mvcn_fast import Classifier, MVCNError
from mvcn_fast._backbones.features import AFRESH
from mvcn_fast._fastai import monitoring
from mvcn_fast._storage.opening import open_network
from mvcn_fast._web.page import export_jobs, making, outcome

ODD_NAMES = ["-rf $(x) 'a\"; b", "=cmd|../x, <b>"]


@pytest.fixture
def check_same(mvcn, tmp_path):
    """Of a model's answers from `mvcn predict` and the page's, on the unsorted photos."""

    def check(page, model, *options):
        shown = {each["id"]: each for each in page.view("sort")["photos"]}
        files = [tmp_path / f"work/photos/{each}.png" for each in shown]
        for expected, answer in zip(shown.values(), mvcn("predict", model, *files, "--json", *options), strict=True):
            best = answer["predictions"][0]
            assert (best["label"], best["probability"]) == (
                expected["label"],
                pytest.approx(expected["probability"], abs=2e-3),
            )
            assert bool(answer["unknown"]) == expected["isUnknown"]
            assert (answer["unknown"] is None) == bool(page.view("sort")["cannotTell"])
        assert any(0.05 < each["probability"] < 0.95 for each in shown.values())  # or any model would pass

    return check


def run_commands(page, mvcn):
    commands = [shlex.split(command) for command in page.view("take")["commands"]]
    for words in commands:
        mvcn(*words[1:])
    return commands, next(word for word in commands[-1] if word.startswith("--output=")).partition("=")[2]


def add_unsorted(page):
    for colour in ("pink", "white", "red", "blue", "green", "café, au lait"):
        page.add("unsorted", colour, range(20, 23))
    for tenths in range(1, 10):  # of which the model is less sure
        Image.blend(photo("pink"), photo("white"), tenths / 10).save(file := io.BytesIO(), "PNG")
        page.drop("unsorted", {f"{tenths}.png": file.getvalue()})


@pytest.mark.parametrize("with_second", [False, True])
def test_the_commands_and_the_saved_folder_give_the_model_of_the_page(
    serve, mvcn, check_same, monkeypatch, with_second
):
    monkeypatch.setattr(outcome, "MOST_UNLABELLED", 20)  # of 27
    page = serve()
    page.add("teach", "pink", label=ODD_NAMES[0])
    page.add("teach", "white", label=ODD_NAMES[1])
    page.add("teach", "007", range(2), label="red")
    page.add("teach", "blue", range(2))
    photo("pink").save(copy := io.BytesIO(), "BMP")
    page.drop("teach", {"copy.bmp": copy.getvalue()}, ODD_NAMES[0])
    add_unsorted(page)
    page.step("rename", classes=["red"], name="--help")
    page.step("remove", classes=["green"])
    page.step("second_backbone", on=with_second)
    assert any("pink 0.png" in text and "copy.bmp" in text for text in page.view("see")["report"]["cautions"])

    commands, output = run_commands(page, mvcn)
    assert [words[1] for words in commands] == ["rename", "remove", "add"]
    assert any("--second-backbone" in word for word in commands[-1]) == with_second
    check_same(page, output)
    check_same(page, page.fetch("/api/save", {"folder": "saved"})["saved"])


@pytest.mark.parametrize("kind", ["state dict", "vision_learner on torchvision, exported"])
def test_the_commands_hold_for_a_file_of_weights_and_for_a_learner(serve, mvcn, check_same, colours, tmp_path, kind):
    base, options = tiny_models.KINDS[kind](colours / "old", tmp_path)
    options |= {key: str(options[key][0]) for key in ("mean", "std") if key in options}  # as they are typed
    hints = {"labels": ",".join(options.pop("vocab"))} if "vocab" in options else {}
    page = serve(base, **hints, **options)
    page.add("teach", "pink")
    page.step("remove", classes=["green"])
    add_unsorted(page)
    check_same(page, run_commands(page, mvcn)[1], "--trust-pickle")


def test_the_base_changes_only_when_saved_over_and_the_work_then_goes_on(
    serve, models, mvcn, check_same, refused, tmp_path
):
    base = shutil.copytree(models / "base", tmp_path / "mine")
    page = serve(base)
    pink = page.add("teach", "pink")
    page.step("rename", classes=["red"], name="crimson")
    add_unsorted(page)
    page.settled()
    with refused("409: .* already holds a model"):
        page.fetch("/api/save", {"folder": "mine"})
    assert (base / "model.safetensors").read_bytes() == (models / "base/model.safetensors").read_bytes()

    for colour in ("white", "007"):
        page.fetch("/api/save", {"folder": "mine", "overwrite": True})
        check_same(page, base)
        answers, page = page.answers(), serve(base)
        assert page.answers() == answers
        page.add("teach", colour)
        page.settled()
    page.undo(pink)
    assert page.overview()["names"] == ["blue", "green", "crimson", "white", "007"]
    check_same(page, run_commands(page, mvcn)[1])


def test_a_save_replaces_nothing_but_a_model(serve, refused, tmp_path):
    page = serve()
    (tmp_path / "letters").mkdir()
    (tmp_path / "letters/dear.txt").write_text("dear")
    page.settled()
    for folder, message in {
        "letters": "not a model",
        "work/photos": "workspace",
        ".": "workspace",
        " ": "name",
    }.items():
        with refused(f"400: .*{message}"):
            page.fetch("/api/save", {"folder": folder, "overwrite": True})


def test_the_table_has_every_photo_and_no_formula(serve):
    page = serve()
    page.drop("teach", {"=1+1.png": page.png("pink")}, "=cmd")
    page.add("unsorted", "green", [0])
    page.add("test", "blue", [0])
    page.settled()
    rows = list(csv.DictReader(io.StringIO(page.fetch("/api/labels.csv").decode())))
    assert [[row[key] for key in ("file", "label", "use", "predicted")] for row in rows] == [
        ["'=1+1.png", "'=cmd", "teach", ""],
        ["green 0.png", "", "unsorted", "green"],
        ["blue 0.png", "blue", "test", ""],
    ]


def test_a_model_that_changed_meanwhile_is_not_saved_over(serve, models, colours, mvcn, refused, tmp_path):
    base = shutil.copytree(models / "base", tmp_path / "mine")
    page = serve(base)
    page.add("teach", "pink")
    page.settled()
    mvcn("add", base, colours / "new", "-o", base, "--overwrite")
    with refused("was changed outside this page"):
        page.fetch("/api/save", {"folder": "mine", "overwrite": True})
    assert "white" in open_network(base).classes.names and not (tmp_path / "work/original").exists()


def test_the_work_goes_on_from_its_copy_when_the_saved_model_changes(serve, models, colours, mvcn, refused, tmp_path):
    base = shutil.copytree(models / "base", tmp_path / "mine")
    page = serve(base)
    page.add("teach", "pink")
    page.settled()
    page.fetch("/api/save", {"folder": "mine", "overwrite": True})
    mvcn("add", base, colours / "new", "-o", base, "--overwrite")
    page = serve(base)
    assert list(page.photos()) == ["pink"] and "white" not in page.overview()["names"]
    with refused("was changed outside this page"):
        page.fetch("/api/save", {"folder": "mine", "overwrite": True})


def test_a_saved_model_remembers_no_removed_class_and_on_request_nothing(serve, tmp_path):
    page = serve()
    for colour in ("pink", "white"):
        page.add("teach", colour)
        page.add("unsorted", colour, [8, 9])
    page.add("unsorted", "red", [0])
    page.settled()
    page.step("remove", classes=["pink", "red"])
    page.settled()
    whole, bare = (page.fetch("/api/save", {"folder": str(memory), "memory": memory}) for memory in (True, False))
    model = Classifier.load(whole["saved"])
    kept = [photo("white", index) for index in (0, 1, 2, 3, 8, 9)]
    assert len(model.memory.labels) == 6 and (model.memory.find(AFRESH.features(model.backbones, kept)) >= 0).all()
    assert open_network(bare["saved"]).memory is None
    assert shlex.split(whole["serve"]) == ["mvcn", "serve", whole["saved"]]


def test_the_zip_has_a_safe_folder_for_each_class(serve):
    page = serve()
    page.drop("teach", {"a/1.png": page.png("pink"), "b/1.png": page.png("pink", 1)}, "../up")
    page.add("unsorted", "green", [0])
    page.add("test", "blue", [0])
    page.settled()
    whole, labelled = (zipfile.ZipFile(io.BytesIO(page.fetch(f"/api/photos.zip?answers={each}"))) for each in (1, 0))
    assert set(labelled.namelist()) == {"_._up/1.png", "_._up/1 (2).png"}
    assert set(whole.namelist()) == {*labelled.namelist(), "green/green 0.png"}
    assert whole.read("green/green 0.png") == page.png("green")


def test_the_compact_file_comes_with_its_size_speed_and_agreement(serve, mvcn, refused, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    page = serve()
    for colour in ("pink", "red", "green", "blue"):
        page.add("teach", colour)
    assert not page.view("take")["canFlag"] and "general model" in page.view("sort")["cannotTell"]
    page.step("second_backbone", on=True)
    assert page.view("take")["canFlag"] and not page.view("sort")["cannotTell"]
    with refused("needs 60 unsorted photos"):
        page.fetch("/api/export", {"int8": True})
    for colour in ("pink", "red"):
        page.add("unsorted", colour, range(100, 130))
    page.settled()
    made = page.fetch("/api/export", {"int8": True, "familiarity": True})
    assert (made["agreement"], made["photos"]) == (100, 30) and min(made["speeds"]) > 0
    assert made["sizes"][0] == len(page.fetch("/api/model.onnx"))
    answer = mvcn("predict", "work/model.onnx", next((tmp_path / "work/photos").iterdir()), "--json")[0]
    assert answer["familiarity"] is not None
    session = onnxruntime.InferenceSession(page.fetch("/api/model.onnx"))
    images = [photo("pink", 30).resize((90, 61)), photo("red", 30), photo("white")]
    pink, red, stray = (session.run(["probabilities", "familiarity"], {"photo": np.asarray(each)}) for each in images)
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    assert [labels[each[0].argmax()] for each in (pink, red)] == ["pink", "red"] and stray[1] < max(pink[1], red[1])


def test_transforms_that_no_file_can_repeat_are_refused_in_the_words_of_the_page(monkeypatch, tmp_path):
    pytest.importorskip("onnxruntime")
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 2))
    model = Classifier.load(network, vocab="ab", transform=lambda image: tiny_models.TO_TENSOR(image).flip(-1))
    monkeypatch.setattr(making, "_open", lambda *_: model)
    with pytest.raises(MVCNError, match=r"an ONNX file cannot repeat\. Save the model"):
        making.onnx(False, None, tmp_path, tmp_path / "model.onnx", "cpu")
    assert not (tmp_path / "model.onnx").exists()


def test_the_quick_model_comes_with_its_size_speed_and_agreement(
    serve, refused, jobs_in_threads, monkeypatch, tmp_path
):
    heard, stops, after_epoch = [], [2, 2], monitoring.ShowProgress.after_epoch

    def stop_twice(callback):
        after_epoch(callback)
        if callback.epoch + 1 in stops:
            raise MVCNError(f"stopped after epoch {stops.pop()}")

    monkeypatch.setattr(export_jobs.ExportJobs, "_hear", lambda _, training: heard.append(training))
    monkeypatch.setattr(monitoring, "monotonic", itertools.count(step=10).__next__)  # seconds for each batch
    monkeypatch.setattr(monitoring.ShowProgress, "after_epoch", stop_twice)
    monkeypatch.setitem(Classifier.distil.__kwdefaults__, "epochs", 4)
    page = serve(as_shipped=True)
    page.add("teach", "pink")
    assert page.view("take")["canDistil"]
    for folder, message in (("quick", "needs 60 photos"), ("work/quick", "workspace")):
        with refused(message):
            page.fetch("/api/distil", {"folder": folder})
    for colour in ("pink", "red", "blue"):
        page.add("unsorted", colour, range(10, 29))
    for index in (40, 41):  # a further photo means starting afresh
        page.add("unsorted", "pink", [index])
        page.settled()
        with refused("stopped after epoch 2"):
            page.fetch("/api/distil", {"folder": "quick"})
    page = serve(as_shipped=True)
    assert page.view("take")["results"]["distil"]["problem"].endswith("stopped after epoch 2")
    made = page.fetch("/api/distil", {"folder": "quick"})
    assert heard == [(1, 4, None), (2, 4, 20)] * 2 + [(3, 4, None), (4, 4, 0)]
    assert not list(tmp_path.rglob("*.checkpoint"))
    assert made["sizes"][0] < made["sizes"][1] and min(made["speeds"]) > 0
    assert made["agreement"] > 50 and made["photos"] > 5 and made["unshown"] == ["green"]
    assert not open_network(made["saved"]).second_width
    with refused("is taken"):
        page.fetch("/api/distil", {"folder": "quick"})

    page = serve(as_shipped=True)
    assert page.view("take")["results"] == {"distil": {**made, "isOutdated": False}}
    page.add("teach", "pink", [9])
    assert page.view("take")["results"]["distil"]["isOutdated"]
    shutil.rmtree(made["saved"])
    assert not page.view("take")["results"]


def test_retraining_gets_one_frame_of_a_burst_and_no_test_photo(serve, refused, jobs_in_threads, monkeypatch):
    def refuse(_, labelled, unlabelled, **options):
        raise MVCNError(f"got {[(label, len(each)) for label, each in labelled.items()]} and {len(unlabelled)} others")

    page = serve()
    assert not page.view("take")["canRetrain"]
    with refused("needs labelled photos"):
        page.fetch("/api/retrain", {"folder": "whole"})
    page.add("teach", "pink", frame=True)
    page.add("teach", "red", range(3))
    page.add("unsorted", "green", range(2))
    page.add("test", "blue", [0])
    assert page.view("take")["canRetrain"]
    with refused("too few .* of each class$"):
        page.fetch("/api/retrain", {"folder": "whole"})
    monkeypatch.setattr(Classifier, "retrain", refuse)
    with refused("got"):
        page.fetch("/api/retrain", {"folder": "whole"})
    assert page.view("take")["results"]["retrain"]["problem"] == "got [('pink', 1), ('red', 3)] and 2 others"


def test_a_refusal_to_retrain_names_the_classes_that_would_fade(serve, refused, jobs_in_threads):
    page = serve()
    page.add("teach", "pink", range(20))
    page.settled()
    with refused("no photo clearly shows blue, green, red, .* or more unsorted ones, or remove"):
        page.fetch("/api/retrain", {"folder": "whole"})


def test_cancelling_an_export_ends_its_process(serve, refused, monkeypatch):
    page, started, real = serve(), [], SpawnProcess.start

    def start_and_cancel(process):
        real(process)
        started.append(process)
        assert page.fetch("/api/status")["progress"]["title"] == "Making the ONNX file"
        page.fetch("/api/cancel", {})

    page.settled()
    monkeypatch.setattr(SpawnProcess, "start", start_and_cancel)
    with refused("cancelled"):
        page.fetch("/api/export", {})
    assert started[0].exitcode not in (None, 0)
