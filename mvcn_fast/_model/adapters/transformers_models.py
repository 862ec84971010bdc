"""The models of `transformers`, which is an optional extra: by hub name, as a folder, or as a module."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor, nn

from mvcn_fast._errors import MVCNError, briefly
from mvcn_fast._model.adapters import Adapter, CannotWrite, Hints, Opened, timm_models
from mvcn_fast._model.classes import Classes, imagenet_classes, named_classes
from mvcn_fast._model.describing import timm_config
from mvcn_fast._model.files import CONFIG, config_of, read_json, write_json
from mvcn_fast._model.layers import MULTI_LABEL_REASON
from mvcn_fast._model.network import LabelledNetwork
from mvcn_fast._model.preprocessing import Transformed, probe_image

_HUB_NAME = re.compile(r"(?:hf[-_]hub:)?(?P<repository>\w[\w.-]*/[\w.-]+)(?:@(?P<revision>.+))?")


class TransformersNetwork(nn.Module):
    """A `transformers` classifier, which is `model`, as a function from a tensor to a tensor."""

    def __init__(self, model: nn.Module, processor: Any) -> None:
        super().__init__()
        self.model, self.processor = model, processor

    @property
    def pooled_width(self) -> int:
        """Where the head sees more than the pooled output, as DINOv2's does, how many of its inputs are that."""
        model: Any = self.model
        return model.config.hidden_size if "dinov2" in model.config.model_type else 0

    def forward(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images)[0]


@dataclass(frozen=True, eq=False)
class Processed:
    processor: Any

    def __call__(self, image: Image.Image) -> Tensor:
        return self.processor(image, return_tensors="pt")["pixel_values"][0]


class TransformersAdapter(Adapter):
    order = 30

    def open(self, source: Any, hints: Hints) -> Opened | None:
        if isinstance(source, TransformersNetwork):
            return _opened(source.model, source.processor)
        if isinstance(source, nn.Module):
            if not any(kind.__name__ == "PreTrainedModel" for kind in type(source).__mro__):
                return None
            with _quiet_library() as library:
                return _opened(_with_head(source, library), _processor_of(source, hints, library))
        if isinstance(source, Path):
            config = config_of(source)
            is_ours = "model_type" in config and "architecture" not in config
            return _load(str(source), hints, use_safetensors=None if hints.trust_pickle else True) if is_ours else None
        if not (name := _HUB_NAME.fullmatch(source)):
            return None
        if "model_type" in (config := _hub_config(source, name)) and "architecture" not in config:
            return _load(name["repository"], hints, revision=name["revision"])
        return timm_models.ADAPTER.open("hf-hub:" + source[name.start("repository") :], hints)

    def relabel(self, network: nn.Module, names: Sequence[str]) -> None:
        if isinstance(network, TransformersNetwork):
            model: Any = network.model
            model.config.id2label = dict(enumerate(names))
            model.config.label2id = {name: row for row, name in enumerate(names)}
            model.num_labels = len(names)

    def write(self, classifier: LabelledNetwork, folder: Path) -> dict[str, Any] | None:
        network: Any = classifier.network
        if not isinstance(network, TransformersNetwork):
            return None
        with _quiet_library() as library:
            _processor_for(classifier, network.processor, library).save_pretrained(folder)
            try:
                network.model.save_pretrained(folder)  # type: ignore[operator]
            except SafetensorError as error:  # which is how it reports a full disk
                raise OSError(briefly(error)) from error
        names = classifier.classes.names
        labels = {"id2label": dict(enumerate(names)), "label2id": {name: row for row, name in enumerate(names)}}
        write_json(folder / CONFIG, {**read_json(folder / CONFIG), **labels})
        return {"format_version": 2}


ADAPTER = TransformersAdapter()


@contextmanager
def _quiet_library() -> Iterator[Any]:
    """`transformers`, without its bars and its notes on the weights that a backbone lacks."""
    if find_spec("transformers") is None:
        raise MVCNError("this is a transformers model, which needs that library: `pip install 'transformers>=5'`")
    import transformers
    from transformers.utils import logging

    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


def _hub_config(source: str, name: re.Match[str]) -> dict[str, Any]:
    try:
        return read_json(Path(hf_hub_download(name["repository"], CONFIG, revision=name["revision"])))
    except Exception as error:  # the hub's client and its HTTP library have no common base
        raise MVCNError(
            f"{source} is no folder here, and the Hugging Face hub did not give a model of that name "
            f"({briefly(error)}): check the name and the connection"
        ) from error


