"""A real server on a free port, in this process, with a tiny model that tells colours apart."""

import base64
import io
import json
import os
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import tiny_models
import torch
import torch.nn.functional as F
from colours import photo
from torch import nn

from mvcn_fast import Classifier
from mvcn_fast._backbones.features import stream_plain
from mvcn_fast._recipes.task import Head
from mvcn_fast._storage.opening import open_network
from mvcn_fast._teaching.joining import joined
from mvcn_fast._web.listening import listener
from mvcn_fast._web.page import apart, session
from mvcn_fast._web.page.general_model import needs_one
from mvcn_fast._web.page.server import server_for, starting_server
from mvcn_fast._web.page.source import Source
from mvcn_fast._web.page.starting import Starts
from mvcn_fast._web.page.workspace import Workspace


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")


class Client:
    """Asks as the page does."""

    def __init__(self, port, token):
        self.port, self.token, self.address = port, token, f"http://127.0.0.1:{port}"
        self.credentials = {"Authorization": f"Bearer {token}"}

    @staticmethod
    def png(colour, index=0):
        photo(colour, index).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    def fetch(self, path, body=None, headers=None):
        method = "GET" if body is None else "PUT" if isinstance(body, bytes) else "POST"
        content = json.dumps(body).encode() if method == "POST" else body
        kind = {"Content-Type": "application/json"} if method == "POST" else {}
        request = Request(self.address + path, content, self.credentials | kind | (headers or {}), method=method)
        try:
            with build_opener(ProxyHandler({})).open(request, timeout=120) as response:
                self.headers, answer = response.headers, response.read()
        except HTTPError as error:
            with error:
                text = error.read().decode()
            raise Refused(error.code, json.loads(text)["error"] if text.startswith("{") else text) from None
        return json.loads(answer) if self.headers["Content-Type"] == "application/json" else answer

    def drop(self, role, files, label="", frame=False):
        """`files` are contents by path. Returns the step, and by path why a file was refused."""
        listed = [{"path": path, "size": len(content)} for path, content in files.items()]
        drop, refused = self.fetch("/api/drops", {"role": role, "label": label, "files": listed}), {}
        if wanted := [each for each, place in zip(listed, drop["files"], strict=True) if place["is_wanted"]]:
            for each in wanted:
                each["content"] = base64.b64encode(files[each["path"]]).decode()
            drop = self.fetch("/api/drops", {"role": role, "label": label, "files": listed})
        for (path, content), place in zip(files.items(), drop["files"], strict=True):
            if place["refusal"]:
                refused[path] = place["refusal"]
            for each in [(place["role"], place["label"], path)] * bool(place["role"]) + place["boxes"]:
                query = urlencode(dict(zip(("role", "label", "name"), each, strict=True), frame=frame))
                try:
                    self.fetch(f"/api/drops/{drop['step']}?{query}", content)
                except Refused as error:
                    refused[path] = str(error)
        return drop["step"], refused

    def add(self, role, colour, indices=range(4), label=None, frame=False):
        files = {f"{colour} {index}.png": self.png(colour, index) for index in indices}
        step, refused = self.drop(role, files, colour if label is None else label, frame)
        assert not refused
        return step

    def step(self, action, **fields):
        return self.fetch("/api/steps", {"entries": [{"action": action, **fields}]})["id"]

    def undo(self, step, undone=True):
        self.fetch(f"/api/steps/{step}", {"undone": undone})

    def settled(self):
        for _ in range(6000):
            if not (status := self.fetch("/api/status"))["progress"]:
                return status
            time.sleep(0.02)
        raise TimeoutError(status)

    def view(self, name):
        assert not self.settled()["problem"]
        return self.fetch(f"/api/views/{name}")["view"]

    def overview(self):
        return self.fetch("/api/views/teach")["overview"]

    def photos(self):
        """The names of each class's photos."""
        return {each["name"]: sorted(one["name"] for one in each["photos"]) for each in self.view("teach")["classes"]}

    def answers(self):
        return {each["name"]: (each["label"], each["probability"]) for each in self.view("sort")["photos"]}


@pytest.fixture(scope="session")
def client_class():
    return Client


@pytest.fixture(scope="session")
def refused():
    return lambda message: pytest.raises(Refused, match=message)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The saved folders `base`, which knows blue, green and red, and `second`."""
    root = tmp_path_factory.mktemp("models")
    for seed, name in enumerate(["base", "second"]):
        layers = [nn.Conv2d(3, 64, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 3)]
        # Each feature answers to the colours near one direction.
        directions = F.normalize(torch.randn(64, 3, generator=torch.Generator().manual_seed(seed)))
        layers[0].load_state_dict({"weight": 6 * directions[..., None, None], "bias": -3 * directions.sum(1) - 1})
        hints = {"vocab": tiny_models.OLD, "transform": tiny_models.TO_TENSOR}
        classifier = Classifier.load(nn.Sequential(*layers), **hints)
        means = torch.cat(
            list(stream_plain(classifier.backbones, [photo(colour, 99) for colour in tiny_models.OLD], ""))
        )
        weight = 4 * means / means.square().sum(1, keepdim=True)
        replace(classifier, head=Head(weight, torch.zeros(3))).save(root / name)
    return root


@pytest.fixture
def backbone(models, monkeypatch):
    """The name of a model without classes."""
    network = open_network(models / "base").network[:-1]
    bare = Classifier.load(network, vocab=[], transform=tiny_models.TO_TENSOR)
    real_open, real_network = Source.open, Source.network
    monkeypatch.setattr(Source, "open", lambda self: bare if self.model == "bare" else real_open(self))
    monkeypatch.setattr(
        Source, "network", lambda self, named: joined(bare) if self.model == "bare" else real_network(self, named)
    )
    return "bare"


@pytest.fixture
def jobs_in_threads(monkeypatch):
    """A new process takes seconds to import torch, and sees no patch. The pipe is still the real one."""

    class Process(threading.Thread):
        def __init__(self, target, args):
            super().__init__(target=target, args=(Connection(os.dup(args[0].fileno())), *args[1:]))

        def kill(self):
            pass

    monkeypatch.setattr(apart, "get_context", lambda _: SimpleNamespace(Pipe=Pipe, Process=Process))


@pytest.fixture
def serve(models, tmp_path, monkeypatch):
    """Each call stops the server before it, and starts another on the same workspace.

    No `model` gives the start page. The switch starts off, for speed, unless the test asks for it `as_shipped`.
    """
    monkeypatch.chdir(tmp_path)
    with ExitStack() as running:

        def start(model=models / "base", second=models / "second", port=0, as_shipped=False, **hints):
            running.close()
            listening = running.enter_context(listener(port))
            monkeypatch.setattr(session, "needs_one", needs_one if as_shipped else lambda _: False)
            source = Source(str(model or ""), device="cpu", **hints)
            if model:
                workspace = running.enter_context(closing(Workspace(tmp_path / "work")))
                server = running.enter_context(server_for(workspace, source, str(second)))
            else:
                server = running.enter_context(starting_server(Starts(source, None), str(second), "secret"))
            thread = threading.Thread(target=server.run, args=[[listening]])
            thread.start()
            running.callback(thread.join)
            running.callback(setattr, server, "should_exit", True)
            return Client(listening.getsockname()[1], server.token)

        yield start
