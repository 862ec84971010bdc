"""Whatever the user calls a model, as a `LabelledNetwork` on a private copy."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mvcn_fast._backbones.adapters import Adapter, Hints, Opened, adapters, from_state_dicts
from mvcn_fast._backbones.adapters.from_transformers import Processed
from mvcn_fast._backbones.assumptions import check_stated, with_stated
from mvcn_fast._backbones.classes import Classes, named_classes
from mvcn_fast._backbones.files import WEIGHT_SUFFIXES, as_path, config_of, is_export
from mvcn_fast._backbones.layers import output_of
from mvcn_fast._backbones.logits import giving_logits
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.noted_classes import names_for, noted_classes
from mvcn_fast._backbones.preprocessing import Preprocessing, Transformed
from mvcn_fast._backbones.published import SHORT_NAMES
from mvcn_fast._backbones.wrappers import private_copy
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._storage.folder import read_folder
from mvcn_fast._storage.migration import with_statistics


def open_network(source: Any, further: Sequence[Adapter] = (), named: bool = True, **given: Any) -> LabelledNetwork:
    """From a name, a folder, a file of weights or a module. `further` adapters, of a higher layer, are asked first.

    Without `named`, only its features are wanted.
    `given` are the fields of `Hints`.
    """
    hints = Hints(**given)
    opened = _with_noted_classes(_opened(source := _located(source), hints, [*further, *adapters()]))
    vocab = names_for(hints.vocab, opened.noted)
    network = opened.network.eval()
    if any(parameter.dtype in (torch.float16, torch.bfloat16) for parameter in network.parameters()):
        network.float()  # new rows need the precision, and a CPU is slow without it

    preprocessing = _preprocessing(opened, hints.transform)
    own = opened.preprocessing or preprocessing, opened.classes or Classes([])
    whole = with_statistics(
        LabelledNetwork(network, *own, photo_size=opened.photo_size, **opened.past), opened.statistics
    )
    if hints.transform is not None:
        whole = replace(whole.with_preprocessing(preprocessing), photo_size=None)
    if vocab is not None:
        whole = _with_vocab(whole, vocab)
    classes = whole.classes
    has_placeholder = opened.classes is not None and not opened.classes.names
    if has_placeholder and whole.classes.names:
        raise MVCNError("this model is a backbone, with no classes to name: leave out `vocab=` (--labels)")
    if named and opened.classes is None and vocab is None:
        raise MVCNError("this model does not name its classes: pass them as `vocab=` (--labels), [] for a backbone")
    check_stated(whole, source, takes_options=named)
    if not named:
        return whole
    if not classes.names:
        return whole if has_placeholder else _as_backbone(whole)
    # Only our own edits leave a model with one class.
    is_ours = "mvcn_fast" in config_of(source) or is_export(source) or not isinstance(source, str | Path | nn.Module)
    if len(classes.names) == 1 and not is_ours and output_of(network, whole.example()).numel() == 1:
        raise MVCNError(
            "this model has one output, which tells two classes apart: name both with `vocab=` (--labels), "
            "first the one that it scores low, as in good,faulty"
        )
    return giving_logits(whole)


def require_classes(whole: LabelledNetwork, check: bool = False) -> LabelledNetwork:
    """With `check`, as many as the network has outputs."""
    if not (names := whole.classes.names):
        raise MVCNError("this model is a backbone without classes: give it some with `add_classes` or `mvcn add`")
    if check and (count := output_of(whole.network, whole.example())[0].numel()) != len(names):
        raise MVCNError(f"the vocabulary has {len(names)} names, but the model has {count} classes")
    return whole


def _located(source: Any) -> Any:
    """A folder or a file wins over a name."""
    if isinstance(source, nn.Module):
        return private_copy(source)
    if not isinstance(source, str | Path):
        return source
    path = as_path(source)
    is_file_name = path.name.lower().endswith((".pkl", *WEIGHT_SUFFIXES))
    if not path.exists() and (isinstance(source, Path) or source.startswith("local-dir:") or is_file_name):
        raise MVCNError(f"{path} does not exist")
    return path if path.exists() else SHORT_NAMES.get(str(source), source)


def _opened(source: Any, hints: Hints, asked: Sequence[Adapter]) -> Opened:
    is_weights = isinstance(source, Path) and from_state_dicts.is_weights(source)
    is_folder = isinstance(source, Path) and source.is_dir()
    is_stated = any(each is not None for each in (hints.size, hints.mean, hints.std))
    if not is_weights and hints.arch is not None:
        raise MVCNError("`arch` (--arch) can only describe a file of weights, such as a .pth: leave it out")
    if is_stated and is_folder:
        raise MVCNError(f"{source} states its own preprocessing: leave out --size, --mean and --std")
    if hints.transform is not None and (hints.mean is not None or hints.std is not None):
        raise MVCNError("`transform` does the normalising itself: leave out `mean` and `std`")
    if hints.transform is not None and hints.size is not None and not is_weights:
        raise MVCNError("`transform` does the resizing itself: leave out `size`")
    if is_folder:
        return read_folder(source, hints)
    for adapter in asked:
        is_readable = isinstance(source, str | Path | nn.Module) or adapter not in adapters()
        if is_readable and (opened := adapter.open(source, hints)):
            return with_stated(opened, hints)
    if isinstance(source, Path):
        raise MVCNError(f"{source} is not a model's folder, a file of weights or a fastai .pkl")
    raise MVCNError(f"`base` must be a name, a folder, a file, a Learner or an nn.Module, not {type(source).__name__}")


def _with_noted_classes(opened: Opened) -> Opened:
    """People note them in a checkpoint, or on the module, where they would outlive a change of the classes."""
    on_module = noted_classes({"class_to_idx": vars(opened.network).pop("class_to_idx", None)})
    noted, own = opened.noted or on_module, opened.classes
    if noted is None or (own is not None and not own.names):
        return replace(opened, noted=None)
    agrees = own is not None and all(row in own.rows(name) for row, name in enumerate(noted.names))
    return replace(opened, noted=noted, classes=own if agrees else named_classes(noted.names))


def _preprocessing(opened: Opened, transform: Any) -> Preprocessing:
    if transform is not None:
        is_grey = getattr(opened.network, "is_grey", False)
        return Transformed(Processed(transform, is_grey) if hasattr(transform, "preprocess") else transform)
    if opened.preprocessing is None:
        raise MVCNError("this module needs `transform=`, from a PIL image to its input, and `vocab=`")
    return opened.preprocessing


def _with_vocab(whole: LabelledNetwork, vocab: Sequence[str]) -> LabelledNetwork:
    """Each row keeps all that the model knows of it, but for the embedding of its earlier name."""
    earlier, memory = whole.classes, whole.memory
    classes = replace(named_classes(vocab), added=earlier.added, descriptions=earlier.descriptions)
    if memory is not None and len(classes.names) != len(earlier.names):
        raise MVCNError(
            f"the vocabulary has {len(classes.names)} names, but the model has {len(earlier.names)} classes"
        )
    renamed = [row for row, pair in enumerate(zip(earlier.names, classes.names, strict=False)) if len({*pair}) > 1]
    reworded = [row for row in renamed if row not in classes.descriptions]
    return replace(whole, classes=classes, memory=memory and memory.without_names(reworded))


def _as_backbone(whole: LabelledNetwork) -> LabelledNetwork:
    """A module that the user gave no classes: its output is the features."""
    features = output_of(whole.network, whole.example()).flatten(1)
    placeholder = nn.Linear(features.shape[1], 1).to(features)
    return replace(whole, network=nn.Sequential(whole.network, nn.Flatten(), placeholder).eval())
