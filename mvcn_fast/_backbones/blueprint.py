"""A network's structure as JSON, from which it is built again without pickle. docs/formats.md has the format."""

import inspect
import json
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import timm
import torch
from timm.models import get_model_args
from torch import Tensor, nn
from torchvision import models

from mvcn_fast._backbones.adapters import CannotWrite

Blueprint = dict[str, Any]
_READING = ("pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path")  # timm would read a file
_TORCHVISION_ARGUMENTS = ("aux_logits", "transform_input", "image_size")  # which its models keep as attributes


class ConcatPool(nn.Module):
    """fastai's `AdaptiveConcatPool2d`, so that a `vision_learner`'s folder opens without fastai."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.ap, self.mp = nn.AdaptiveAvgPool2d(size), nn.AdaptiveMaxPool2d(size)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.mp(features), self.ap(features)], 1)


class TimmBody(nn.Module):
    """fastai's `TimmBody`, likewise."""

    def __init__(self, model: Any, needs_pool: bool) -> None:
        super().__init__()
        self.model, self.needs_pool = model, needs_pool

    def forward(self, images: Tensor) -> Tensor:
        return self.model.forward_features(images) if self.needs_pool else self.model(images)


def build(blueprint: Mapping[str, Any]) -> nn.Module:
    """With random weights. It calls only constructors of layers and of registered architectures."""
    with torch.random.fork_rng(devices=[]):
        module = _built(blueprint)
    for path, part in blueprint.get("replaced", {}).items():
        parent, _, name = path.rpartition(".")
        setattr(module.get_submodule(parent), name, build(part))
    return module


def blueprint_of(module: Any) -> Blueprint:
    """Raises `CannotWrite` where the module holds code of the user's own."""
    kind = type(module)
    if timm.is_model(name := (getattr(module, "pretrained_cfg", None) or {}).get("architecture", "")):
        return _as_changed({"timm": name, "arguments": _as_json(get_model_args(module), name)}, module)
    if kind.__name__ == "TimmBody":
        return {"timm_body": blueprint_of(module.model), "needs_pool": module.needs_pool}
    if kind.__name__ in ("AdaptiveConcatPool2d", "ConcatPool"):
        return {"concat_pool": module.size}
    if kind.__name__ == "Flatten" and getattr(module, "full", None) is False:  # fastai's
        return {"layer": "Flatten", "arguments": {}}
    if kind.forward is nn.Sequential.forward:
        try:
            return {"sequence": {name: blueprint_of(child) for name, child in module._modules.items()}}
        except CannotWrite:
            if (body := _as_torchvision(module)) is None:
                raise
            return body
    if getattr(nn, kind.__name__, None) is kind and not list(module.children()):
        return {"layer": kind.__name__, "arguments": _as_json(_arguments(module), kind.__name__)}
    if kind.__module__.startswith("torchvision.models.") and (whole := _as_torchvision(module)):
        return whole
    raise CannotWrite(f"a folder holds no code, and {kind.__name__} is not a model or a layer that it can name")


def torchvision_name(module: nn.Module) -> str | None:
    """The architecture that a whole torchvision model was built as, whatever has been replaced since."""
    if not type(module).__module__.startswith("torchvision.models."):
        return None
    return (_as_torchvision(module) or {}).get("torchvision") or next(_torchvision_names(module), None)


def _built(blueprint: Mapping[str, Any]) -> nn.Module:
    if "timm" in blueprint:
        name, arguments = blueprint["timm"], blueprint["arguments"]
        if ":" in name or not timm.is_model(name) or any(key in _READING for key in arguments):
            raise ValueError(f"timm has no architecture {name} with these arguments")
        return timm.create_model(name, pretrained=False, **arguments)
    if "torchvision" in blueprint:
        if blueprint["torchvision"] not in models.list_models(models):
            raise ValueError(f"torchvision has no classifier {blueprint['torchvision']}")
        arguments = {
            key: value for key, value in blueprint.get("arguments", {}).items() if key in _TORCHVISION_ARGUMENTS
        }
        quick = {"init_weights": False} if blueprint["torchvision"] in ("inception_v3", "googlenet") else {}
        model = models.get_model(blueprint["torchvision"], **arguments, **quick)
        return nn.Sequential(*list(model.children())[: blueprint["cut"]]) if "cut" in blueprint else model
    if "timm_body" in blueprint:
        return TimmBody(build(blueprint["timm_body"]), blueprint["needs_pool"])
    if "concat_pool" in blueprint:
        return ConcatPool(blueprint["concat_pool"])
    if "sequence" in blueprint:
        return nn.Sequential(OrderedDict((name, build(part)) for name, part in blueprint["sequence"].items()))
    if not issubclass(kind := getattr(nn, blueprint["layer"]), nn.Module):
        raise ValueError(f"torch has no layer {blueprint['layer']}")
    return kind(**{key: tuple(v) if isinstance(v, list) else v for key, v in blueprint["arguments"].items()})


