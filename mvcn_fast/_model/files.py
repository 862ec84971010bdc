"""The files of a model's folder. Nothing here unpickles."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

CONFIG, WEIGHTS = "config.json", "model.safetensors"


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def config_of(source: object) -> dict[str, Any]:
    """The configuration of a model's folder, and an empty one for anything else."""
    return read_json(source / CONFIG) if isinstance(source, Path) and (source / CONFIG).is_file() else {}


def read_tensors(path: Path) -> dict[str, Tensor]:
    return safetensors.torch.load(path.read_bytes())  # not mapped, as a save may replace the file


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    path.write_bytes(safetensors.torch.save(plain_tensors(tensors)))


def plain_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies, since safetensors refuses tensors that are strided or that share memory."""
    return {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
