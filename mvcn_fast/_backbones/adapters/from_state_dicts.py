"""A file of weights, with `arch` to say what they are the weights of, or a file that holds a whole model."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torchvision import models

from mvcn_fast._backbones.adapters import Adapter, Hints, Opened, adapters, from_timm, from_torchvision
from mvcn_fast._backbones.assumptions import stated_in, usual_for, with_stated
from mvcn_fast._backbones.blueprint import without_weights
from mvcn_fast._backbones.classes import numbered_classes
from mvcn_fast._backbones.files import WEIGHT_SUFFIXES
from mvcn_fast._backbones.layers import output_of
from mvcn_fast._backbones.noted_classes import noted_classes
from mvcn_fast._backbones.paper_checkpoint import in_timms_terms, is_paper_checkpoint
from mvcn_fast._backbones.preprocessing import probe_image
from mvcn_fast._backbones.weight_files import read_checkpoint
from mvcn_fast._backbones.wrappers import private_copy
from mvcn_fast._common.errors import MVCNError

Weights = Mapping[str, Tensor]
_MARK = 1009  # a number of classes that is the width of no other layer, so it shows which tensors are the head's
_FOR_TRAINING = re.compile(r"n_averaged$|\w*(loss|criterion|metric|acc)\w*\.")
_AUXILIARY = re.compile(
    r"AuxLogits\.|aux\d\."
)  # heads that only training uses, which torchvision builds and timm omits
_WHOLE = "save it whole, with `torch.save(model, ...)`, or pass the model itself in Python"


class StateDictAdapter(Adapter):
    order = 10

    def open(self, source: Any, hints: Hints) -> Opened | None:
        if not (isinstance(source, Path) and is_weights(source)):
            return None
        content, settings = read_checkpoint(source, hints.trust_pickle)
        if isinstance(content, Mapping) and is_paper_checkpoint(settings):
            return _from_the_paper(source, *in_timms_terms(source, content, settings), hints)
        stated = stated_in(settings)
        if isinstance(content, torch.jit.ScriptModule) and hints.arch:
            opened = _rebuilt(source, content.state_dict(), hints, settings)
            _check_same(source, opened.network, content, with_stated(opened, hints, stated))
        elif isinstance(content, nn.Module):
            if next(content.parameters(), None) is None:
                raise MVCNError(f"{source} is frozen or quantised, so its weights cannot be read: use the original")
            module = private_copy(content)
            opened = next(filter(None, (adapter.open(module, hints) for adapter in adapters())))
        else:
            opened = _rebuilt(source, content, hints, settings)
        if opened.preprocessing is None and hints.transform is None:
            opened = replace(opened, preprocessing=usual_for(opened.network))
        return replace(with_stated(opened, hints, stated), noted=noted_classes(settings))


ADAPTER = StateDictAdapter()


def is_weights(path: str | Path) -> bool:
    return str(path).lower().endswith(WEIGHT_SUFFIXES) and Path(path).expanduser().is_file()


def _from_the_paper(source: Path, weights: Weights, settings: Mapping[str, Any], hints: Hints) -> Opened:
    """It states all but the names of its classes."""
    opened = with_stated(_rebuilt(source, weights, hints, settings), hints, stated_in(settings))
    network: Any = opened.network
    return replace(opened, classes=numbered_classes(network.get_classifier().out_features))


def _rebuilt(source: Path, weights: Weights, hints: Hints, settings: Mapping[str, Any]) -> Opened:
    arch = _architecture(source, hints.arch, settings)
    size = (hints.size,) * 2 if hints.size else stated_in(settings).get("size")
    weights = {key: tensor for key, tensor in weights.items() if not _FOR_TRAINING.match(key)}
    misfits, own_layers = [], []
    for make in _makers(arch, size, settings):
        model, fitted, foreign = _fitted(make, weights)
        if misfit := _misfit(fitted, model.state_dict(), foreign):
            misfits.append(misfit)
        elif foreign:
            own_layers.append(foreign[0])
        else:
            (state := model.state_dict()).update(fitted)  # with its version, which MNASNet asks for
            model.load_state_dict(state)
            if from_timm.is_timm_model(model):
                return from_timm.opened(model, hints, assumed=True)
            if getattr(model, "transform_input", False):
                warnings.warn(
                    f"`transform_input=True` is assumed, as in a {arch} that was tuned from torchvision's weights. "
                    f"If it was trained without, {_WHOLE}.",
                    stacklevel=1,
                )
            return from_torchvision.opened(model, from_torchvision.checked_name(arch))
    if own_layers:
        raise MVCNError(
            f"{source} holds a {arch} with a head or other layers of your own ({own_layers[-1]}), "
            f"and weights do not say what is computed between those: {_WHOLE}"
        )
    raise MVCNError(
        f"the weights in {source} are not those of a {arch} ({min(misfits, key=len)[0]}): "
        f"check the architecture and the input size (--arch, --size). If you changed its layers, {_WHOLE}"
    )


def _architecture(source: Path, given: str | None, settings: Mapping[str, Any]) -> str:
    """The user's, else the trainer's. The trainer's may add the tag of the weights that it started from."""
    noted = [name for key in ("arch", "model", "model_name") if isinstance(name := settings.get(key), str)]
    for name in noted:
        if (timm.is_model(name) or name in models.list_models(models)) and given in (None, name.partition(".")[0]):
            return name
    if given is None:
        raise MVCNError(
            f"{source} holds weights alone: name their architecture with `arch=` (--arch), such as resnet18, "
            "and their classes with `vocab=` (--labels)"
        )
    return given


