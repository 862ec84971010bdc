"""Steps, their undoing, and what survives."""

import io
import shutil
import subprocess
import sys
import threading

import pytest
import tiny_models
from colours import photo

from mvcn_fast import Classifier
from mvcn_fast._backbones import features
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._storage.opening import open_network
from mvcn_fast._web.page import source, worker
from mvcn_fast._web.page.workspace import Workspace


@pytest.fixture
def read_photos(monkeypatch):
    """Those that a backbone has seen."""
    seen, real = [], features.stream_plain
    monkeypatch.setattr(features, "stream_plain", lambda *args: seen.extend(args[1]) or real(*args))
    return seen


def test_a_correction_teaches_the_model_and_an_undo_takes_it_back(serve):
    page = serve()
    page.add("unsorted", "pink", range(6))
    before = page.answers()
    assert len(before) == 6 and "pink" not in {label for label, _ in before.values()}

    step = page.step("teach", name="pink", photos=[each["id"] for each in page.view("sort")["photos"][:3]])
    after = page.answers()
    assert [label for label, _ in after.values()] == ["pink"] * 3
    page.undo(step)
    assert page.answers() == before and page.overview()["redo"] == step
    page.undo(step, False)
    assert page.answers() == after


def test_the_least_certain_photo_comes_first(serve):
    page = serve()
    page.add("unsorted", "red", range(2))
    page.add("unsorted", "pink", [0])
    page.add("unsorted", "blue", range(2))
    assert next(iter(page.answers())) == "pink 0.png"


def test_photos_of_missing_classes_are_grouped_even_by_a_model_without_classes(serve, backbone):
    page = serve(backbone)
    for colour in ("pink", "green", "white"):
        page.add("unsorted", colour)
    shown = page.view("sort")
    colours = {each["id"]: each["name"].split()[0] for each in shown["photos"]}
    groups = sorted([colours[photo] for photo in group] for group in shown["alike"])
    assert groups == [["green"] * 4, ["pink"] * 4, ["white"] * 4]

    page.add("teach", "pink", range(4, 7))
    assert "two or more" in page.view("take")["obstacle"] and page.view("see")["report"] is None
    page.add("teach", "green", range(4, 7))
    assert page.answers()["green 0.png"][0] == "green" and page.answers()["pink 0.png"][0] == "pink"
    answers = page.answers()
    page.step("second_backbone", on=True)
    assert page.answers() != answers and page.answers()["pink 0.png"][0] == "pink"


def test_each_backbone_sees_each_photo_once(serve, read_photos):
    page = serve()
    page.add("teach", "pink")
    page.add("unsorted", "red")
    page.undo(page.step("rename", classes=["red"], name="crimson"))
    page.settled()
    assert len(read_photos) == 8
    for on in (True, False, True):
        page.step("second_backbone", on=on)
        answers = page.answers()
    assert serve().answers() == answers and len(read_photos) == 16


def test_reading_shows_progress_and_can_be_cancelled_and_continued(serve, refused, monkeypatch):
    page, is_reading, may_go_on, real = serve(), threading.Event(), threading.Event(), features.stream_plain

    def held(*arguments):
        is_reading.set()
        assert may_go_on.wait(60)
        return real(*arguments)

    monkeypatch.setattr(features, "stream_plain", held)
    monkeypatch.setattr(worker, "_PHOTOS_AT_ONCE", 1)
    page.add("teach", "pink")
    assert is_reading.wait(60) and page.fetch("/api/status")["progress"]["title"] == "Looking at the photos"
    page.fetch("/api/cancel", {})
    may_go_on.set()
    assert page.settled()["unread"] == 3
    with refused("has not learnt from all"):
        page.fetch("/api/save", {"folder": "saved"})
    page.fetch("/api/resume", {})
    assert page.view("see")["report"]["classes"][0]["photos"] == 4


def test_edits_of_old_and_new_classes(serve, refused):
    page = serve()
    page.add("teach", "pink", range(2))
    page.add("teach", "white", range(2))
    page.add("teach", "red", [0], label="RED")
    with refused("two classes would be called"):
        page.step("rename", classes=["blue"], name="Pink")
    with refused("blank or garbled"):
        page.step("name", name="a\x00b")
    page.step("merge", classes=["pink", "white"], name="pale")
    with refused("merging old classes can lose their photos"):
        page.step("merge", classes=["red", "green"], name="warm")
    page.step("remove", classes=["green"])
    page.step("rename", classes=["red"], name="warm")
    assert page.overview()["names"] == ["blue", "warm", "pale"]
    assert {name: len(photos) for name, photos in page.photos().items()} == {"pale": 4, "warm": 1}
    page.step("remove", classes=["pale", "blue"])
    assert page.overview()["names"] == ["warm"] and len(page.answers()) == 4
    with refused("no class"):
        page.step("remove", classes=["warm"])


