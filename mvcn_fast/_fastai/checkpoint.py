"""The state of a pretraining run after an epoch, as one safetensors file. Nothing here unpickles."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from mvcn_fast._data.atomic import replacing_file
from mvcn_fast._data.samples import Split
from mvcn_fast._errors import MVCNError
from mvcn_fast._model.files import plain_tensors

_FORMAT = "mvcn_fast checkpoint 1"


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    history: list[dict[str, float]]
    """One entry for each finished epoch."""

    @classmethod
    def of(cls, model: nn.Module, optimizer: torch.optim.SGD, history: list[dict[str, float]]) -> "Checkpoint":
        tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
        for name, parameter in model.named_parameters():
            if (momentum := optimizer.state.get(parameter, {}).get("momentum_buffer")) is not None:
                tensors[f"momentum/{name}"] = momentum
        return cls(plain_tensors(tensors), history)

    def restore(self, model: nn.Module, optimizer: torch.optim.SGD) -> None:
        model.load_state_dict({name: self.tensors[f"model/{name}"] for name in model.state_dict()})
        for name, parameter in model.named_parameters():
            if (momentum := self.tensors.get(f"momentum/{name}")) is not None:
                optimizer.state[parameter]["momentum_buffer"] = torch.empty_like(parameter).copy_(momentum)


def write_checkpoint(path: Path, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> None:
    notes = {_FORMAT: json.dumps({"settings": settings, "history": checkpoint.history}, default=str)}
    with replacing_file(path) as draft:
        draft.write_bytes(safetensors.torch.save(checkpoint.tensors, notes))


def read_checkpoint(path: Path, settings: Mapping[str, Any]) -> Checkpoint | None:
    """The checkpoint of a run with the same `settings`, or None where there is no file."""
    if not path.exists():
        return None
    try:
        with safetensors.safe_open(path, "pt") as file:
            notes = json.loads(file.metadata()[_FORMAT])
            checkpoint = Checkpoint({name: file.get_tensor(name).clone() for name in file.keys()}, notes["history"])  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise MVCNError(f"{path} is damaged, or is not a checkpoint: move it away to start afresh") from error
    then, now = notes["settings"], json.loads(json.dumps(settings, default=str))
    if changes := [f"{key} was {then.get(key)}, is {value}" for key, value in now.items() if then.get(key) != value]:
        raise MVCNError(
            f"{path} is from a run with other settings ({'; '.join(changes)}): "
            "repeat that run's settings to resume it, or delete the file to start afresh"
        )
    return checkpoint


def describe_data(split: Split) -> str:
    """Tells one set of images from another, wherever it is stored and without reading it all."""
    digest = hashlib.sha256()
    for sample in split.train + split.valid:
        digest.update(sample.label.encode())
        if isinstance(sample.image, Path):
            digest.update(ascii((sample.image.name, sample.image.stat().st_size)).encode())
        elif isinstance(sample.image, np.ndarray):
            digest.update(sample.image[len(sample.image) // 2].tobytes())
    return f"{len(split.train)} + {len(split.valid)} images #{digest.hexdigest()[:12]}"