def _makers(arch: str, size: tuple[int, int] | None, settings: Mapping[str, Any]) -> Iterator[Callable[..., Any]]:
    """Both libraries have a resnet18 or an efficientnet_b0, and the weights tell whose it is. timm's comes first."""
    in_torchvision = arch.startswith(from_torchvision.PREFIX) or arch in models.list_models(models)
    if not in_torchvision or timm.is_model(arch):
        noted = {"global_pool": settings.get("gp"), "bn_eps": settings.get("bn_eps")}
        make = partial(from_timm.create_model, arch, False, **{**noted, **(settings.get("model_kwargs") or {})})
        is_fixed = without_weights(make).pretrained_cfg.get("fixed_input_size")
        yield partial(make, img_size=size) if size and is_fixed else make
    if in_torchvision:
        name = from_torchvision.checked_name(arch)
        options: dict[str, Any] = {"image_size": size[0]} if size and name.startswith("vit_") else {}
        if name in ("inception_v3", "googlenet"):  # as torchvision builds them round its weights, which people tune
            options = {"transform_input": True, "aux_logits": False, "init_weights": False}
        yield partial(_torchvision_model, name, **options)


def _torchvision_model(name: str, num_classes: int, in_chans: int = 3, **options: Any) -> nn.Module:
    model = models.get_model(name, num_classes=num_classes or 1000, **options)
    stem = next(part for part in model.modules() if isinstance(part, nn.Conv2d))
    if in_chans != stem.in_channels:
        stem.weight, stem.in_channels = nn.Parameter(stem.weight[:, :1].repeat(1, in_chans, 1, 1)), in_chans
    return model


def _fitted(make: Callable[..., Any], weights: Weights) -> tuple[nn.Module, Weights, list[str]]:
    """The model for these weights, those that are its own under its keys, and the keys of any other layers."""
    usual = without_weights(partial(make, num_classes=_MARK))
    own = usual.state_dict()
    # `DataParallel`, Lightning and people's own classes hold the model under some name.
    first = next(iter(own))
    prefix = min((key.removesuffix(first) for key in weights if f".{key}".endswith(f".{first}")), key=len, default="")
    inside = {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}
    if getattr(usual, "transform_input", False):
        inside = {key: tensor for key, tensor in inside.items() if not _AUXILIARY.match(key)}
    outside = [key for key in weights if not key.startswith(prefix)]

    head = [key for key in own if own[key].shape[:1] == (_MARK,)]
    layer, top = head[-1].rpartition(".")[0], head[-1].partition(".")[0]
    theirs = [key for key in inside if key.partition(".")[0] == top]
    strange = [key for key in theirs if key not in own or own[key].shape[1:] != inside[key].shape[1:]]
    is_one_layer = len({key.rpartition(".")[0] for key in strange}) == 1 and inside[max(strange)].ndim == 2
    # People put dropout before the head, which moves it from `fc` to `fc.1`, or one layer in place of several.
    is_moved = is_one_layer and {key for key in own if key.startswith(f"{top}.")} - {*theirs} <= {*head}
    is_flat = is_one_layer and not is_moved and strange == theirs and not from_timm.is_timm_model(usual)
    if is_moved or is_flat:
        layer = top if is_flat else layer
        inside |= {f"{layer}.{key.rpartition('.')[2]}": inside.pop(key) for key in strange}
    rows = inside.get(f"{layer}.weight", torch.zeros(0))
    if len(rows) and (is_flat or f"{layer}.bias" in own):
        inside.setdefault(f"{layer}.bias", rows.new_zeros(len(rows)))

    stem = next((key for key in own if key.endswith("weight") and own[key].ndim == 4), "")
    is_stem = stem in inside and inside[stem].ndim == 4 and own[stem].shape[1] == 3
    model = make(num_classes=len(rows), in_chans=inside[stem].shape[1] if is_stem else 3)
    if is_flat:
        setattr(model, top, nn.Linear(rows.shape[1], len(rows)))
    own = model.state_dict()
    body = {key.partition(".")[0] for key in own} - {top}
    foreign = [key for key in inside if key not in own and key.partition(".")[0] not in body]
    return model, inside, [*(prefix + key for key in foreign), *outside]


def _misfit(weights: Weights, own: Weights, foreign: list[str]) -> list[str]:
    """Where there are `foreign` layers, only the body counts."""
    tops = list(dict.fromkeys(key.partition(".")[0] for key in own))
    if foreign:
        weights, own = (
            {key: each[key] for key in each if key.partition(".")[0] in tops[:-1]} for each in (weights, own)
        )
    missing = [key for key in own if key not in weights and not key.endswith("num_batches_tracked")]
    reshaped = [key for key in own if key in weights and weights[key].shape != own[key].shape]
    return [
        *(f"{key} has the shape {tuple(weights[key].shape)}, not {tuple(own[key].shape)}" for key in reshaped),
        *(f"they lack {key}" for key in missing),
        *(f"it has no {key}" for key in weights if key not in own),
    ]


def _check_same(source: Path, rebuilt: nn.Module, program: nn.Module, opened: Opened) -> None:
    assert opened.preprocessing is not None
    example = opened.preprocessing(probe_image())[None]
    ours, theirs = output_of(rebuilt, example), output_of(program, example)
    if not any(each.shape == theirs.shape and each.allclose(theirs, 1e-3, 1e-3) for each in (ours, ours.softmax(1))):
        raise MVCNError(f"the TorchScript in {source} computes something else than its --arch does: use the original")
