"""fastai's distributed training, for processes that torchrun or accelerate launched. Importing needs accelerate."""

import atexit
from typing import Any, TypeVar

import torch

from mvcn_fast._common.errors import MVCNError

try:
    from accelerate import PartialState
    from accelerate.utils import broadcast_object_list
    from fastai.distributed import DistributedDL, DistributedTrainer, teardown_distrib
except ImportError as error:
    raise MVCNError("training in several processes needs accelerate: `pip install accelerate`") from error

T = TypeVar("T")


def join_processes(device: torch.device) -> torch.device:
    """Meet the other processes, and return this one's own device of that kind."""
    atexit.register(teardown_distrib)
    return PartialState(cpu=device.type == "cpu").device


def from_first_process(value: T) -> T:
    return broadcast_object_list([value])[0]


class Distributed(DistributedTrainer):
    def __init__(self, device: torch.device) -> None:
        # torch's conversion to synchronised BatchNorm would drop the activations that timm keeps in its norm layers.
        super().__init__(sync_bn=False, cpu=device.type == "cpu", mixed_precision="no")

    def _wrap_dl(self, dl: Any) -> DistributedDL:
        return dl if isinstance(dl, DistributedDL) else _AnyDeviceDL(dl, device=dl.device)


class _AnyDeviceDL(DistributedDL):
    """fastai sends the order of the images through CUDA, even where there is none."""

    def _broadcast(self, order: list[int], rank: int) -> list[int]:
        shared = torch.tensor(order, device=self.device)
        torch.distributed.broadcast(shared, rank)
        return shared.tolist()
