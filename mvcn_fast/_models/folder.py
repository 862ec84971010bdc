"""Models on disk, in timm's folder format. Nothing here unpickles."""

import copy
import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from timm.models._hub import save_config_for_hf
from torch import Tensor, nn

from mvcn_fast import resnet12 as _registers_resnet12  # noqa: F401
from mvcn_fast._errors import MVCNError
from mvcn_fast._files.atomic import check_replaceable, replacing_folder
from mvcn_fast._models.card import model_card
from mvcn_fast._models.classes import Classes, named_classes, numbered_classes, timm_classes
from mvcn_fast._models.head import evaluating
from mvcn_fast._models.preprocessing import Preprocessing, describe_preprocessing, probe_image

FORMAT_VERSION = 1
CONFIG, WEIGHTS, CARD = "config.json", "model.safetensors", "README.md"
STATISTICS = "statistics.tensors"  # timm before 1.0.29 fails on a folder with two files named *.safetensors
_USE_EXPORT = "save it with `learn.export` (on the command line, `-o NAME.pkl`), whose file takes further classes too"


def check_output(folder: Path, overwrite: bool) -> None:
    """Raise unless saving to `folder` would lose nothing but, with `overwrite`, an earlier model."""
    target = check_replaceable(folder)
    if target.suffix.lower() in (".onnx", ".pkl") and not target.exists():
        raise MVCNError(f"a saved model is a folder: for {folder}, use `mvcn export`, `export_onnx` or `learn.export`")
    if not target.exists() or not any(target.iterdir()):
        return
    if not _is_model(target):
        raise MVCNError(f"{folder} exists and is not a model, so it is never replaced: choose another output")
    if not overwrite:
        raise MVCNError(f"{folder} already holds a model: replace it with `overwrite=True` or `--overwrite`")


def data_config(model: nn.Module, preprocessing: Preprocessing) -> dict[str, Any]:
    """timm's description of the preprocessing. Raises where timm's format cannot hold this classifier."""
    if not timm.is_model((getattr(model, "pretrained_cfg", None) or {}).get("architecture", "")):
        raise MVCNError(f"timm's format holds only whole timm models: {_USE_EXPORT}")
    if (config := describe_preprocessing(preprocessing, model)) is None:
        raise MVCNError(f"timm's format cannot describe this model's transforms: {_USE_EXPORT}")
    return config


def save_folder(
    model: nn.Module, classes: Classes, preprocessing: Preprocessing, folder: Path, overwrite: bool
) -> None:
    check_output(folder, overwrite)
    config = data_config(model, preprocessing)
    described: Any = copy.copy(model)
    described.num_classes = len(classes.names)
    # Sizes for testing belong to the original preprocessing, and `file` is a path on this machine.
    dropped = ("label_names", "label_descriptions", "label_offset", "test_input_size", "test_crop_pct", "file")
    kept = {key: value for key, value in described.pretrained_cfg.items() if key not in dropped}
    described.pretrained_cfg = {**kept, **config, "num_classes": len(classes.names), "custom_load": False}

    tensors = {WEIGHTS: model.state_dict(), STATISTICS: classes.memory}
    with replacing_folder(folder, owned=(CONFIG, WEIGHTS, STATISTICS, CARD, "pytorch_model.bin")) as draft:
        checksums = {name: _write_tensors(draft / name, content) for name, content in tensors.items() if content}
        ours = {"format_version": FORMAT_VERSION, "added": list(classes.added), "aliases": dict(classes.aliases)}
        extras = {"label_names": list(classes.names), "mvcn_fast": {**ours, "sha256": checksums}}
        try:
            # It is annotated as a string, but timm before 1.0.31 needs a Path.
            save_config_for_hf(described, draft / CONFIG, model_config=extras)  # type: ignore[arg-type]
            _check_rebuilds(model, draft, preprocessing(probe_image())[None])
        except (ValueError, TypeError, RuntimeError, AssertionError) as error:
            raise MVCNError(f"timm cannot rebuild this model from its configuration: {_USE_EXPORT}") from error
        (draft / CARD).write_text(model_card(described.pretrained_cfg, classes), encoding="utf-8")


def load_folder(folder: Path) -> tuple[nn.Module, Classes]:
    """A model that we or timm saved, in evaluation mode."""
    if missing := [name for name in (CONFIG, WEIGHTS) if not (folder / name).is_file()]:
        raise MVCNError(f"{folder} is not a saved model, or is damaged: it has no {' and no '.join(missing)}")
    try:
        return _load(folder)
    except MVCNError:
        raise
    except Exception as error:  # JSON, safetensors and each architecture all fail in ways of their own
        cause = " ".join(str(error).split())[:200]
        raise MVCNError(f"{folder} is damaged ({cause}): restore it from a copy") from error


def _load(folder: Path) -> tuple[nn.Module, Classes]:
    config = json.loads((folder / CONFIG).read_bytes())
    ours = config.get("mvcn_fast", {})
    if ours.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise MVCNError(
            f"{folder} has format version {ours['format_version']}, newer than this release's {FORMAT_VERSION}: "
            "upgrade mvcn_fast"
        )
    checksums = ours.get("sha256", {})
    model: Any = timm.create_model(f"local-dir:{folder}", pretrained=False)
    model.load_state_dict(_read_tensors(folder / WEIGHTS, checksums))
    for source in ("file", "source"):  # or the folder's path would travel in `learn.export`
        model.pretrained_cfg.pop(source, None)
    if not ours:
        return model.eval(), timm_classes(model) or numbered_classes(model.num_classes)
    names = config["label_names"]
    if len(names) != model.num_classes or not all(0 <= row < len(names) for row in ours["added"]):
        raise ValueError(f"its label names do not fit its {model.num_classes} classes")
    # Deleting the statistics is a way to leave them out.
    remembered = STATISTICS in checksums and (folder / STATISTICS).exists()
    memory = _read_tensors(folder / STATISTICS, checksums) if remembered else {}
    return model.eval(), replace(named_classes(names), aliases=ours["aliases"], added=ours["added"], memory=memory)


def _check_rebuilds(model: nn.Module, folder: Path, example: Tensor) -> None:
    """Catch models that were changed by hand after timm built them."""
    weight = next(model.parameters())
    rebuilt = load_folder(folder)[0].to(weight)
    with evaluating(model):
        torch.testing.assert_close(rebuilt(example.to(weight)), model(example.to(weight)), rtol=1e-2, atol=1e-2)


def _is_model(folder: Path) -> bool:
    try:
        return "architecture" in json.loads((folder / CONFIG).read_bytes()) and (folder / WEIGHTS).is_file()
    except (OSError, ValueError, TypeError):
        return False


def _write_tensors(path: Path, tensors: Any) -> str:
    # safetensors refuses tensors that are strided or that share memory.
    plain = {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    path.write_bytes(content := safetensors.torch.save(plain))
    return hashlib.sha256(content).hexdigest()


def _read_tensors(path: Path, checksums: dict[str, str]) -> dict[str, Tensor]:
    content = path.read_bytes()
    if path.name in checksums and hashlib.sha256(content).hexdigest() != checksums[path.name]:
        raise ValueError(f"{path.name} does not match its checksum")
    return safetensors.torch.load(content)
