"""The start page, and the general model that a fine-tuned one starts with."""

import shutil

import pytest
import timm
import torch

from mvcn_fast._web.page import general_model, starting
from mvcn_fast._web.page.server import Server
from mvcn_fast._web.page.source import Source


@pytest.fixture
def hub(models, monkeypatch):
    """Stands in for the hub: `size` is what it says of "siglip", and `loads` counts the downloads."""
    state, real = {"size": 813_000_000, "loads": 0}, Source.network

    def opened(source, **options):
        state["loads"] += source.model == "siglip"
        return real(source.other(str(models / "second")) if source.model == "siglip" else source, **options)

    monkeypatch.setattr(general_model, "download_size", lambda _: state["size"])
    monkeypatch.setattr(Source, "network", opened)
    return state


def uses_general_model(page):
    return "--second-backbone" in page.view("take")["commands"][-1]


def test_the_download_is_shown_first_and_begins_with_the_first_taught_photo(serve, hub):
    page = serve(second="siglip", as_shipped=True)
    page.add("unsorted", "pink")
    assert page.answers() and page.settled()["download"] == {"bytes": 813_000_000, "on": True} and not hub["loads"]
    page.add("teach", "pink", [9])
    assert uses_general_model(page) and page.settled()["download"] is None and hub["loads"] == 1


def test_the_model_goes_on_without_a_general_one_that_cannot_be_had(serve, hub):
    hub["size"] = None
    page = serve(second="siglip", as_shipped=True)
    page.add("teach", "pink")
    assert not uses_general_model(page) and "cannot be downloaded" in page.settled()["withoutGeneral"]
    hub["size"] = 1
    page.fetch("/api/resume", {})
    assert uses_general_model(page) and not page.settled()["withoutGeneral"]


def test_a_workspace_keeps_its_setting(serve):
    page = serve(as_shipped=True)
    page.add("teach", "pink")
    assert serve().view("teach")["second"]["on"]
    serve().step("second_backbone", on=False)
    assert not serve(as_shipped=True).view("teach")["second"]["on"]


def test_a_later_general_model_asks_for_the_earlier_photos(serve, models, colours, mvcn, tmp_path):
    mvcn("add", models / "base", colours / "new", "-o", taught := tmp_path / "taught")
    page = serve(taught, as_shipped=True)
    assert not page.view("teach")["second"]["on"]
    page.add("teach", "pink")
    page.add("test", "white", [0, 9])
    shown = page.view("see")
    assert {each["name"] for each in shown["report"]["earlier"]} == {"007", "white"} and shown["remembered"] == 1
    page.step("second_backbone", on=True)
    assert "4 of “007”, 4 of “white”" in page.view("see")["report"]["cautions"][0]
    page.add("teach", "007")
    assert "again: 4 of “white”." in page.view("see")["report"]["cautions"][0]


def test_each_start_gets_a_new_workspace_and_earlier_work_resumes(
    serve, models, backbone, refused, monkeypatch, tmp_path
):
    monkeypatch.setitem(starting.STARTS, "none", backbone)
    shutil.copytree(models / "base", tmp_path / "mine")
    page = serve(None)
    assert page.fetch("/api/starts")["models"] == ["mine"] and b"start.js" in page.fetch("/")
    for start, message in [({"kind": "own", "name": "lost.pth"}, "does not exist"), ({"kind": "resume"}, "no longer")]:
        with refused(message):
            page.fetch("/api/starts", start)
    page.fetch("/api/starts", {"kind": "own", "name": "mine", "labels": "a,b,c"})
    page.add("teach", "pink")

    for start, names in [({"kind": "none"}, []), ({"kind": "own", "name": "mine"}, ["blue", "green", "red"])]:
        (page := serve(None)).fetch("/api/starts", start)
        assert page.overview()["names"] == names and b"main.js" in page.fetch("/")
    page = serve(None)
    assert page.fetch("/api/starts")["workspaces"] == [{"name": "mine_workspace", "model": "mine", "photos": 4}]
    page.fetch("/api/starts", {"kind": "resume", "name": "mine_workspace"})
    assert page.overview()["names"] == ["a", "b", "c", "pink"]


def test_a_file_of_weights_starts_once_its_preprocessing_is_given(serve, refused, tmp_path):
    torch.save(timm.create_model("test_resnet", num_classes=2).state_dict(), tmp_path / "best.pth")
    page, start = serve(None), {"kind": "own", "name": "best.pth", "arch": "test_resnet", "labels": "a,b"}
    with refused("--size 160 --mean"):
        page.fetch("/api/starts", start)
    page.fetch("/api/starts", {**start, "size": 32, "mean": "0", "std": "1,1,1"})
    assert page.overview()["names"] == ["a", "b"]


def test_the_command_needs_no_model(mvcn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Server, "run", lambda *_: None)
    assert "/?token=" in mvcn("ui", "--port", 0, "--no-browser") and not list(tmp_path.iterdir())
