"""A file of weights alone, with `arch` to say what they are the weights of."""

import pickle
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torchvision import models

from mvcn_fast._errors import MVCNError, briefly
from mvcn_fast._model.adapters import Adapter, Hints, Opened, timm_models, torchvision_models
from mvcn_fast._model.describing import timm_config
from mvcn_fast._model.files import read_tensors
from mvcn_fast._model.preprocessing import timm_steps

SUFFIXES = (".pth", ".pt", ".safetensors", ".bin", ".ckpt")
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")


class StateDictAdapter(Adapter):
    order = 10

    def open(self, source: Any, hints: Hints) -> Opened | None:
        if not (isinstance(source, Path) and is_weights(source)):
            return None
        if hints.arch is None:
            raise MVCNError(
                f"{source} holds weights alone: name their architecture with `arch=` (--arch), such as resnet18, "
                "and their classes with `vocab=` (--labels)"
            )
        weights, misfits = _read(source, hints.trust_pickle), []
        for model in _candidates(hints.arch, _class_counts(weights), _channels(weights), hints.size):
            fitted = _with_head_renamed(weights, own := model.state_dict())
            if not (misfit := _misfit(fitted, own)):
                model.load_state_dict(fitted)
                return _at_size(_opened(model, hints), hints.size)
            misfits.append(misfit)
        raise MVCNError(
            f"the weights in {source} are not those of a {hints.arch} ({min(misfits, key=len)[0]}): "
            "check the architecture and the input size (--arch, --size)"
        )


ADAPTER = StateDictAdapter()


def is_weights(path: str | Path) -> bool:
    return Path(path).suffix.lower() in SUFFIXES and Path(path).expanduser().is_file()


def _read(path: Path, trust_pickle: bool) -> dict[str, Tensor]:
    """Without the wrapping of a checkpoint, or the prefixes of `DataParallel`, `torch.compile` and Lightning."""
    try:
        is_plain = path.suffix.lower() == ".safetensors"
        content = read_tensors(path) if is_plain else torch.load(path, "cpu", weights_only=not trust_pickle)
    except pickle.UnpicklingError as error:
        raise MVCNError(
            f"{path} is damaged, or holds more than tensors, and loading that can run any code: "
            "if you trust it, pass `trust_pickle=True` or `--trust-pickle`"
        ) from error
    except (SafetensorError, RuntimeError, EOFError, ImportError, AttributeError, KeyError) as error:
        raise MVCNError(f"{path} is damaged, or needs code that is not here ({briefly(error)})") from error
    if isinstance(content, Mapping):
        content = next((content[key] for key in _CHECKPOINT_KEYS if key in content), content)
    if isinstance(content, nn.Module):
        content = content.state_dict()
    if not (isinstance(content, Mapping) and content and all(map(torch.is_tensor, content.values()))):
        raise MVCNError(f"{path} holds no state dict, by itself or under {', '.join(_CHECKPOINT_KEYS)}")
    weights = {re.sub(r"(?<![^.])_orig_mod\.", "", key): tensor for key, tensor in content.items()}
    while all(key.startswith(("module.", "model.")) for key in weights):
        weights = {key.partition(".")[2]: tensor for key, tensor in weights.items()}
    return weights


def _class_counts(weights: Mapping[str, Tensor]) -> list[int]:
    """The rows of what may be the head, by its name, since safetensors sorts the keys. Then none, for a backbone."""
    heads = [key for key in weights if re.match(r"(fc|heads?|classifier|classif|last_linear)\.(.*\.)?weight$", key)]
    return [*dict.fromkeys(len(weights[key]) for key in sorted(heads, reverse=True) if weights[key].ndim > 1), 0]


def _channels(weights: Mapping[str, Tensor]) -> int:
    """Those of the one convolution that takes neither three channels nor features."""
    stems = [
        key for key in weights if re.match(r"(conv1|conv_stem|stem|patch_embed)\.", key) and weights[key].ndim == 4
    ]
    return weights[min(stems)].shape[1] if stems and weights[min(stems)].shape[1] <= 4 else 3


def _candidates(arch: str, counts: list[int], channels: int, size: int | None) -> Iterator[nn.Module]:
    """Both libraries have a resnet18 or an efficientnet_b0, and the weights tell whose it is. timm's comes first."""
    in_torchvision = arch.startswith(torchvision_models.PREFIX) or arch in models.list_models(models)
    if not in_torchvision or timm.is_model(arch):
        for count in counts:
            model: Any = timm_models.create_model(arch, False, num_classes=count, in_chans=channels)
            if size and model.pretrained_cfg.get("fixed_input_size"):
                model = timm_models.create_model(arch, False, num_classes=count, in_chans=channels, img_size=size)
            yield model
    if in_torchvision:
        for count in counts[:-1] or [1000]:
            yield models.get_model(torchvision_models.checked_name(arch), num_classes=count)


def _with_head_renamed(weights: dict[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """People put dropout before the head, which moves it from `fc` to `fc.1`."""
    renamed = {key if key in own else re.sub(r"\.\d+(\.\w+)$", r"\1", key): tensor for key, tensor in weights.items()}
    return renamed if len(renamed) == len(weights) and renamed.keys() <= own.keys() else weights


def _misfit(weights: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> list[str]:
    missing = [key for key in own if key not in weights and not key.endswith("num_batches_tracked")]
    reshaped = [key for key in own if key in weights and weights[key].shape != own[key].shape]
    return [
        *(f"{key} has the shape {tuple(weights[key].shape)}, not {tuple(own[key].shape)}" for key in reshaped),
        *(f"they lack {key}" for key in missing),
        *(f"it has no {key}" for key in weights if key not in own),
    ]


def _opened(model: nn.Module, hints: Hints) -> Opened:
    if timm_models.is_timm_model(model):
        return timm_models.opened(model, hints)
    return torchvision_models.opened(model, torchvision_models.checked_name(hints.arch or ""))


def _at_size(opened: Opened, size: int | None) -> Opened:
    if size is None or opened.preprocessing is None or (config := timm_config(opened.preprocessing)) is None:
        return opened
    return replace(opened, preprocessing=timm_steps({**config, "input_size": (config["input_size"][0], size, size)}))
