import os

import pytest
import torch

from mvcn_fast import ops
from mvcn_fast._ops import fallback, native


def require_compiled(device):
    """Where the build had to succeed, a missing library fails the test instead of skipping it."""
    status = native.STATUS[device]
    if not status.compiled:
        stop = pytest.fail if os.environ.get("MVCN_REQUIRE_CUDA") == "1" else pytest.skip
        stop(f"the {device} op is {status.reason}")


@pytest.fixture
def compiled_cpu():
    require_compiled("cpu")


@pytest.fixture
def compiled_cuda():
    require_compiled("cuda")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def compiled_device(request):
    """Each device with a compiled kernel."""
    require_compiled(request.param)
    return request.param


@pytest.fixture(params=["cpu", "torch", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    """The device for each backend in turn; for "torch", the CPU with its compiled kernel out of the way."""
    if request.param != "torch":
        require_compiled(request.param)
        assert ops.backend(torch.empty(0, device=request.param)) == request.param
        return request.param
    for name in ("center_novel", "balance", "normalize"):
        monkeypatch.setattr(ops, f"_{name}", getattr(fallback, f"{name}_"))
    return "cpu"
