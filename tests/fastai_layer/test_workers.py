"""Loader workers where they are spawned, as on macOS and Windows."""

import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

pytest.importorskip("fastai")

from mvcn_fast import pretrain_learner
from mvcn_fast._common.devices import default_workers
from mvcn_fast._photos.samples import Sample, Split

TINY = {"arch": "resnet12", "size": 16, "model_args": {"widths": (4, 4, 4, 4)}, "device": "cpu"}

UNGUARDED = """
import multiprocessing, sys
multiprocessing.set_start_method("spawn", force=True)
import torch
from mvcn_fast._common import devices

# As if there were a GPU and many photos, for which forked workers would start.
usual = devices.default_workers
devices.default_workers = lambda device, photos: usual(torch.device("cuda"), 10_000)
from mvcn_fast import add_classes, classify, pretrain_learner

print("started")
base = pretrain_learner(sys.argv[1] + "/old", **{tiny})
with base.no_bar(), base.no_logging():
    base.fit_sgd(1)
print(len(classify(add_classes(base, sys.argv[1] + "/new", bs=4, device="cpu"), sys.argv[1] + "/new")))
"""


@pytest.fixture
def start_method():
    usual = multiprocessing.get_start_method(allow_none=True)
    yield lambda method: multiprocessing.set_start_method(method, force=True)
    multiprocessing.set_start_method(usual, force=True)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_only_forked_workers_start_unasked(start_method, method):
    start_method(method)
    assert (default_workers(torch.device("cuda"), 10_000) > 0) == (method == "fork")


def test_choosing_workers_leaves_the_start_method_open(start_method):
    start_method(None)
    default_workers(torch.device("cuda"), 10_000)
    multiprocessing.set_start_method("spawn")  # raises where one is settled


def test_a_script_needs_no_main_guard(colours, tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED.format(tiny=TINY))
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, script, colours], cwd=tmp_path, env=env, text=True)
    assert printed.split() == ["started", "8"]


def test_images_in_memory_are_not_copied_to_workers(start_method):
    start_method("spawn")
    arrays = Split([Sample(np.full((16, 16, 3), 9 * index, np.uint8), "ab"[index % 2]) for index in range(8)], [])
    with pytest.warns(UserWarning, match="each would need a copy"):
        learn = pretrain_learner(arrays, num_workers=2, **TINY)
    assert [loader.fake_l.num_workers for loader in learn.dls.loaders] == [0, 0]


@pytest.mark.skipif(sys.platform == "darwin", reason="fastai starts no workers there")
def test_spawned_workers_read_files_when_asked(start_method, colours):
    start_method("spawn")
    alone, helped = (pretrain_learner(colours / "old", num_workers=count, **TINY).dls.valid for count in (0, 1))
    assert helped.fake_l.num_workers == 1
    for found, expected in zip(helped, alone, strict=True):
        assert all(map(torch.equal, found, expected))
