"""Models by name or by folder."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
from torch import nn

from mvcn_fast._errors import MVCNError
from mvcn_fast._models.classes import Classes, numbered_classes, timm_classes
from mvcn_fast._models.folder import load_folder


def load_model(name: str | Path, pretrained: bool = True) -> tuple[nn.Module, Classes]:
    """A saved folder or, where there is none of that name, a timm model; in evaluation mode."""
    folder = as_folder(name)
    if folder.is_dir():
        return load_folder(folder)
    if folder.exists() or isinstance(name, Path) or name.startswith("local-dir:"):
        raise MVCNError(f"{folder} is not a model's folder")
    model: Any = create_model(name, pretrained)
    classes = timm_classes(model)
    if classes is None and "clip" in name:
        raise MVCNError(
            f"{name} gives an embedding, not classes: give it a head with `mvcn pretrain --pretrained --freeze`"
        )
    return model.eval(), classes or numbered_classes(model.num_classes)


def as_folder(name: str | Path) -> Path:
    """Where the model would be, if `name` means a saved one."""
    return Path(str(name).removeprefix("local-dir:")).expanduser()


def create_model(name: str, pretrained: bool, **options: Any) -> nn.Module:
    """`timm.create_model`, with a plain message for a misspelt name and for weights that are out of reach."""
    if not name.startswith(("hf-hub:", "hf_hub:")):
        _check_name(name)
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the hub's client and its HTTP library have no common base
        if not pretrained:
            raise
        raise MVCNError(
            f"could not download or load the weights of {name} ({str(error).splitlines()[0][:160]}): "
            "check the connection, or pass the folder of a saved model"
        ) from error


def _check_name(name: str) -> None:
    known = timm.list_pretrained() if "." in name else timm.list_models()
    if name not in known and (
        "." in name or not timm.is_model(name)
    ):  # timm still takes some names that it does not list
        near = get_close_matches(name.lower(), known)
        hint = f"did you mean {', '.join(near)}?" if near else "`timm.list_models()` lists the names"
        raise MVCNError(f"{name!r} is neither a folder nor a timm model: {hint}")