def _arguments(layer: nn.Module) -> dict[str, Any]:
    """torch's layers keep their constructor's arguments as attributes. An older torch may lack those at a default."""
    parameters = inspect.signature(type(layer)).parameters
    found = {name: getattr(layer, name) for name in parameters if hasattr(layer, name)}
    found |= {"bias": found["bias"] is not None} if "bias" in found else {}
    return {name: value for name, value in found.items() if value != parameters[name].default}


def _as_json(arguments: Mapping[str, Any], owner: str) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(arguments))
    except TypeError as error:
        raise CannotWrite(f"{owner} was built with an argument that is code") from error


def _as_torchvision(module: nn.Module) -> Blueprint | None:
    """A whole model, or its first children as `vision_learner` cuts them off."""
    arguments = {name: getattr(module, name) for name in _TORCHVISION_ARGUMENTS if hasattr(module, name)}
    how = {"cut": len(module)} if isinstance(module, nn.Sequential) else {"arguments": arguments} if arguments else {}
    found = []
    for name in _torchvision_names(module):
        with suppress(CannotWrite):
            found.append(_as_changed({"torchvision": name, **how}, module))
            if len(found[-1]["replaced"]) <= 2:  # the head and the first layer
                break
    return min(found, key=lambda blueprint: len(blueprint["replaced"]), default=None)


def _torchvision_names(module: nn.Module) -> Iterator[str]:
    """The three architectures of the module's family that are nearest in size. Only building one tells for sure."""
    families = {type(part).__module__ for part in module.modules()}
    size = sum(parameter.numel() for parameter in module.parameters())
    names = [name for name in models.list_models(models) if models.get_model_builder(name).__module__ in families]
    yield from sorted(names, key=lambda name: abs(models.get_model_weights(name)["DEFAULT"].meta["num_params"] - size))[
        :3
    ]


def _as_changed(blueprint: Blueprint, module: nn.Module) -> Blueprint:
    """`blueprint`, with the parts in which `module` differs from what it builds."""
    try:
        built = _skeleton(json.dumps(blueprint))
    except (ValueError, TypeError, RuntimeError, AssertionError) as error:
        raise CannotWrite(f"{type(module).__name__} cannot be built again from its arguments") from error
    if not _alike(built, module):
        raise CannotWrite(f"{type(module).__name__} has other parts than its library gives it")
    return {**blueprint, "replaced": dict(_differences(built, module))}


def without_weights(make: Callable[[], nn.Module]) -> Any:
    """Weights take seconds to draw. A few architectures, such as RegNet, cannot be built without."""
    with suppress(RuntimeError), torch.device("meta"):
        return make()
    return make().to("meta")


@lru_cache(maxsize=8)
def _skeleton(blueprint: str) -> nn.Module:
    return without_weights(lambda: build(json.loads(blueprint)))


def _differences(built: nn.Module, module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Blueprint]]:
    for name, part in module._modules.items():
        if part is None:
            continue
        if _alike(usual := built._modules[name], part):
            yield from _differences(usual, part, f"{prefix}{name}.")  # type: ignore[arg-type]
        else:
            yield prefix + name, blueprint_of(part)


def _alike(built: nn.Module | None, module: nn.Module) -> bool:
    """Apart from what their children hold, and from rates of dropout and momentum, which change no prediction."""

    def outline(each: nn.Module) -> tuple[object, ...]:
        settings = "" if "drop" in type(each).__name__.lower() or "Depth" in type(each).__name__ else each.extra_repr()
        return (
            type(each),
            re.sub(r"momentum=[^,]*", "", settings),
            [name for name, part in each._modules.items() if part is not None],
        )

    is_dropped_path = isinstance(built, nn.Identity) and type(module).__name__ == "DropPath"
    return built is not None and (is_dropped_path or outline(built) == outline(module))
