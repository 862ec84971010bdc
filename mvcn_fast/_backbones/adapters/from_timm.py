"""timm's models: by name, as a folder, or as a module."""

import copy
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
from timm.data import infer_imagenet_subset, resolve_input_data_config
from timm.models import get_model_input_config
from timm.models._hub import save_config_for_hf
from torch import nn

from mvcn_fast import resnet12 as _registers_resnet12  # noqa: F401
from mvcn_fast._backbones.adapters import Adapter, CannotWrite, Hints, Opened
from mvcn_fast._backbones.classes import Classes, imagenet_classes, named_classes, numbered_classes
from mvcn_fast._backbones.describing import timm_config
from mvcn_fast._backbones.files import (
    CONFIG,
    WEIGHTS,
    config_of,
    read_json,
    read_tensors,
    weight_files,
    write_json,
    write_tensors,
)
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.preprocessing import ASSUMABLE, timm_steps
from mvcn_fast._backbones.published import Published
from mvcn_fast._common.errors import MVCNError, briefly


class TimmAdapter(Adapter):
    order = 40  # after the others that take names, since it has the message for one that nobody knows

    def open(self, source: Any, hints: Hints) -> Opened | None:
        if isinstance(source, nn.Module):
            if not getattr(source, "pretrained_cfg", None):
                return None
            # With other classes than its configuration's, it has been trained since that was written.
            return opened(source, hints, assumed=_has_head(source) and timm_classes(source) is None)
        if isinstance(source, str):
            return opened(create_model(source, hints.pretrained), hints, numbered=True)
        if (name := config_of(source).get("architecture")) is None:
            return None
        if not timm.is_model(name):
            raise MVCNError(
                f"timm {timm.__version__} does not know the architecture {name!r} of {source}: "
                "upgrade timm or, in Python, import the module that registers it"
            )
        if Published(str(source)).has_safetensors(hints.trust_pickle):
            files = [file for file in weight_files(source) if file.match("model*.safetensors")]
            weights = {key: tensor for file in files for key, tensor in read_tensors(file).items()}
        else:
            weights = timm.models.load_state_dict(str(source / "pytorch_model.bin"))
        model: Any = timm.create_model(f"local-dir:{source}", pretrained=False)
        model.load_state_dict(weights)
        for key in ("file", "source"):  # or the folder's path would travel in `learn.export`
            model.pretrained_cfg.pop(key, None)
        return opened(model, hints, numbered=True)

    def relabel(self, network: Any, names: Sequence[str]) -> None:
        if hasattr(network, "pretrained_cfg"):
            before = network.num_classes
            for module in network.modules():
                if getattr(module, "num_classes", None) == before:
                    module.num_classes = len(names)
            config = {key: value for key, value in network.pretrained_cfg.items() if key != "label_descriptions"}
            network.pretrained_cfg = network.default_cfg = config | {"label_names": list(names)}  # a .pkl holds both

    def write(self, classifier: LabelledNetwork, folder: Path) -> bool:
        if not is_timm_model(classifier.network):
            return False
        if (inputs := timm_config(classifier.preprocessing, classifier.photo_size)) is None:
            raise CannotWrite("timm's format cannot describe its transforms")
        names = list(classifier.classes.names)
        described: Any = copy.copy(classifier.network)
        # Sizes for testing belong to the original preprocessing, and `file` is a path on this machine.
        dropped = ("label_names", "label_descriptions", "label_offset", "test_input_size", "test_crop_pct", "file")
        kept = {key: value for key, value in described.pretrained_cfg.items() if key not in dropped}
        described.num_classes, described.pretrained_cfg = len(names), {**kept, **inputs, "num_classes": len(names)}
        try:
            save_config_for_hf(described, str(folder / CONFIG), model_config={"label_names": names})
        except (ValueError, TypeError) as error:
            raise CannotWrite(f"timm cannot describe it ({briefly(error)})") from error
        config = read_json(folder / CONFIG)
        # timm reads the count from the top level. transformers does too, and fails where it is here as well.
        config.get("model_args", {}).pop("num_classes", None)
        write_json(folder / CONFIG, config)
        write_tensors(folder / WEIGHTS, classifier.network.state_dict())
        return True


ADAPTER = TimmAdapter()


