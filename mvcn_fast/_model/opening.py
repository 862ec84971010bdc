"""Whatever the user calls a model, as a `Classifier` on a private copy."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mvcn_fast._data.names import read_names
from mvcn_fast._errors import MVCNError
from mvcn_fast._model.adapters import Adapter, Hints, Opened, adapters, state_dicts
from mvcn_fast._model.adapters.transformers_models import Processed
from mvcn_fast._model.classes import Classes, named_classes
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.folder import read_folder
from mvcn_fast._model.layers import output_of
from mvcn_fast._model.lora import merged
from mvcn_fast._model.preprocessing import Preprocessing, Transformed

_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def open_classifier(source: Any, further: Sequence[Adapter] = (), named: bool = True, **given: Any) -> Classifier:
    """From a name, a folder, a file of weights or a module. `further` adapters, of a higher layer, are asked first.

    Without `named`, only its features are wanted.
    `given` are the fields of `Hints`, but that `vocab` may be the path of a file that lists the names.
    """
    if isinstance(source, Classifier):
        return source
    if isinstance(given.get("vocab"), Path):
        given["vocab"] = read_names(given["vocab"])
    hints = Hints(**given)
    opened = _opened(_located(source), hints, [*further, *adapters()])
    network = opened.network.eval()
    if any(parameter.dtype in (torch.float16, torch.bfloat16) for parameter in network.parameters()):
        network.float()  # new rows need the precision, and a CPU is slow without it

    classes = opened.classes
    if hints.vocab is not None:
        classes = replace(named_classes(hints.vocab), added=classes.added if classes else ())
    classifier = Classifier(
        network,
        _preprocessing(opened, hints.transform),
        classes or Classes([]),
        statistics=opened.statistics,
        history=opened.history,
        photo_size=opened.photo_size if hints.transform is None else None,
    )
    has_placeholder = opened.classes is not None and not opened.classes.names
    if has_placeholder and classifier.classes.names:
        raise MVCNError("this model is a backbone, with no classes to name: leave out `vocab=` (--labels)")
    if not named:
        return classifier
    if classes is None:
        raise MVCNError("this model does not name its classes: pass them as `vocab=` (--labels), [] for a backbone")
    return classifier if classes.names or has_placeholder else _as_backbone(classifier)


def require_classes(classifier: Classifier, check: bool = False) -> Classifier:
    """With `check`, as many as the network has outputs."""
    if not (names := classifier.classes.names):
        raise MVCNError("this model is a backbone without classes: give it some with `add_classes` or `mvcn add`")
    if check and (count := output_of(classifier.network, classifier.example())[0].numel()) != len(names):
        raise MVCNError(f"the vocabulary has {len(names)} names, but the model has {count} classes")
    return classifier


def is_export(path: object) -> bool:
    """Whether `path` names a file of `learn.export`."""
    return isinstance(path, str | Path) and as_path(path).suffix.lower() == ".pkl" and not as_path(path).is_dir()


def as_path(name: str | Path) -> Path:
    """Where the model would be, if `name` means a saved one."""
    return Path(str(name).removeprefix("local-dir:")).expanduser()


def unwrapped(module: nn.Module) -> nn.Module:
    """Without the wrappers of `torch.compile` and `DataParallel`, which compute nothing of their own."""
    if isinstance(module, _WRAPPERS):
        return unwrapped(module.module)
    return unwrapped(module._modules["_orig_mod"]) if "_orig_mod" in module._modules else module  # type: ignore[arg-type]


def private_copy(module: nn.Module) -> nn.Module:
    """With its parts unwrapped too, and any LoRA adapter merged."""
    module = merged(deepcopy(unwrapped(module)))
    for parent in module.modules():
        for name, part in parent.named_children():
            setattr(parent, name, unwrapped(part))
    return module


def _located(source: Any) -> Any:
    """A folder or a file wins over a name."""
    if isinstance(source, nn.Module):
        return private_copy(source)
    if not isinstance(source, str | Path):
        return source
    path = as_path(source)
    is_file_name = path.suffix.lower() in (".pkl", *state_dicts.SUFFIXES)
    if not path.exists() and (isinstance(source, Path) or source.startswith("local-dir:") or is_file_name):
        raise MVCNError(f"{path} does not exist")
    return path if path.exists() else source


def _opened(source: Any, hints: Hints, asked: Sequence[Adapter]) -> Opened:
    is_weights = isinstance(source, Path) and state_dicts.is_weights(source)
    if not is_weights and (hints.arch is not None or hints.size is not None):
        raise MVCNError("`arch` and `size` (--arch, --size) describe a file of weights, such as a .pth: leave them out")
    if isinstance(source, Path) and source.is_dir():
        return read_folder(source, hints)
    for adapter in asked:
        is_readable = isinstance(source, str | Path | nn.Module) or adapter not in adapters()
        if is_readable and (opened := adapter.open(source, hints)):
            return opened
    if isinstance(source, Path):
        raise MVCNError(f"{source} is not a model's folder, a file of weights or a fastai .pkl")
    raise MVCNError(f"`base` must be a name, a folder, a file, a Learner or an nn.Module, not {type(source).__name__}")


def _preprocessing(opened: Opened, transform: Any) -> Preprocessing:
    if transform is not None:
        is_grey = getattr(opened.network, "is_grey", False)
        return Transformed(Processed(transform, is_grey) if hasattr(transform, "preprocess") else transform)
    if opened.preprocessing is None:
        raise MVCNError("this module needs `transform=`, from a PIL image to its input, and `vocab=`")
    return opened.preprocessing


def _as_backbone(classifier: Classifier) -> Classifier:
    """A module that the user gave no classes: its output is the features."""
    features = output_of(classifier.network, classifier.example()).flatten(1)
    placeholder = nn.Linear(features.shape[1], 1).to(features)
    return replace(classifier, network=nn.Sequential(classifier.network, nn.Flatten(), placeholder).eval())
