"""What `mvcn serve` answers, and what it refuses."""

import json
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image

from mvcn_fast import rename_classes, save_classifier
from mvcn_fast._cli.app import main
from mvcn_fast._web.server import places


def assert_alike(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.pop("predictions") == [pytest.approx(each, abs=1e-4) for each in theirs.pop("predictions")]
        assert ours == pytest.approx(theirs, abs=1e-4)


def test_it_answers_as_predict_does(serve, mvcn, digit_model, photos):
    client, wanted = serve(digit_model), mvcn("predict", digit_model, *photos, "--json")
    form = [("photos", (each["file"], Path(each["file"]).read_bytes())) for each in wanted]
    (alone,) = client.post("/predict?top_k=1", content=form[0][1][1]).json()
    assert alone["file"] is None and alone["predictions"] == [pytest.approx(wanted[0]["predictions"][0], abs=1e-4)]
    assert_alike(client.post("/predict", files=form).json(), wanted)


def test_the_command_serves_an_onnx_file_without_torch(mvcn, onnx_file, photos):
    without = "import sys; sys.modules.update(torch=None, onnx=None); from mvcn_fast._cli.app import main; main()"
    command = [sys.executable, "-c", without, "serve", onnx_file, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[-1]
            assert address.startswith("http://127.0.0.1:")
            form = {"photo": (str(photos[0]), photos[0].read_bytes())}
            found = httpx.post(f"{address}/predict", files=form, trust_env=False, timeout=60).json()
        finally:
            process.terminate()
    assert_alike(found, mvcn("predict", onnx_file, photos[0], "--json"))


def test_the_command_says_why_this_model_cannot_flag(digit_model, onnx_file, monkeypatch, capsys):
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    for model, cause in {digit_model: "it remembers no photos", onnx_file: "exported without"}.items():
        monkeypatch.setattr(sys, "argv", ["mvcn", "serve", str(model), "--port", "0"])
        with pytest.raises(SystemExit):
            main()
        assert capsys.readouterr().err.count(cause) == 1


def test_bad_requests_are_refused_with_their_cause(serve, digit_model, photos, tmp_path):
    client, good = serve(digit_model), photos[0].read_bytes()
    Image.new("1", (12_000, 11_000)).save(huge := tmp_path / "huge.png")
    for request, status, cause in [
        ({}, 400, "send a photo"),
        ({"content": b"text"}, 400, "not an image"),
        ({"content": huge.read_bytes()}, 400, "megapixels"),
        ({"content": bytes(50_000_001)}, 413, "50 MB"),
        ({"content": iter([bytes(50_000_001)])}, 413, "50 MB"),
        ({"content": iter([])}, 400, "send a photo"),
        ({"files": [("a", ("good.png", good))] * 65}, 400, "64"),
        ({"content": b"text", "headers": {"Content-Type": "multipart/form-data; boundary=x"}}, 400, ""),
        ({"content": good, "params": {"top_k": 0}}, 400, "top_k"),
        ({"content": good, "headers": {"Host": "other.example"}}, 403, "localhost"),
        ({"content": good, "headers": {"Origin": "http://other.example"}}, 403, "other sites"),
    ]:
        response = client.post("/predict", **request)
        assert response.status_code == status and cause in response.json()["error"]
    assert client.post("/predict", content=good).status_code == 200


def test_an_unreadable_photo_of_a_form_gets_its_own_error(serve, digit_model, photos):
    client, good = serve(digit_model), photos[0].read_bytes()
    form = [("a", each) for each in {"cut.png": good[:60], "good.png": good, "empty.png": b""}.items()]
    cut, answered, empty = client.post("/predict", files=form).raise_for_status().json()
    assert cut == {"file": "cut.png", "error": "cannot read cut.png: damaged or truncated"}
    assert empty["file"] == "empty.png" and "not an image" in empty["error"]
    assert [answered] == client.post("/predict", files=form[1:2]).json() and answered["predictions"]


def test_a_form_may_come_in_chunks_and_is_refused_wherever_it_is_cut(serve):
    client, kind = serve(), {"Content-Type": "multipart/form-data; boundary=x"}
    part = b'--x\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n12\r\n'
    form = 2 * part + b"--x--"
    chunked = client.post("/predict", content=(bytes([each]) for each in form), headers=kind)
    assert chunked.request.headers["Transfer-Encoding"] == "chunked" and len(chunked.raise_for_status().json()) == 2
    assert client.post("/predict", content=iter([b"1", b"2"])).json() == [chunked.json()[0] | {"file": None}]
    for end in range(len(part) - 3, len(form)):
        response = client.post("/predict", content=form[:end], headers=kind)
        assert response.status_code == 400 and "cut off" in response.json()["error"]


def test_beyond_loopback_it_needs_a_token(serve, mvcn, digit_model, photos, monkeypatch):
    monkeypatch.delenv("MVCN_TOKEN", raising=False)
    assert "MVCN_TOKEN" in mvcn("serve", digit_model, "--host", "0.0.0.0", fails=True)
    client = serve(digit_model, token="secret", is_loopback=False)
    client.headers["Host"] = "shop.example"
    for token, status in (("wrong", 401), ("secret", 200)):
        headers = {"Authorization": f"Bearer {token}"}
        assert client.post("/predict", content=photos[0].read_bytes(), headers=headers).status_code == status
    assert client.post("/predict").status_code == 401 and client.get("/health").json()["classes"] == 7
    assert client.get("/model").status_code == client.get("/metrics").status_code == 401


def test_the_docs_load_nothing_from_elsewhere(serve):
    client = serve(token="secret")
    links = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert len(links) >= 2 and all(link.startswith("/docs/") and client.get(link).is_success for link in links)
    assert "familiarity" in json.dumps(client.get("/openapi.json").json()["components"])


def test_waiting_photos_share_a_batch_and_a_full_queue_refuses_at_once(serve, held, until, monkeypatch):
    monkeypatch.setattr(places, "QUEUE", 6)
    client, model = serve(), held
    model.go.clear()
    with ThreadPoolExecutor(6) as pool:
        asked = [pool.submit(client.post, "/predict", content=b"1")]
        until(lambda: model.batches)
        asked += [pool.submit(client.post, "/predict", content=each) for each in (b"2", b"3", b"bad", b"4", b"5")]
        until(lambda: len(model.prepared) == 6)
        refused, health = client.post("/predict", content=b"6"), client.get("/health")
        taken = client.figures("mvcn_queue_places")
        model.go.set()
    assert (refused.status_code, refused.headers["Retry-After"], taken) == (503, "1", {(): 6})
    assert (health.status_code, health.json()["status"]) == (503, "busy")
    assert asked.pop(3).result().status_code == 500 and model.batches[1] > 1
    found = [each.result().json()[0]["predictions"][0]["probability"] for each in asked]
    assert found == pytest.approx(1 / (1 + np.exp(-np.arange(1, 6))))
    assert client.post("/predict", content=b"6").status_code == client.get("/health").status_code == 200


def test_a_newly_saved_model_takes_over_and_no_request_is_dropped(serve, digit_model, photos, until, tmp_path, recwarn):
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
