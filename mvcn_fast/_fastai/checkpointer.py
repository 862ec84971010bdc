"""The state of a training run after an epoch, as one safetensors file. Nothing here unpickles."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from fastai.callback.core import Callback
from fastai.learner import Learner, Recorder
from fastai.torch_core import get_model, num_distrib, rank_distrib
from torch import Tensor

from mvcn_fast._backbones.files import plain_tensors
from mvcn_fast._common.atomic import replacing_file
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.samples import Split

_FORMAT = "mvcn_fast checkpoint 1"


class Checkpointer(Callback):
    """Records each epoch, and replaces `file` with the weights and the state of any optimiser.

    An existing `file` is read at once, and refused if its `settings` differ. `remedy` is the advice on divergence.
    """

    order = Recorder.order + 1

    def __init__(self, file: Path | None, settings: Mapping[str, Any], remedy: str) -> None:
        self.file, self.settings, self.remedy = None if rank_distrib() else file, settings, remedy
        found = _read(self.file, settings) if self.file else None
        if num_distrib() > 1:  # the machines need not share a disk
            from mvcn_fast._fastai.distributed import from_first_process

            found = from_first_process(found)
        self.saved, self.history = found or ({}, [])
        self.extras: dict[str, Tensor] = {}
        """Tensors that were costly to make. They are written before the first epoch too, and come back in `saved`."""

    def restore(self, learn: Learner) -> int:
        """Load any saved state into the model and its optimiser, and return the `start_epoch` of the fit."""
        if not self.saved:
            return 0
        if learn.opt is None:
            learn.create_opt()
        learn.model.load_state_dict({name: self.saved[f"model/{name}"] for name in learn.model.state_dict()})
        parameters, optimizer = dict(learn.model.named_parameters()), _unwrapped(learn.opt)
        for entry, value in self.saved.items():
            key, _, name = entry.partition("/")
            if key == "momentum" and isinstance(optimizer, torch.optim.SGD):  # its name in earlier files
                key = "momentum_buffer"
            if key != "model" and name:
                optimizer.state[parameters[name]][key] = _as_state(value, parameters[name])
        return len(self.history)

    def before_fit(self) -> None:
        if self.extras and not self.saved:
            self._write()

    def after_epoch(self) -> None:
        if self.epoch < len(self.history):  # skipped on the way to the checkpoint
            return
        values = zip(self.recorder.metric_names[1:], self.final_record, strict=False)
        record = {name: value for name, value in values if value is not None}
        if not math.isfinite(record.get("valid_loss", record.get("train_loss", 0))):
            raise MVCNError(f"training diverged in epoch {self.epoch + 1}: {self.remedy}")
        self.history.append({"epoch": self.epoch + 1, "lr": float(self.opt.hypers[-1]["lr"]), **record})
        self._write()

    def _write(self) -> None:
        if self.file is None:
            return
        model, state = get_model(self.model), _unwrapped(self.opt).state
        tensors = self.extras | {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
        for name, parameter in model.named_parameters():
            own = state.get(parameter, {})
            tensors |= {f"{key}/{name}": torch.as_tensor(value) for key, value in own.items() if value is not None}
        notes = {_FORMAT: json.dumps({"settings": self.settings, "history": self.history}, default=str)}
        with replacing_file(self.file) as draft:
            draft.write_bytes(safetensors.torch.save(plain_tensors(tensors), notes))


def _unwrapped(optimizer: Any) -> Any:
    """fastai's wrapper of a torch optimiser has a `state` of its own, which stays empty."""
    return getattr(optimizer, "opt", optimizer)


def _as_state(value: Tensor, parameter: Tensor) -> Any:
    if not value.is_floating_point() and not value.ndim:  # fastai's counts and flags are plain numbers
        return value.item()
    if value.shape == parameter.shape:  # in the parameter's memory layout, as in an unbroken run
        return torch.empty_like(parameter).copy_(value)
    return value.to(parameter.device) if value.ndim else value  # torch counts steps on the CPU


def _read(path: Path, settings: Mapping[str, Any]) -> tuple[dict[str, Tensor], list[dict[str, float]]] | None:
    """The tensors and the finished epochs of a run with the same `settings`, or None where there is no file."""
    if not path.exists():
        return None
    try:
        with safetensors.safe_open(path, "pt") as file:
            notes = json.loads(file.metadata()[_FORMAT])
            checkpoint = {name: file.get_tensor(name).clone() for name in file.keys()}, notes["history"]  # noqa: SIM118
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
