"""The files of a model's folder. Nothing here unpickles."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from mvcn_fast._common.errors import MVCNError

CONFIG, WEIGHTS = "config.json", "model.safetensors"
WEIGHT_SUFFIXES = (".pth", ".pt", ".safetensors", ".bin", ".ckpt", ".pth.tar", ".pt.tar", ".torchscript")
_WEIGHT_FILE = re.compile(r"(pytorch_|adapter_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?")


def weight_files(folder: Path) -> list[Path]:
    """The files in which timm, transformers and peft keep a folder's weights, whole or in shards."""
    return sorted(file for file in folder.iterdir() if _WEIGHT_FILE.fullmatch(file.name) and file.name != "model.bin")


def is_export(path: object) -> bool:
    """Whether `path` names a file of `learn.export`."""
    return isinstance(path, str | Path) and as_path(path).suffix.lower() == ".pkl" and not as_path(path).is_dir()


def as_path(name: str | Path) -> Path:
    """Where the model would be, if `name` means a saved one."""
    return Path(str(name).removeprefix("local-dir:")).expanduser()


def check_downloaded(path: Path) -> None:
    """Raise where a clone or a download left something else in the file's place."""
    with path.open("rb") as file:
        start = file.read(64).lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        raise MVCNError(f"{path} is only a Git LFS pointer to the real file: fetch that with `git lfs pull`")
    if start.startswith((b"<!doctype html", b"<html")):
        raise MVCNError(f"{path} is a web page, not a model: download the file that the page offers")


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
