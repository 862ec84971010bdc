"""A workspace of each format, as `write_sample` made it. A stored copy is never written again."""

import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "stored"


def write_sample(page, version):
    page.add("teach", "pink", range(2))
    page.add("unsorted", "pink", [8])
    page.add("test", "blue", [9])
    page.step("rename", classes=["red"], name="crimson")
    page.undo(page.add("teach", "white", range(2), frame=version > 1))
    if version > 1:  # served as shipped, so with the switch on
        page.step("confirm", photos=[page.view("teach")["classes"][0]["photos"][0]["id"]])


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_workspace_opens_whole_and_goes_on(serve, models, tmp_path, version):
    shutil.copytree(models / "second", tmp_path / "second")
    shutil.copytree(STORED / f"workspace_{version}", tmp_path / "work")
    with pytest.warns(UserWarning, match="was begun on"):
        page = serve(as_shipped=True)
    assert page.view("teach")["second"]["on"] == (version > 1)
    assert not page.settled()["withoutGeneral"]
    assert page.photos() == {"pink": ["pink 0.png", "pink 1.png"]}
    assert page.answers()["pink 8.png"][0] == "pink"
    overview = page.overview()
    assert set(overview["names"]) == {"blue", "green", "crimson", "pink"} and overview["photos"]["test"] == 1

    page.undo(next(step["id"] for step in overview["steps"] if step["undone"]), False)
    page.add("teach", "pink", [2])
    assert {name: len(photos) for name, photos in page.photos().items()} == {"pink": 3, "white": 2}
    assert page.view("see")["report"]["hasBursts"] == (version > 1)
