"""`mvcn serve` and `mvcn ui` on a GPU, each in its own process, against `mvcn predict` on the CPU."""

import io
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pytest
import torch

pytest.importorskip("fastai")
pytest.importorskip("fastapi")
pytest.importorskip("transformers")

from colours import photo
from tiny_models import OLD, image_text_folder, vision_learner

from mvcn_fast import load_classifier

NAMES = [*OLD, "007", "white"]


@contextmanager
def running(*arguments, folder):
    """A client of the command's server, on a free port."""
    command = [sys.executable, "-m", "mvcn_fast", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            address, token = re.search(r"(http://[\d.:]+)(?:/\?token=(\S+))?", process.stdout.readline()).groups()
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            with httpx.Client(base_url=address, headers=headers, trust_env=False, timeout=300) as client:
                yield client
        finally:
            process.kill()


def answer(response):
    assert response.is_success, response.text
    return response.json()


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def png(name, index):
    photo(name, index).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def drop(page, role, name, indices):
    files, label = {f"{name} {index}.png": png(name, index) for index in indices}, "" if role == "unsorted" else name
    listed = [{"path": path, "size": len(content)} for path, content in files.items()]
    step = answer(page.post("/api/drops", json={"role": role, "label": label, "files": listed}))["step"]
    for path, content in files.items():
        answer(page.put(f"/api/drops/{step}", params={"role": role, "label": label, "name": path}, content=content))


def change(page, action, **fields):
    answer(page.post("/api/steps", json={"entries": [{"action": action, **fields}]}))


def view(page, name):
    until(lambda: not answer(page.get("/api/status"))["progress"])
    shown = answer(page.get(f"/api/views/{name}"))
    assert not shown["status"]["problem"]
    return shown["view"]


@pytest.fixture
def assert_on_cpu(mvcn, tmp_path):
    """That a model gives the page's unsorted photos the page's answers."""

    def check(page, model, *options):
        shown = view(page, "sort")["photos"]
        for each in shown:
            name, index = each["name"].removesuffix(".png").split()
            (tmp_path / each["name"]).write_bytes(png(name, int(index)))
        rows = mvcn("predict", model, *(tmp_path / each["name"] for each in shown), *options, "--device=cpu", "--json")
        best = [row["predictions"][0] for row in rows]
        assert [each["label"] for each in shown] == [each["label"] for each in best]
        assert [each["probability"] for each in shown] == pytest.approx([one["probability"] for one in best], abs=0.02)

    return check


def test_serving_a_model_and_then_the_one_saved_over_it(grown, colours, tmp_path, mvcn, device):
    model, files = shutil.copytree(grown, tmp_path / "model"), sorted(colours.glob("*/*/0.png"))
    form = [("photos", (str(file), file.read_bytes())) for file in files]

    def scores(rows):
        return {(row["file"], each["label"]): each["probability"] for row in rows for each in row["predictions"]}

    def served():
        return scores(answer(client.post("/predict", files=form)))

    def on_cpu():
        return pytest.approx(scores(mvcn("predict", model, *files, "-k", 6, "--device", "cpu", "--json")), abs=0.02)

    with running("serve", model, "-k", 6, "--device", device, folder=tmp_path) as client:
        assert served() == on_cpu()
        mvcn("add", model, colours / "later", "-o", model, "--overwrite", "--device", device)
        until(lambda: any(label == "pink" for _, label in served()))
        assert served() == on_cpu()


def test_the_page_from_teaching_to_distilling(base, tmp_path, assert_on_cpu, device):
    torch.manual_seed(0)
    options = ["--second-backbone", image_text_folder(tmp_path / "second"), "--no-browser", "--device", device]
    with running("ui", base, *options, folder=tmp_path) as page:
        for name in NAMES:
            drop(page, "teach", name, range(4))
            drop(page, "test", name, [10])
            drop(page, "unsorted", name, range(20, 30))
        for is_on in (False, True):
            change(page, "second_backbone", on=is_on)
            photos = view(page, "sort")["photos"]
            assert len(photos) == 50 and all(each["name"].startswith(each["label"]) for each in photos)
            assert_on_cpu(page, answer(page.post("/api/save", json={"folder": f"saved {is_on}"}))["saved"])
        assert view(page, "see")["report"]["accuracy"] and answer(page.get("/api/curve"))["photos"]
        assert answer(page.get(f"/api/why/{photos[0]['id']}"))[0]["label"] == photos[0]["label"]

        change(page, "rename", classes=["007"], name="yellow")
        change(page, "rename", classes=["blue"], name="cool")
        assert {each["label"] for each in view(page, "sort")["photos"]} == {"cool", "green", "red", "yellow", "white"}
        made = answer(page.post("/api/distil", json={"folder": "quick"}))
        assert made["agreement"] > 80 and len(load_classifier(made["saved"], device="cpu").dls.vocab) == 5
        drop(page, "unsorted", "white", [30])
        assert len(view(page, "sort")["photos"]) == 51
        assert_on_cpu(page, answer(page.post("/api/save", json={"folder": "edited"}))["saved"])


def test_the_page_still_predicts_after_it_saves_a_pickle(colours, tmp_path, assert_on_cpu, device):
    torch.manual_seed(0)
    vision_learner(colours / "old").export(tmp_path / "base.pkl")
    options = ["--second-backbone", image_text_folder(tmp_path / "second"), "--no-browser", "--device", device]
    with running("ui", "base.pkl", "--trust-pickle", *options, folder=tmp_path) as page:
        drop(page, "teach", "white", range(4))
        drop(page, "unsorted", "white", [20])
        view(page, "sort")
        before = answer(page.put("/api/answer", content=png("white", 21)))
        saved = answer(page.post("/api/save", json={"folder": "saved.pkl"}))["saved"]
        assert answer(page.put("/api/answer", content=png("white", 21))) == before
        drop(page, "unsorted", "red", [20])
        assert len(view(page, "sort")["photos"]) == 2 and saved.endswith(".pkl")
        assert_on_cpu(page, answer(page.post("/api/save", json={"folder": "later.pkl"}))["saved"], "--trust-pickle")