def _load(name: str, hints: Hints, revision: str | None = None, **options: Any) -> Opened:
    place = {"revision": revision, "trust_remote_code": False}
    with _quiet_library() as library:
        try:
            config = library.AutoConfig.from_pretrained(name, **place)
            saved_as = next((each for each in config.architectures or () if "ForImageClassification" in each), "")
            kind = getattr(library, saved_as, None) or _classifier_kind(config, library)
            model, info = kind.from_pretrained(name, dtype=torch.float32, output_loading_info=True, **place, **options)
            processor = _own_processor(name, hints, library, **place)
        except OSError as error:
            raise MVCNError(
                f"transformers could not load {name} ({briefly(error)}). "
                "Weights in a pytorch_model.bin need `trust_pickle=True` or `--trust-pickle`"
            ) from error
    _check_backbone(name, info["missing_keys"])
    return _opened(model, processor, has_classes=not info["missing_keys"])


def _classifier_kind(config: Any, library: Any) -> Any:
    if type(config) not in library.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise MVCNError(f"transformers has no image classifier for a model of the type {config.model_type!r}")
    kinds = library.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING[type(config)]
    return kinds[0] if isinstance(kinds, tuple) else kinds


def _with_head(model: Any, library: Any) -> Any:
    """A backbone goes into the classifier that `transformers` has for it, which gets no labels."""
    if "ForImageClassification" in "".join(kind.__name__ for kind in type(model).__mro__):
        return model
    whole = _classifier_kind(model.config, library)(model.config)
    _check_backbone(type(model).__name__, whole.base_model.load_state_dict(model.base_model.state_dict(), False)[0])
    whole.config.id2label = {}
    return whole


def _check_backbone(name: str, missing: Sequence[str]) -> None:
    if lacking := sorted(key for key in missing if "classifier" not in key):
        raise MVCNError(f"{name} lacks weights that its image classifier needs, such as {lacking[0]}")


def _processor_of(model: Any, hints: Hints, library: Any) -> Any:
    if isinstance(hints.transform, library.BaseImageProcessor):
        return hints.transform
    if not model.name_or_path:
        return None
    return _own_processor(model.name_or_path, hints, library, trust_remote_code=False)


def _own_processor(name: str, hints: Hints, library: Any, **options: Any) -> Any:
    try:
        return library.AutoImageProcessor.from_pretrained(name, **options)
    except OSError as error:
        if hints.transform is not None:
            return None
        raise MVCNError(
            f"{name} has no image processor: save one beside the model, or in Python pass it as `transform=`"
        ) from error


def _opened(model: Any, processor: Any, has_classes: bool = True) -> Opened:
    if model.config.problem_type == "multi_label_classification":
        raise MVCNError(f"this model is multi-label: {MULTI_LABEL_REASON}")
    for part in model.modules():  # or a folder's path would travel in `learn.export`
        if hasattr(part, "name_or_path"):
            part.name_or_path = part.config.name_or_path = ""
    labels = [model.config.id2label[row] for row in sorted(model.config.id2label)] if has_classes else []
    preprocessing = None if processor is None else Transformed(Processed(processor))
    return Opened(TransformersNetwork(model, processor), _classes(labels), preprocessing)


def _classes(labels: Sequence[str]) -> Classes:
    """The model's own names. ImageNet's, such as "tench, Tinca tinca", are also found as timm names them."""
    if len(labels) == 1000:
        known = imagenet_classes()
        if sum(row in known.rows(label.split(",")[0]) for row, label in enumerate(labels)) > 900:
            ids = [alias for alias in known.aliases if re.fullmatch(r"n\d{8}", alias)]
            own, short = named_classes(labels, ids), {name: [row] for row, name in enumerate(known.names)}
            return replace(own, aliases={**short, **known.aliases, **own.aliases})
    return named_classes(labels)


def _processor_for(classifier: LabelledNetwork, own: Any, library: Any) -> Any:
    """The model's own image processor or, where other transforms took its place, one that does as they do."""
    if own is not None and torch.equal(Processed(own)(probe_image(classifier.photo_size)), classifier.example()[0]):
        return own
    config = timm_config(classifier.preprocessing, classifier.photo_size)
    if config is None or config["input_size"][0] != 3:
        raise CannotWrite("no image processor does what its transforms do")
    height, width = config["input_size"][1:]
    resized = {"height": int(height / config["crop_pct"]), "width": int(width / config["crop_pct"])}
    return library.BitImageProcessor(
        size=resized if config["crop_mode"] == "squash" else {"shortest_edge": min(resized.values())},
        crop_size={"height": height, "width": width},
        resample=Image.Resampling[config["interpolation"].upper()],
        image_mean=list(config["mean"]),
        image_std=list(config["std"]),
    )
