"""`mvcn serve`, on a free port of this computer."""

import socket
import threading
import time
from contextlib import ExitStack, closing

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from mvcn_fast import export_onnx, load_classifier
from mvcn_fast._cli.serve import _open
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.model_options import ModelOptions
from mvcn_fast._web.listening import address_of, listener
from mvcn_fast._web.server import app, watching


class Client(httpx.Client):
    def figures(self, name):
        """A metric's values, by those of its labels."""
        families = text_string_to_metric_families(self.get("/metrics").raise_for_status().text)
        return {tuple(each.labels.values()): each.value for f in families for each in f.samples if each.name == name}


class Held:
    """A model that answers while `go` is set. A photo is a number: its second logit, and its familiarity in percent."""

    names, gives_familiarity, why_no_familiarity = ("a", "b"), False, "It cannot tell."

    def __init__(self):
        self.go, self.prepared, self.batches = threading.Event(), [], []
        self.go.set()

    def prepare(self, photo):
        self.prepared.append(photo)
        if photo == b"unreadable":
            raise MVCNError("not an image")
        return np.array([0.0, np.nan if photo == b"bad" else int(photo)])

    def scores(self, inputs):
        self.batches.append(len(inputs))
        assert self.go.wait(60)
        if np.isnan(inputs).any():
            raise MVCNError("not a number")
        return [(each, abs(float(each[1])) / 100 if self.gives_familiarity else None) for each in inputs]


@pytest.fixture
def held():
    return Held()


@pytest.fixture
def running():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(running, held, monkeypatch, tmp_path):
    """Starts a server for the model at a path, or else for `held`, and returns a client."""
    monkeypatch.setattr(watching, "_WATCH_SECONDS", 0.02)

    def start(path=None, open_model=None, **settings):
        def usual():
            return _open(str(path), "cpu", ModelOptions()) if path else held

        listening = running.enter_context(listener(0))
        watched = running.enter_context(closing(watching.Watched(path or tmp_path / "held", open_model or usual)))
        server = running.enter_context(app.server_for(watched, app.Settings(**settings)))
        (thread := threading.Thread(target=server.run, args=[[listening]])).start()
        running.callback(thread.join)
        running.callback(setattr, server, "should_exit", True)
        running.callback(held.go.set)
        return running.enter_context(Client(base_url=address_of(listening), trust_env=False, timeout=60))

    return start


@pytest.fixture
def connect(running):
    """Opens a bare connection to a client's server, and sends these bytes."""

    def opened(client, content=b""):
        connection = running.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port), 60))
        connection.sendall(content)
        return connection

    return opened


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait


@pytest.fixture(scope="session")
def onnx_file(digit_model, tmp_path_factory):
    export_onnx(load_classifier(digit_model), file := tmp_path_factory.mktemp("onnx") / "model.onnx")
    return file


@pytest.fixture(scope="session")
def photos(digit_folders):
    return sorted(digit_folders.glob("base/valid/*/0.png")) + sorted(digit_folders.glob("base/valid/3/*"))[:3]