def is_timm_model(module: nn.Module) -> bool:
    return timm.is_model((getattr(module, "pretrained_cfg", None) or {}).get("architecture", ""))


def opened(model: Any, hints: Hints, numbered: bool = False, assumed: bool = False) -> Opened:
    """With `numbered`, classes that the model does not name are "class 0" and so on.

    With `assumed`, its configuration need not be what it was trained with.
    """
    classes = timm_classes(model)
    if not _has_head(model) or (hints.vocab is None and classes is None and _is_embedding(model)):
        model.reset_classifier(1)
        classes = Classes([])
    elif classes is None and numbered:
        classes = numbered_classes(model.num_classes)
    # A model that takes any size keeps the published one in its configuration, whatever `img_size` it was built with.
    built = get_model_input_config(model)
    config = resolve_input_data_config(model, {"input_size": built["input_size"]} if assumed else None)
    unstated = [name for name in ASSUMABLE if assumed and not (name == "size" and built["fixed_input_size"])]
    if (channels := config["input_size"][0]) in (1, 3):
        return Opened(model, classes, timm_steps(config, unstated))
    if hints.transform is None:
        raise MVCNError(
            f"this model takes {channels} input channels, and a photo has 3, or 1 as grey: "
            f"in Python, pass a `transform=` that makes all {channels} from a PIL image"
        )
    return Opened(model, classes, None)


def timm_classes(model: Any) -> Classes | None:
    """The classes that a timm model's configuration lists or implies."""
    count = getattr(model, "num_classes", 0)
    labels = model.pretrained_cfg.get("label_names")
    if isinstance(labels, Mapping):
        labels = [labels.get(str(row), labels.get(row, f"class {row}")) for row in range(count)]
    if labels and len(labels) == count:
        return named_classes(labels)
    subset = infer_imagenet_subset(model)
    return imagenet_classes(subset) if subset else None


def create_model(name: str, pretrained: bool, **options: Any) -> nn.Module:
    """`timm.create_model`, with a plain message for a misspelt name and for weights that are out of reach."""
    if not name.startswith(("hf-hub:", "hf_hub:")):
        _check_name(name)
    try:
        if not (pretrained and (file := _cached_weights(name))):
            return timm.create_model(name, pretrained=pretrained, **options)
        overlay = {**(options.pop("pretrained_cfg_overlay", None) or {}), "file": str(file), "custom_load": False}
        model: Any = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
        model.pretrained_cfg.pop("file", None)  # or the path would travel in `learn.export`
        return model
    except Exception as error:  # the hub's client and its HTTP library have no common base
        if not pretrained:
            raise
        raise MVCNError(
            f"could not download or load the weights of {name} ({briefly(error)}): "
            "check the connection, or pass the folder of a saved model"
        ) from error


def _cached_weights(name: str) -> Path | None:
    """The file of a timm name's weights, where only the cache can give it."""
    config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    if config is None or not config.hf_hub_id or config.hf_hub_filename:
        return None
    place = Published(config.hf_hub_id)
    return None if (cached := place.or_cached(WEIGHTS)) is place else cached.file(WEIGHTS)


def _has_head(model: Any) -> bool:
    found = model.get_classifier() if hasattr(model, "get_classifier") else model
    parts = found if isinstance(found, tuple) else (found,)
    return any(next(part.parameters(), None) is not None for part in parts if part is not None)


def _is_embedding(model: Any) -> bool:
    """Whether the head is a published projection, as CLIP's is. Their widths divide by 128; no label set's does."""
    config = model.pretrained_cfg
    name = f"{config.get('architecture')}.{config.get('tag')}"
    if name not in timm.list_pretrained(name):
        return False
    published: Any = timm.get_pretrained_cfg(name)
    return model.num_classes == published.num_classes and model.num_classes % 128 == 0


def _check_name(name: str) -> None:
    known = timm.list_pretrained() if "." in name else timm.list_models()
    is_unlisted_alias = "." not in name and timm.is_model(name)
    if name not in known and not is_unlisted_alias:
        near = get_close_matches(name.lower(), known)
        hint = f"did you mean {', '.join(near)}?" if near else "`timm.list_models()` lists the names"
        raise MVCNError(f"{name!r} is neither a folder nor a timm model: {hint}")
