"""What the work runs on: a device, and the processes that feed it."""

import math
import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from mvcn_fast._common.errors import MVCNError

Device = str | torch.device | None


def usable_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise MVCNError(f"the device {str(device)!r} is unknown or not available here: try 'cpu'") from error


def best_device() -> torch.device:
    return usable_device(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def choose_device(device: Device) -> torch.device:
    """By default a GPU if there is one, unless fastai's `default_device(False)` has asked for the CPU."""
    if device is not None:
        return usable_device(device)
    fastai = sys.modules.get("fastai.torch_core")
    return torch.device("cpu") if fastai and fastai.defaults.use_cuda is False else best_device()


def gpu_names() -> list[str]:
    nvidia = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return nvidia + ["Apple GPU (mps)"] * torch.backends.mps.is_available()


def memory_limit() -> float:
    """Return the bytes of main memory, or a container's share of them. Windows does not tell."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    share = file.read_text().strip() if (file := Path("/sys/fs/cgroup/memory.max")).is_file() else ""
    return min(physical, int(share)) if share.isdecimal() else physical


def workers_fork() -> bool:
    """Any other worker runs the user's script again as it starts, and is sent a copy of its data set."""
    chosen = multiprocessing.get_start_method(allow_none=True)  # without settling it for the user
    return (chosen or multiprocessing.get_all_start_methods()[0]) == "fork"


def default_workers(device: torch.device, photos: int) -> int:
    """On a CPU the cores are the network's. Few photos take less time than starting workers does."""
    return min(8, os.cpu_count() or 1) if device.type != "cpu" and photos > 256 and workers_fork() else 0


@contextmanager
def without_tf32() -> Iterator[None]:
    """A GPU's convolutions keep all of float32's digits. `cudnn.flags` would set the legacy `allow_tf32` too."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    usual, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = usual
