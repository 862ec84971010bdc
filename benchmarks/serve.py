"""`mvcn serve` under 16 clients on loopback: its throughput against `mvcn predict`, and its memory.

    MVCN_DATA=... python benchmarks/serve.py [throughput] [memory] [large]

Throughput is of `resnet18` on 560 small photos, as the median of three turns. The start of `mvcn predict` is taken off
its time, since the server has started already. Memory is of a tiny model over 10,000 requests, and then its peak
for one and for ten PNGs of 48 megapixels in a request. It needs Linux.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
from PIL import Image
from recorded import check, finish

IMAGES = Path(os.environ["MVCN_DATA"], "images")
PHOTOS = sorted((IMAGES / "flowers").glob("*/*"))
MVCN = [sys.executable, "-m", "mvcn_fast"]
CLIENTS, TURNS, REQUESTS, TINY = 16, 3, 10_000, "test_resnet"
RECORDED = {"folder": (0.96, 0.97), "ONNX": (0.96, 0.99)}


def mvcn(*arguments):
    subprocess.run([*MVCN, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


@contextmanager
def serving(model):
    """Yields the server's process id and its port. The access log is written, as by default, and then discarded."""
    command = [*MVCN, "serve", model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield server.pid, int(server.stdout.readline().rpartition(":")[2])
        finally:
            server.terminate()


def ask(port, count):
    """Send `count` requests. Any refusal ends the run."""
    contents = [photo.read_bytes() for photo in PHOTOS]

    def client(first):
        with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            for number in range(first, count, CLIENTS):
                connection.request("POST", "/predict", contents[number % len(contents)])
                answer = json.load(response := connection.getresponse())
                assert response.status == 200 and answer[0]["predictions"], answer

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, range(CLIENTS)))


def clocks(pid):
    """Seconds on the wall, and of the process's CPU time."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return np.array([time.perf_counter(), sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")])


def served(pid, port):
    """Photos a second, by both clocks."""
    start = clocks(pid)
    ask(port, len(PHOTOS))
    return len(PHOTOS) / (clocks(pid) - start)


def predicted(model):
    """Photos a second by both clocks, from the end of one batch to that of a late one."""
    first, last = 24, 552  # whole numbers of either kind's batches
    with subprocess.Popen([*MVCN, "predict", model, IMAGES / "flowers"], stdout=subprocess.PIPE) as process:
        start, end = (clocks(process.pid) for count, _ in enumerate(process.stdout, 1) if count in (first, last))
    return (last - first) / (end - start)


def both_kinds(folder):
    mvcn("export", folder, "-o", file := folder.with_suffix(".onnx"))
    return {"folder": folder, "ONNX": file}.items()


def throughput(scratch):
    mvcn("add", "resnet18", IMAGES / "five_flowers/train", "-o", folder := scratch / "model")
    for kind, model in both_kinds(folder):
        with serving(model) as (pid, port):
            ask(port, 2 * CLIENTS)
            turns = np.array([(served(pid, port), predicted(model)) for _ in range(TURNS)])
        print(f"{kind}, photos a second served and predicted:", *(f"{a:.0f} and {b:.0f};" for a, b in turns[..., 0]))
        shares = np.median(turns[:, 0] / turns[:, 1], 0)
        for clock, share, recorded in zip(("wall", "CPU"), shares, RECORDED[kind], strict=True):
            check(f"{kind}, share of predict's throughput by {clock} time", share, recorded, 0.8, 0.15)


def megabytes(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1e3


def memory(scratch):
    training = ["--arch", TINY, "--size", 32, "--epochs", 1]
    mvcn("pretrain", IMAGES / "five_flowers", *training, "-o", folder := scratch / "tiny")
    for kind, model in both_kinds(folder):
        with serving(model) as (pid, port):
            sizes = [(ask(port, REQUESTS // 10), megabytes(pid))[1] for _ in range(10)]
        print(f"{kind}, MB after each thousand requests:", *(f"{size:.0f}" for size in sizes))
        check(
            f"{kind}, last over first",
            sizes[-1] / sizes[0],
            {"folder": 1.0, "ONNX": 1.02}[kind],
            1.1,
            0.05,
            higher_is_better=False,
        )


def large(scratch):
    def peak_after(*photos):
        form = [("photos", (photo.name, photo.read_bytes())) for photo in photos]
        answers = httpx.post(f"http://127.0.0.1:{port}/predict", files=form, trust_env=False, timeout=300).json()
        assert all(each["predictions"] for each in answers)
        return megabytes(pid, "VmHWM")

    Image.new("RGB", (8000, 6000), "red").save(png := scratch / "large.png")
    with serving("resnet18") as (pid, port):
        peak_after(*PHOTOS[:10])
        start = megabytes(pid)
        one, ten = (peak_after(*[png] * count) - start for count in (1, 10))
    print(f"MB at the peak: one large PNG {one:.0f}, and ten {ten:.0f}")
    check("ten large PNGs over one", ten / one, 1.0, 3, 0.3, higher_is_better=False)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (throughput, memory, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    with TemporaryDirectory() as temporary:
        for name in parser.parse_args().parts:
            parts[name](Path(temporary))
    finish()
