"""What a file from `torch.save`, `torch.jit.save` or safetensors holds, whichever trainer wrote it."""

import pickle
import re
import zipfile
from argparse import Namespace
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mvcn_fast._backbones.files import check_downloaded, read_tensors
from mvcn_fast._backbones.unpickling import TRUST, unpickled
from mvcn_fast._common.errors import MVCNError, briefly

# Averaged weights come first, as in timm's own loader.
_WEIGHT_KEYS = ("state_dict_ema", "model_ema", "ema", "state_dict", "model_state_dict", "model")
_SETTING_KEYS = ("args", "hyper_parameters", "config")


class Checkpoint(NamedTuple):
    content: nn.Module | dict[str, Tensor]
    """A whole model, or a state dict."""
    settings: dict[str, Any]
    """What the trainer noted beside it."""


def read_checkpoint(path: Path, trust_pickle: bool) -> Checkpoint:
    check_downloaded(path)
    content = _load(path, trust_pickle)
    settings: dict[str, Any] = {}
    if isinstance(content, Mapping) and not _is_model(content):
        for part in (content, *map(content.get, _SETTING_KEYS)):
            settings |= vars(part) if isinstance(part, Namespace) else dict(part) if isinstance(part, Mapping) else {}
        found = [key for key in content if _is_model(content[key])]
        chosen = [key for key in _WEIGHT_KEYS if key in found][:1] or found
        if len(chosen) > 1:
            raise MVCNError(f"{path} holds several models ({', '.join(map(str, chosen))}): save one by itself")
        content = content[chosen[0]] if chosen else None
    if not _is_model(content):
        raise MVCNError(f"{path} holds neither a state dict nor a model")
    if isinstance(content, Mapping):
        content = {re.sub(r"(?<![^.])_orig_mod\.", "", key): tensor for key, tensor in content.items()}
    return Checkpoint(content, settings)


def _load(path: Path, trust_pickle: bool) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return read_tensors(path)
        if _is_torchscript(path):
            if not trust_pickle:
                raise MVCNError(f"{path} is a TorchScript program, and loading one can run any code: {TRUST}")
            return torch.jit.load(path, "cpu")
        if trust_pickle:
            return unpickled(path, partial(torch.load, map_location="cpu", weights_only=False))
        with torch.serialization.safe_globals([Namespace]):  # the arguments of timm's and torchvision's trainers
            return torch.load(path, "cpu", weights_only=True)
    except (MVCNError, MemoryError, PermissionError):
        raise
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        cause = f"holds more than tensors ({named[1]})" if named else "is damaged, or holds more than tensors"
        raise MVCNError(f"{path} {cause}, and loading that can run any code: {TRUST}") from error
    except Exception as error:  # each reader fails in ways of its own
        raise MVCNError(f"{path} is damaged, or is not a file of PyTorch's ({briefly(error)})") from error


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _is_model(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(torch.is_tensor, value.values())) and any(tensor.ndim > 1 for tensor in value.values())
    return isinstance(value, nn.Module)
