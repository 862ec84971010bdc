"""`mvcn serve`, on a free port of this computer."""

import json
import re
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image

from mvcn_fast import export_onnx, load_classifier, rename_classes, save_classifier
from mvcn_fast._cli.serve import _open
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.model_options import ModelOptions
from mvcn_fast._web.listening import address_of, listener
from mvcn_fast._web.server import app, batching


@pytest.fixture(scope="module")
def photos(digit_folders):
    return sorted(digit_folders.glob("base/valid/*/0.png")) + sorted(digit_folders.glob("base/valid/3/*"))[:3]


@pytest.fixture
def serve(digit_model, monkeypatch):
    monkeypatch.setattr(batching, "_WATCH_SECONDS", 0.02)
    with ExitStack() as running:

        def start(path=digit_model, model=None, token=None, is_loopback=True):
            listening = running.enter_context(listener(0))
            watched = batching.Watched(path, lambda: model or _open(str(path), "cpu", ModelOptions()))
            running.enter_context(closing(watched))
            server = running.enter_context(app.server_for(watched, 3, 0.05, token, is_loopback))
            (thread := threading.Thread(target=server.run, args=[[listening]])).start()
            running.callback(thread.join)
            running.callback(setattr, server, "should_exit", True)
            return running.enter_context(httpx.Client(base_url=address_of(listening), trust_env=False, timeout=60))

        yield start


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def assert_alike(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.pop("predictions") == [pytest.approx(each, abs=1e-4) for each in theirs.pop("predictions")]
        assert ours == pytest.approx(theirs, abs=1e-4)


def test_it_answers_as_predict_does(serve, mvcn, digit_model, photos):
    client, wanted = serve(), mvcn("predict", digit_model, *photos, "--json")
    form = [("photos", (each["file"], Path(each["file"]).read_bytes())) for each in wanted]
    (alone,) = client.post("/predict?top_k=1", content=form[0][1][1]).json()
    assert alone["file"] is None and alone["predictions"] == [pytest.approx(wanted[0]["predictions"][0], abs=1e-4)]
    assert_alike(client.post("/predict", files=form).json(), wanted)


def test_the_command_serves_an_onnx_file_without_torch(mvcn, digit_model, photos, tmp_path):
    export_onnx(load_classifier(digit_model), file := tmp_path / "model.onnx")
    without = "import sys; sys.modules.update(torch=None, onnx=None); from mvcn_fast._cli.app import main; main()"
    command = [sys.executable, "-c", without, "serve", file, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[-1]
            assert address.startswith("http://127.0.0.1:")
            form = {"photo": (str(photos[0]), photos[0].read_bytes())}
            found = httpx.post(f"{address}/predict", files=form, trust_env=False, timeout=60).json()
        finally:
            process.terminate()
    assert_alike(found, mvcn("predict", file, photos[0], "--json"))


def test_bad_requests_are_refused_with_their_cause(serve, photos, tmp_path):
    client, good = serve(), photos[0].read_bytes()
    Image.new("1", (12_000, 11_000)).save(huge := tmp_path / "huge.png")
    for request, status, cause in [
        ({}, 400, "send a photo"),
        ({"content": b"text"}, 400, "not an image"),
        ({"content": huge.read_bytes()}, 400, "megapixels"),
        ({"content": bytes(50_000_001)}, 413, "50 MB"),
        ({"files": [("a", ("good.png", good)), ("a", ("cut.png", good[:60]))]}, 400, "cut.png"),
        ({"files": [("a", ("good.png", good))] * 65}, 400, "64"),
        ({"content": b"text", "headers": {"Content-Type": "multipart/form-data; boundary=x"}}, 400, ""),
        ({"content": good, "params": {"top_k": 0}}, 400, "top_k"),
        ({"content": good, "headers": {"Host": "other.example"}}, 403, "localhost"),
        ({"content": good, "headers": {"Origin": "http://other.example"}}, 403, "other sites"),
    ]:
        response = client.post("/predict", **request)
        assert response.status_code == status and cause in response.json()["error"]
    assert client.post("/predict", content=good).status_code == 200


def test_beyond_loopback_it_needs_a_token(serve, mvcn, digit_model, photos, monkeypatch):
    monkeypatch.delenv("MVCN_TOKEN", raising=False)
    assert "MVCN_TOKEN" in mvcn("serve", digit_model, "--host", "0.0.0.0", fails=True)
    client = serve(token="secret", is_loopback=False)
    client.headers["Host"] = "shop.example"
    for token, status in (("wrong", 401), ("secret", 200)):
        headers = {"Authorization": f"Bearer {token}"}
        assert client.post("/predict", content=photos[0].read_bytes(), headers=headers).status_code == status
    assert client.post("/predict").status_code == 401 and client.get("/health").json()["classes"] == 7


def test_the_docs_load_nothing_from_elsewhere(serve):
    client = serve(token="secret")
    links = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert len(links) >= 2 and all(link.startswith("/docs/") and client.get(link).is_success for link in links)
    assert "familiarity" in json.dumps(client.get("/openapi.json").json()["components"])


class Held:
    """A model that answers once it is let go, and fails on b"bad"."""

    names, gives_familiarity = ("a", "b"), False

    def __init__(self):
        self.go, self.prepared, self.batches = threading.Event(), [], []

    def prepare(self, photo):
        self.prepared.append(photo)
        return np.array([0.0, np.nan if photo == b"bad" else int(photo)])

    def scores(self, inputs):
        self.batches.append(len(inputs))
        assert self.go.wait(60)
        if np.isnan(inputs).any():
            raise MVCNError("not a number")
        return [(each, None) for each in inputs]


def test_waiting_photos_share_a_batch_and_a_full_queue_refuses_at_once(serve, monkeypatch):
    monkeypatch.setattr(app, "QUEUE", 6)
    client = serve(model=(model := Held()))
    with ThreadPoolExecutor(6) as pool:
        asked = [pool.submit(client.post, "/predict", content=b"1")]
        until(lambda: model.batches)
        asked += [pool.submit(client.post, "/predict", content=each) for each in (b"2", b"3", b"bad", b"4", b"5")]
        until(lambda: len(model.prepared) == 6)
        refused, health = client.post("/predict", content=b"6"), client.get("/health")
        model.go.set()
    assert (refused.status_code, refused.headers["Retry-After"], health.status_code) == (503, "1", 200)
    assert asked.pop(3).result().status_code == 500 and model.batches[1] > 1
    found = [each.result().json()[0]["predictions"][0]["probability"] for each in asked]
    assert found == pytest.approx(1 / (1 + np.exp(-np.arange(1, 6))))
    assert client.post("/predict", content=b"6").status_code == 200


def test_a_newly_saved_model_takes_over_and_no_request_is_dropped(serve, digit_model, photos, tmp_path, recwarn):
    client, stop = serve(model_folder := shutil.copytree(digit_model, tmp_path / "model")), threading.Event()
    renamed = rename_classes(digit_model, {"3": "three"})

    def names():
        response = client.post("/predict?top_k=7", content=photos[0].read_bytes()).raise_for_status()
        return {each["label"] for each in response.json()[0]["predictions"]}

    def keep_asking():
        while not stop.is_set():
            names()

    with ThreadPoolExecutor(2) as pool:
        asking = [pool.submit(keep_asking) for _ in range(2)]
        try:
            save_classifier(renamed, model_folder, overwrite=True)
            until(lambda: "three" in names())
            (model_folder / "model.safetensors").write_bytes(b"damaged")
            until(lambda: any("goes on answering" in str(each.message) for each in recwarn))
        finally:
            stop.set()
    assert [each.result() for each in asking] == [None, None]
    assert "three" in names() and client.get("/health").json()["loads"] == 2
