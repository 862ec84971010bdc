"""torchvision's models: as "torchvision:NAME", or as a module. They are saved as any other module is."""

from difflib import get_close_matches
from typing import Any

from torch import nn
from torchvision import models

from mvcn_fast._backbones.adapters import Adapter, Hints, Opened
from mvcn_fast._backbones.assumptions import usual_for
from mvcn_fast._backbones.blueprint import torchvision_name
from mvcn_fast._backbones.classes import imagenet_classes
from mvcn_fast._backbones.preprocessing import timm_steps
from mvcn_fast._common.errors import MVCNError, briefly

PREFIX = "torchvision:"


class TorchvisionAdapter(Adapter):
    order = 20

    def open(self, source: Any, hints: Hints) -> Opened | None:
        if isinstance(source, nn.Module):
            name = torchvision_name(source)
            return None if name is None else opened(source, name)
        if not (isinstance(source, str) and source.startswith(PREFIX)):
            return None
        weights = models.get_model_weights(name := checked_name(source))["DEFAULT"]
        try:
            model = models.get_model(name, weights=weights if hints.pretrained else None)
        except OSError as error:
            raise MVCNError(f"could not download the weights of {source} ({briefly(error)})") from error
        return Opened(model, imagenet_classes(), timm_steps(_data_config(weights)))


ADAPTER = TorchvisionAdapter()


def opened(model: nn.Module, name: str) -> Opened:
    """A module does not say how it was trained. Most people use the transforms of torchvision's first weights."""
    last = [module for module in model.modules() if isinstance(module, nn.Linear | nn.Conv2d)][-1]
    config = _data_config(next(iter(models.get_model_weights(name))))
    side = getattr(model, "image_size", config["input_size"][-1])
    preprocessing = usual_for(model, {**config, "input_size": (3, side, side)})
    return Opened(model, imagenet_classes() if len(last.weight) == 1000 else None, preprocessing)


def checked_name(name: str) -> str:
    known, bare = models.list_models(models), name.removeprefix(PREFIX)
    if bare not in known:
        raise MVCNError(
            f"torchvision has no classifier {bare!r}: try {', '.join(get_close_matches(bare, known, 3, 0))}"
        )
    return bare


def _data_config(weights: Any) -> dict[str, Any]:
    preset = weights.transforms()
    (side,), (resized,) = preset.crop_size, preset.resize_size
    return {
        "input_size": (3, side, side),
        # timm resizes to floor(side / crop_pct), so aim a little above the whole number.
        "crop_pct": round(side / (resized + 0.1), 5),
        "crop_mode": "center",
        "interpolation": preset.interpolation.value,
        "mean": tuple(preset.mean),
        "std": tuple(preset.std),
    }
