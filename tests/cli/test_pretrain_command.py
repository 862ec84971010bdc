import json
import os
import socket
import subprocess
import sys

import pytest
import safetensors.torch
import torch

pytest.importorskip("fastai")

from mvcn_fast import MVCNError, evaluate, load_classifier
from mvcn_fast._cli.app import app
from tests.fastai_layer.test_pretrain import write_colours

TINY = ["--arch", "resnet12", "--size", "16", "--model-arg", "widths=4,8,8,16", "--batch-size", "8", "--device", "cpu"]
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Nine validation images, which two processes cannot share evenly. One is mislabelled: the score is never 100."""
    root = tmp_path_factory.mktemp("data")
    write_colours(root / "base/train", count=8)
    write_colours(root / "base/valid", count=3)
    (root / "base/valid/red/0.png").rename(root / "base/valid/blue/00.png")
    write_colours(root / "novel", {"white": (200, 200, 200)}, 2)
    return root


def arguments(data, output, *others):
    return ["pretrain", str(data), "-o", str(output), *TINY, *others]


def run(*given):
    app(arguments(*given), standalone_mode=False)


def weights(folder):
    return safetensors.torch.load_file(folder / "model.safetensors")


def test_a_killed_run_resumes_by_the_same_command(data, tmp_path, capsys):
    settings = ["--epochs", "10", "--lr", "0.02", "--json"]
    command = [sys.executable, "-m", "mvcn_fast", *arguments(data, tmp_path / "model", *settings)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=ONE_THREAD) as process:
        reached = any(line.startswith("Epoch 2/") for line in process.stderr)
        process.kill()
    assert reached and not (tmp_path / "model").exists()

    with pytest.raises(MVCNError, match="seed was 0, is 1"):
        run(data, tmp_path / "model", *settings, "--seed", "1")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in the killed process, for the same rounding
    try:
        run(data, tmp_path / "model", *settings)
        printed = capsys.readouterr()
        run(data, tmp_path / "unbroken", *settings)
    finally:
        torch.set_num_threads(threads)
    assert "Resuming after epoch" in printed.err and "Epoch 1/" not in printed.err
    assert [epoch["epoch"] for epoch in json.loads(printed.out)["history"]] == list(range(1, 11))
    torch.testing.assert_close(weights(tmp_path / "model"), weights(tmp_path / "unbroken"), rtol=0, atol=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "unbroken"]


def test_the_output_is_checked_before_training(data, tmp_path, capsys):
    run(data, tmp_path / "model", "--epochs", "1")
    first = weights(tmp_path / "model")
    assert "Saved 3 classes" in capsys.readouterr().out
    for output, others, message in [
        (tmp_path / "model", [], "--overwrite"),
        (data, ["--overwrite"], "is not a model"),
        (tmp_path / "new", ["--model-arg", "widths"], "NAME=VALUE"),
        (tmp_path / "new", ["--model-arg", "widths={4,8,12,16}"], "timm cannot"),
    ]:
        with pytest.raises(MVCNError, match=message):
            run(data, output, *others)
    assert "Epoch" not in capsys.readouterr().err
    run(data, tmp_path / "model", "--epochs", "2", "--overwrite")
    assert not torch.equal(weights(tmp_path / "model")["head.fc.bias"], first["head.fc.bias"])


# Each process stops once after the second epoch, runs the command again, and reports what it saw and ended with.
WORKER = """
import contextlib, os, sys, torch
from mvcn_fast._cli.app import app
from mvcn_fast._fastai.checkpointer import Checkpointer

seen, stops = [], [2]
def after_batch(run):
    if run.epoch in stops:
        raise KeyboardInterrupt(stops.pop())
    if run.training:
        seen.append((run.epoch, len(run.y)))
        torch.save((seen, [p.detach() for p in run.model.parameters()]), f"rank{os.environ['RANK']}.pt")
Checkpointer.after_batch = after_batch
with contextlib.suppress(BaseException):
    app(sys.argv[1:], standalone_mode=False)
app(sys.argv[1:], standalone_mode=False)
"""


def test_two_processes_train_and_resume_one_model(data, tmp_path):
    pytest.importorskip("accelerate")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    group["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    command = [sys.executable, "-c", WORKER, *arguments(data, "model", "--epochs", "6", "--lr", "0.02", "--json")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path}
    processes = [
        subprocess.Popen(command, env={**ONE_THREAD, **group, "RANK": rank, "LOCAL_RANK": rank}, **pipes)
        for rank in "01"
    ]
    try:
        (result, log), (other_result, other_log) = (process.communicate(timeout=300) for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], log + other_log
    assert "Resuming after epoch 2" in log and "Epoch" not in other_log and not other_result

    (seen, first), (other_seen, second) = (torch.load(tmp_path / f"rank{rank}.pt") for rank in "01")
    assert seen == other_seen == [(epoch, 4) for epoch in range(6) for _ in range(3)]  # half of each batch of 8
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    learn = load_classifier(tmp_path / "model", device="cpu")
    torch.testing.assert_close(list(learn.model.parameters()), first, rtol=0, atol=0)
    assert json.loads(result)["accuracy"] == pytest.approx(evaluate(learn, data / "base").base)
