"""The model's version, the metrics, the log, and the cap on threads."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from math import isnan

import onnxruntime
import pytest
import torch
import uvicorn

from mvcn_fast._web.server import app

VERSION = "X-Model-Version"


@pytest.fixture
def saved(held, tmp_path):
    """A file that holds the class names, and a function that opens it."""
    (file := tmp_path / "names").write_text("ab")
    earlier = [held]

    def opened():
        model = earlier.pop() if earlier else type(held)()
        model.names = tuple(file.read_text())
        return model

    return file, opened


def test_every_answer_names_the_version(serve):
    client = serve()
    model = client.get("/model").json()
    assert model["classes"] == ["a", "b"] and model["gives_familiarity"] is False
    responses = [client.post("/predict", content=each) for each in (b"1", b"unreadable", b"bad")]
    responses += [client.get("/health"), client.get("/none"), client.get("/model", headers={"Host": "other.example"})]
    assert [each.status_code for each in responses] == [200, 400, 500, 200, 404, 403]
    assert {each.headers[VERSION] for each in responses} == {model["version"]}


def test_an_answer_names_the_model_that_gave_it_though_another_has_taken_over(serve, held, saved, until):
    client = serve(*saved)
    before = client.get("/model").json()["version"]
    held.go.clear()
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(client.post, "/predict", content=b"1")
        until(lambda: held.batches)
        saved[0].write_text("ac")
        until(lambda: client.get("/model").json()["classes"] == ["a", "c"])
        held.go.set()
    after = client.get("/model").json()["version"]
    responses = asked.result(), client.post("/predict", content=b"1")
    found = [(each.json()[0]["predictions"][0]["label"], each.headers[VERSION]) for each in responses]
    assert found == [("b", before), ("c", after)] and before != after
    assert client.figures("mvcn_model_info") == {(after,): 1}
    assert client.figures("mvcn_answers_total") == {("c",): 1}  # a class that is gone leaves no series


def test_the_version_depends_on_the_models_files_alone(serve, held, digit_model, tmp_path):
    def version(folder):
        return serve(folder, lambda: held).get("/model").json()["version"]

    (copy := shutil.copytree(digit_model, tmp_path / "copy")).joinpath("serve.log").write_text("a line")
    assert version(copy) == (first := version(digit_model))
    with (copy / "model.safetensors").open("ab") as weights:
        weights.write(b"other")
    assert version(copy) != first


def test_a_model_that_is_saved_while_it_opens_is_opened_again(serve, saved):
    file, opened = saved

    def overtaken():
        if (model := opened()).names == ("a", "b"):
            file.write_text("abc")
        return model

    client = serve(file, overtaken)
    assert client.get("/health").json() == {"status": "ok", "classes": 3, "loads": 1}


def test_the_metrics_count_requests_classes_and_unknown_photos(serve, held):
    held.gives_familiarity = True
    client = serve()
    assert isnan(client.figures("mvcn_unknown_share")[()])
    client.post("/predict", files=[("a", ("a", each)) for each in (b"1", b"50", b"-50", b"unreadable")])
    assert client.post("/predict?unknown_rate=0.9", content=b"50").json()[0]["unknown"]  # for this client alone
    client.post("/predict")
    for number in range(3):
        client.get(f"/page{number}")
    requests = {("/predict", "200"): 2, ("/predict", "400"): 1, ("other", "404"): 3, ("/metrics", "200"): 1}
    assert client.figures("mvcn_requests_total") == requests
    assert client.figures("mvcn_request_seconds_count")["/predict",] == 3
    assert client.figures("mvcn_answers_total") == {("a",): 1, ("b",): 3}
    alone = {"unknown_photos_total": 1, "unknown_share": 0.25, "unreadable_photos_total": 1, "queue_places": 0}
    assert {name: client.figures(f"mvcn_{name}")[()] for name in alone} == alone


def test_the_log_has_one_line_a_request_whatever_the_client_writes(serve, capsys):
    client = serve(token="secret")
    client.get('/a%0A{"status":200}%0D%1B%E2%80%A8?token=secret', headers={"X-Forwarded-For": b'"\x85' * 500})
    answer = client.post("/predict", content=b"1", headers={"Authorization": "Bearer secret"})
    serve(access_log=False).get("/health")
    lines = capsys.readouterr().err.splitlines()
    assert all(line.isascii() and line.isprintable() and "secret" not in line for line in lines)
    refused, answered = map(json.loads, lines)
    assert (refused["path"], refused["status"]) == ('/a\n{"status":200}\r\x1b\u2028', 401)
    assert len(refused["forwarded_for"]) == 200
    wanted = {"client": "127.0.0.1", "method": "POST", "status": 200, "version": answer.headers[VERSION]}
    assert wanted.items() <= answered.items()


def test_threads_caps_torch_onnxruntime_and_the_decoders(mvcn, digit_model, onnx_file, running, monkeypatch):
    started, real = [], app._application
    monkeypatch.setattr(app, "_application", lambda *given: started.append(given) or real(*given))
    monkeypatch.setattr(uvicorn.Server, "run", lambda *_: None)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    running.callback(torch.set_num_threads, torch.get_num_threads())
    mvcn("serve", digit_model, "--port", 0, "--threads", 3)
    assert torch.get_num_threads() == 3
    mvcn("serve", onnx_file, "--port", 0, "--threads", 3)
    watched, _, decoders, *_ = started[-1]
    assert watched.current.model._session.get_session_options().intra_op_num_threads == decoders._max_workers == 3


@pytest.mark.parametrize("device", [[], ["--device", "cuda"]])
def test_a_cuda_provider_that_does_not_load_is_an_error(mvcn, onnx_file, photos, monkeypatch, device):
    real = onnxruntime.InferenceSession  # which goes on with the CPU, as it does without cuDNN
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda model, options, given: real(model, options, given[-1:]))
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(uvicorn.Server, "run", lambda *_: None)
    for command in (["serve", onnx_file, "--port", 0], ["predict", onnx_file, photos[0]]):
        assert "could not load its CUDA provider" in mvcn(*command, *device, fails=True)
        mvcn(*command, "--device", "cpu")
