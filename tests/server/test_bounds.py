"""No client's large photos, silence or stalled upload takes the server from the others."""

import io
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from PIL import Image

from mvcn_fast._web import connections
from mvcn_fast._web.server import places, uploads

UPLOAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 50000000\r\n\r\n"
# With as few open files as macOS allows by default, and a model that only decodes.
SMALL_SERVER = """
import resource, numpy
from mvcn_fast._cli import app, serve
from mvcn_fast._photos.images import open_image
from mvcn_fast._web import connections

class Model:
    names, gives_familiarity, why_no_familiarity = ["a"], True, None
    prepare = lambda self, photo: numpy.array([open_image(photo, 336).width])
    scores = lambda self, inputs: [(each, 1.0) for each in inputs]

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
connections._HEAD_SECONDS = 600
serve._open = lambda *_: Model()
app.main()
"""


def png(*size):
    Image.new("RGB", size, "red").save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def until_closed(connection):
    received = b""
    with suppress(ConnectionResetError):
        while part := connection.recv(4096):
            received += part
    return received


@pytest.fixture
def process(running, tmp_path):
    """A server of its own, and a client."""
    if sys.platform != "linux":
        pytest.skip("needs Linux's limits and /proc")
    command = [sys.executable, "-c", SMALL_SERVER, "serve", "model", "--port", "0", "--no-access-log"]
    errors = running.enter_context((tmp_path / "errors").open("w"))
    server = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True))
    running.callback(server.kill)
    address = server.stdout.readline().split()[-1]
    return server, running.enter_context(httpx.Client(base_url=address, trust_env=False, timeout=60))


def test_many_large_photos_take_the_memory_of_one(process):
    def peak_after(*photos):
        answers = client.post("/predict", files=[("a", ("a", each)) for each in photos]).json()
        assert "predictions" in answers[0]
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])

    (server, client), large = process, png(4200, 4000)
    start = peak_after(png(8, 8))
    one, ten = peak_after(large) - start, peak_after(*[large, large[:-5000]] * 5) - start
    assert ten < 1.5 * one


@pytest.mark.parametrize("sent", [b"", UPLOAD + b"1"], ids=["silent", "stalled"])
def test_more_connections_than_open_files_lock_nobody_out(process, connect, tmp_path, sent):
    server, client = process
    assert client.get("/health", headers={"Connection": "close"}).is_success
    server.send_signal(signal.SIGSTOP)  # so that it finds them all at once
    for _ in range(300):
        connect(client, sent)
    server.send_signal(signal.SIGCONT)
    assert client.post("/predict", content=png(8, 8)).is_success and client.get("/health").is_success
    assert not (tmp_path / "errors").read_text()  # where asyncio would say that it ran out of files


def test_the_quietest_connection_gives_way_and_never_one_that_waits_for_the_model(
    serve, held, connect, until, monkeypatch
):
    monkeypatch.setattr(connections, "most_connections", lambda: 3)
    monkeypatch.setattr(connections, "_HEAD_SECONDS", 600)
    client = serve()
    held.go.clear()
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(client.post, "/predict", content=b"1")
        until(lambda: held.batches)
        first, second = connect(client), connect(client)
        assert client.get("/health").is_success and until_closed(first) == b""
        held.go.set()
    second.sendall(b"GET /health HTTP/1.0\r\nHost: localhost\r\n\r\n")
    assert asked.result().is_success and b"200 OK" in until_closed(second)


def test_a_connection_closes_unless_a_whole_head_comes(serve, held, connect, until, monkeypatch):
    monkeypatch.setattr(connections, "_HEAD_SECONDS", 0.5)
    client = serve()
    held.go.clear()
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(client.post, "/predict", content=b"1")
        until(lambda: held.batches)
        used = connect(client, b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert used.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"
        assert client.get("/health").is_success  # by which the first answer is complete
        used.sendall(b"GET /hea")
        for each in (connect(client), connect(client, b"GET /hea"), used):
            assert b"HTTP/1.1" not in until_closed(each)
        held.go.set()
    assert asked.result().is_success  # though it took longer


def test_an_upload_holds_places_only_for_what_it_has_sent(serve, connect, until, monkeypatch):
    monkeypatch.setattr(places, "_STALL_SECONDS", 600)
    client = serve()
    for _ in range(16):
        connect(client, UPLOAD + bytes(125_000))
    until(lambda: client.figures("mvcn_queue_places")[()] == 1)
    assert client.post("/predict", content=b"1").is_success and client.get("/health").is_success


def test_a_stalled_upload_gives_way_and_a_moving_one_does_not(serve, connect, until, monkeypatch):
    monkeypatch.setattr(places, "QUEUE", 2)
    monkeypatch.setattr(places, "_STALL_SECONDS", 600)
    client = serve()
    small, large = connect(client, UPLOAD + bytes(500_000)), connect(client, UPLOAD + bytes(3_000_000))
    until(lambda: client.figures("mvcn_queue_places")[()] == 1.75)
    assert client.post("/predict", content=b"1").status_code == client.get("/health").status_code == 503
    monkeypatch.setattr(places, "_STALL_SECONDS", 0)
    assert client.get("/health").is_success and client.post("/predict", content=b"1").is_success
    assert large.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 408"
    assert client.figures("mvcn_queue_places")[()] == 0.25
    small.close()
    until(lambda: client.figures("mvcn_queue_places")[()] == 0)


def test_an_upload_that_outgrows_the_queue_or_its_time_is_refused(serve, connect, monkeypatch):
    monkeypatch.setattr(places, "QUEUE", 1)
    client = serve()
    assert client.post("/predict", content=iter([bytes(2_000_001)])).status_code == 503
    monkeypatch.setattr(uploads, "_UPLOAD_SECONDS", 0.05)
    assert connect(client, UPLOAD + b"1").recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 408"
    assert client.figures("mvcn_queue_places")[()] == 0