def test_any_step_can_be_undone_unless_a_later_one_builds_on_it(serve, refused):
    page = serve()
    pink, white = page.add("teach", "pink"), page.add("teach", "white")
    renaming = page.step("rename", classes=["pink"], name="rose")
    more = page.add("teach", "pink", [9], label="rose")
    for step in (pink, renaming):
        with refused("a later step depends"):
            page.undo(step)
    page.undo(white)
    assert list(page.photos()) == ["rose"]
    for step in (more, renaming, pink):
        page.undo(step)
    assert page.photos() == {} and page.overview()["undo"] is None


def test_test_photos_give_before_and_after_and_the_wrong_ones(serve):
    page = serve()
    page.add("test", "pink", range(10, 13), label="Pink")
    page.add("test", "red")
    page.add("test", "blue", [7], label="green")
    assert page.view("see")["strays"] == ["Pink"]
    page.add("teach", "pink")
    page.step("rename", classes=["red"], name="crimson")
    shown = page.view("see")
    rows = {row["label"]: (row["photos"], row["before"], row["accuracy"]) for row in shown["test"]["classes"]}
    assert rows == {"pink": (3, None, 100), "crimson": (4, 100, 100), "green": (1, 0, 0)}
    assert [(each["name"], each["predicted"]) for each in shown["test"]["wrong"]] == [("blue 7.png", "blue")]
    assert shown["report"]["classes"][0]["photos"] == 4 and "--" not in shown["report"]["next"][0]
    page.add("unsorted", "pink", [20])
    page.step("second_backbone", on=True)  # nothing else is left to advise
    page.add("teach", "blue", [0])
    assert "above all of “green”" in page.view("see")["report"]["next"][0]


def test_a_bad_file_is_named_and_the_rest_of_the_drop_goes_on(serve, tmp_path):
    page = serve()
    good = page.png("pink")
    files = {
        "all/pink/cut.png": good[:200],
        "all/pink/model.pkl": b"\x80\x04N.",
        "all/pink/raw.cr2": page.png("pink", 1),
        "all/pink/good.png": good,
        "all/pink/again.png": good,
        "all/pink/.DS_Store": b"clutter",
        "all/white/other.png": good,
        "all/loose.png": page.png("pink", 2),
    }
    reasons = page.drop("teach", files)[1]
    assert {path.rpartition("/")[2] for path in reasons} == {
        "cut.png",
        "model.pkl",
        "raw.cr2",
        "other.png",
        "loose.png",
    }
    assert "already added this photo to “pink”" in reasons["all/white/other.png"] and str(tmp_path) not in str(reasons)
    assert page.photos() == {"pink": ["all/pink/good.png"]}
    assert len(list((tmp_path / "work/photos").iterdir())) == 1


def test_a_lost_file_is_named_and_the_others_are_still_read(serve, tmp_path):
    page = serve()
    page.add("teach", "pink")
    page.settled()
    (tmp_path / f"work/photos/{page.view('teach')['classes'][0]['photos'][0]['id']}.png").unlink()
    page.step("second_backbone", on=True)
    assert page.view("see")["report"]["classes"][0]["photos"] == 3
    assert ["pink 0.png" in reason for reason in page.overview()["failed"]] == [True]


def test_a_killed_server_loses_nothing_and_frees_its_workspace(serve, models, client_class, tmp_path):
    command = [
        sys.executable,
        "-m",
        "mvcn_fast",
        "ui",
        models / "base",
        f"--second-backbone={models / 'second'}",
        "--no-browser",
        "--port",
        "0",
        "--workspace",
        "work",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            port, token = process.stdout.readline().strip().rpartition(":")[2].split("/?token=")
            page = client_class(int(port), token)
            with pytest.raises(MVCNError, match="another `mvcn ui` is working"):
                Workspace(tmp_path / "work")
            page.add("teach", "pink")
            page.undo(page.add("teach", "white"))
            page.add("unsorted", "pink", [8])
        finally:
            process.kill()
    page = serve()
    assert list(page.photos()) == ["pink"] and page.answers()["pink 8.png"][0] == "pink"
    assert [step["undone"] for step in page.overview()["steps"]] == [False, True, False]


def test_a_workspace_refuses_a_model_with_other_classes(serve, models, tmp_path):
    serve().add("teach", "pink")
    with pytest.raises(MVCNError, match=r"is for .*base, whose classes"):
        serve(models / "second", labels="a,b,c")
    with pytest.warns(UserWarning, match="was begun on"):
        assert list(serve(shutil.copytree(models / "base", tmp_path / "moved")).photos()) == ["pink"]


def test_a_model_that_does_not_resize_takes_photos_of_one_size(serve, models, monkeypatch):
    network = open_network(models / "base").network
    model = Classifier.load(network, vocab=tiny_models.OLD, transform=tiny_models.TO_TENSOR.transforms[-1])
    monkeypatch.setattr(source.Source, "open", lambda _: model)
    page = serve()
    page.add("teach", "pink")
    photo("pink").resize((30, 30)).save(file := io.BytesIO(), "PNG")
    assert "48 x 40 pixels" in page.drop("unsorted", {"small.png": file.getvalue()})[1]["small.png"]
    page.settled()
    assert open_network(page.fetch("/api/save", {"folder": "saved"})["saved"]).photo_size == (48, 40)
