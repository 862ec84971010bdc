"""The models of `transformers`, which is an optional extra: by hub name, as a folder, or as a module."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor, nn

from mvcn_fast._backbones.adapters import Adapter, CannotWrite, Hints, Opened, from_timm
from mvcn_fast._backbones.classes import Classes, imagenet_classes, named_classes, numbered_classes
from mvcn_fast._backbones.describing import timm_config
from mvcn_fast._backbones.files import CONFIG, WEIGHTS, read_json, write_json
from mvcn_fast._backbones.layers import MULTI_LABEL_REASON, LinearHead
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.preprocessing import Transformed, probe_image
from mvcn_fast._backbones.published import Published
from mvcn_fast._backbones.wrappers import merged
from mvcn_fast._common.errors import MVCNError, briefly

_ADAPTER_CONFIG = "adapter_config.json"
_IN_PYTHON = "load the model in Python, and pass that object"
_MARKED_MULTI_LABEL = (
    "this model's `problem_type` is multi-label. transformers also sets that after training with MixUp or soft "
    'labels: if each photo has one label, change it to "single_label_classification" in config.json or `model.config`'
)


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

    @property
    def is_grey(self) -> bool:
        return getattr(self.model.config, "num_channels", 3) == 1

    @property
    def why_fixed(self) -> str | None:
        """Why it may predict, but not be changed."""
        model: Any = self.model
        is_marked = model.config.problem_type == "multi_label_classification" and model.config.num_labels > 1
        return (
            f"{_MARKED_MULTI_LABEL}. Otherwise it takes no classes, since {MULTI_LABEL_REASON}" if is_marked else None
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images)[0]


@dataclass(frozen=True, eq=False)
class Processed:
    processor: Any
    grey: bool = False

    def __call__(self, image: Image.Image) -> Tensor:
        if self.grey:
            return self.processor(image.convert("L"), do_convert_rgb=False, return_tensors="pt")["pixel_values"][0]
        return self.processor(image, return_tensors="pt")["pixel_values"][0]


class TransformersAdapter(Adapter):
    order = 30

    def open(self, source: Any, hints: Hints) -> Opened | None:
        if isinstance(source, TransformersNetwork):
            return _opened(source.model, source.processor)
        if isinstance(source, nn.Module):
            if not any(kind.__name__ == "PreTrainedModel" for kind in type(source).__mro__):
                return None
            with quiet_library() as library:
                return _opened(_with_head(source, library), processor_of(source, hints, library))
        if (place := Published.at(source)) is None:
            return None
        config = (place := place.or_cached()).json(CONFIG)
        if ("model_type" in config and "architecture" not in config) or (not config and place.file(_ADAPTER_CONFIG)):
            return _load(place, hints)
        if isinstance(source, Path):
            return None
        if Path(place.name).is_dir() and hints.pretrained:  # in the cache
            return from_timm.ADAPTER.open(Path(place.name), hints)
        if hints.pretrained and config:
            place.has_safetensors(hints.trust_pickle)
        return from_timm.ADAPTER.open(f"hf-hub:{Published.at(source)}", hints)

    def relabel(self, network: nn.Module, names: Sequence[str]) -> None:
        if isinstance(network, TransformersNetwork):
            model: Any = network.model
            if model.config.num_labels == 1:  # its one logit has become two
                model.config.problem_type = None
            model.config.id2label = dict(enumerate(names))
            model.config.label2id = {name: row for row, name in enumerate(names)}
            model.num_labels = len(names)

    def write(self, classifier: LabelledNetwork, folder: Path) -> bool:
        network: Any = classifier.network
        if not isinstance(network, TransformersNetwork):
            return False
        with quiet_library() as library:
            _processor_for(classifier, network, library).save_pretrained(folder)
            try:
                network.model.save_pretrained(folder)  # type: ignore[operator]
            except SafetensorError as error:  # which is how it reports a full disk
                raise OSError(briefly(error)) from error
        names = classifier.classes.names
        labels = {"id2label": dict(enumerate(names)), "label2id": {name: row for row, name in enumerate(names)}}
        write_json(folder / CONFIG, {**read_json(folder / CONFIG), **labels})
        return True


ADAPTER = TransformersAdapter()


@contextmanager
def quiet_library() -> Iterator[Any]:
    """`transformers`, without its bars and its notes on the weights that a backbone lacks."""
    if find_spec("transformers") is None:
        raise MVCNError("this is a transformers model, which needs that library: `pip install 'transformers>=5'`")
    import transformers
    from transformers.utils import logging

    # transformers would ask an outside service to convert a hub model's .bin, and so send it the model's name.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "true"
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


def _load(place: Published, hints: Hints) -> Opened:
    place.fetch_weights()
    with quiet_library() as library:
        try:
            base = _base_of(place, hints) if place.file(_ADAPTER_CONFIG) else place
            config = checked_config(place if place.file(CONFIG) else base, library)
            if base is place:
                model, has_head, is_named = _model(place, config, hints, library)
            else:
                model, has_head, is_named = _adapted_model(place, base, config, hints, library)
            home = place if place.file("preprocessor_config.json") or place.file("processor_config.json") else base
            processor = own_processor(home.name, hints, library, revision=home.revision)
        except OSError as error:
            raise MVCNError(f"transformers could not load {place.name} ({briefly(error)})") from error
    opened = _opened(merged(model), processor, has_head)
    return opened if is_named else replace(opened, classes=None)


def checked_config(place: Published, library: Any) -> Any:
    raw = place.json(CONFIG)
    is_known = raw.get("model_type") in library.CONFIG_MAPPING
    if "auto_map" in raw and not (is_known and all(hasattr(library, name) for name in raw.get("architectures") or ())):
        raise MVCNError(f"{place.name} needs custom code, which is never run: if you trust it, {_IN_PYTHON}")
    if not is_known:
        raise MVCNError(
            f"transformers {library.__version__} does not know the model type {raw.get('model_type')!r} "
            f"of {place.name}: a later release may"
        )
    return library.AutoConfig.from_pretrained(place.name, revision=place.revision, trust_remote_code=False)


def _model(place: Published, config: Any, hints: Hints, library: Any) -> tuple[Any, bool, bool]:
    """The classifier, whether the weights hold its head, and whether the configuration names that head's classes."""
    saved_as = next((each for each in config.architectures or () if "ForImageClassification" in each), "")
    model, info = (getattr(library, saved_as, None) or _classifier_kind(config, library)).from_pretrained(
        place.name,
        revision=place.revision,
        config=config,
        dtype=torch.float32,
        use_safetensors=place.has_safetensors(hints.trust_pickle),
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    reshaped = {key: shape[0] for key, shape, _ in info["mismatched_keys"]}
    _check_backbone(place.name, [*info["missing_keys"], *reshaped])
    if (count := max(reshaped.values(), default=config.num_labels)) != config.num_labels:  # a head replaced by hand
        config.num_labels = count
        return _model(place, config, hints, library)[0], True, False
    is_headless = bool(info["missing_keys"])
    unused = [key for key in info["unexpected_keys"] if "classifier" in key or (saved_as and is_headless)]
    if own := sorted([*reshaped, *unused]):
        raise MVCNError(f"{place.name} has a head of its own making ({own[0]}), whose code is not saved: {_IN_PYTHON}")
    return model, not is_headless, True


def _base_of(place: Published, hints: Hints) -> Published:
    """The model that a peft adapter adapts. One that lies beside the adapter is loaded with it."""
    if find_spec("peft") is None:
        raise MVCNError(
            f"{place.name} holds a peft adapter, such as LoRA, which needs that library: `pip install peft`"
        )
    place.has_safetensors(hints.trust_pickle, "adapter_model")
    if place.file(CONFIG) and any(map(place.file, (WEIGHTS, f"{WEIGHTS}.index.json", "pytorch_model.bin"))):
        return place
    settings = place.json(_ADAPTER_CONFIG)
    if (base := Published.at(name := settings.get("base_model_name_or_path") or "?")) is None:
        raise MVCNError(
            f"{place.name} holds only an adapter, and its base model ({name}) is not here: "
            f"correct `base_model_name_or_path` in its {_ADAPTER_CONFIG}, or merge the two with `merge_and_unload()`"
        )
    return replace(base, revision=settings.get("revision")).or_cached()


def _adapted_model(
    place: Published, base: Published, config: Any, hints: Hints, library: Any
) -> tuple[Any, bool, bool]:
    """As `_model`. An adapter may bring a head for other classes than its base's, and seldom brings their names."""
    from peft import PeftModel, load_peft_weights

    weights = load_peft_weights(place.name, device="cpu", revision=place.revision)
    count = next((len(weights[key]) for key in weights if re.search(r"classifier(\.\d+)?\.weight$", key)), 0)
    model, has_head, _ = _model(base, checked_config(base, library), hints, library)
    is_named = not count or (count == config.num_labels and (has_head or place.file(CONFIG) is not None))
    if count:
        layers = [name for name, part in model.named_modules() if "classifier" in name and isinstance(part, nn.Linear)]
        LinearHead(model, layers).resize(count)
        model.config.id2label = config.id2label if is_named else dict(enumerate(numbered_classes(count).names))
    return PeftModel.from_pretrained(model, place.name, revision=place.revision), has_head or count > 0, is_named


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


def processor_of(model: Any, hints: Hints, library: Any) -> Any:
    if isinstance(hints.transform, library.BaseImageProcessor):
        return hints.transform
    if not model.name_or_path:
        return None
    return own_processor(Published(model.name_or_path).or_cached().name, hints, library)


def own_processor(name: str, hints: Hints, library: Any, **options: Any) -> Any:
    try:
        return library.AutoImageProcessor.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        if hints.transform is not None:
            return None
        cause = "no image processor" if isinstance(error, OSError) else "an image processor of custom or unknown code"
        raise MVCNError(
            f"{name} has {cause}: save one of transformers' beside the model, or in Python pass it as `transform=`"
        ) from error


def _opened(model: Any, processor: Any, has_classes: bool = True) -> Opened:
    if not (has_classes and model.config.id2label):
        model.config.problem_type = None
    if model.config.problem_type == "regression":
        raise MVCNError("this model's `problem_type` is regression: it gives quantities, and has no classes")
    if model.config.model_type == "siglip2":
        raise MVCNError(
            "this is a NaFlex classifier, which sees each photo in its own shape, and would answer otherwise on the "
            "inputs of one size that are used here: start from the SigLIP 2 backbone, or tune one of a fixed size"
        )
    network = TransformersNetwork(model, processor)
    if network.why_fixed:
        warnings.warn(f"Each photo gets one label, though {_MARKED_MULTI_LABEL}", stacklevel=2)
    for part in model.modules():  # or a folder's path would travel in `learn.export`
        if hasattr(part, "name_or_path"):
            part.name_or_path = part.config.name_or_path = ""
    labels = [model.config.id2label[row] for row in sorted(model.config.id2label)] if has_classes else []
    preprocessing = None if processor is None else Transformed(Processed(processor, network.is_grey))
    return Opened(network, _classes(labels), preprocessing)


def _classes(labels: Sequence[str]) -> Classes:
    """The model's own names. ImageNet's, such as "tench, Tinca tinca", are also found as timm names them."""
    if len(labels) == 1000:
        known = imagenet_classes()
        if sum(row in known.rows(label.split(",")[0]) for row, label in enumerate(labels)) > 900:
            ids = [alias for alias in known.aliases if re.fullmatch(r"n\d{8}", alias)]
            own, short = named_classes(labels, ids), {name: [row] for row, name in enumerate(known.names)}
            return replace(own, aliases={**short, **known.aliases, **own.aliases})
    return named_classes(labels)


def _processor_for(classifier: LabelledNetwork, network: TransformersNetwork, library: Any) -> Any:
    """The model's own image processor or, where other transforms took its place, one that does as they do."""
    own = Processed(network.processor, network.is_grey)
    if own.processor is not None and torch.equal(own(probe_image(classifier.photo_size)), classifier.example()[0]):
        return own.processor
    config = timm_config(classifier.preprocessing, classifier.photo_size)
    if config is None:
        raise CannotWrite("no image processor does what its transforms do")
    height, width = config["input_size"][1:]
    resized = {"height": int(height / config["crop_pct"]), "width": int(width / config["crop_pct"])}
    return library.BitImageProcessor(
        size=resized if config["crop_mode"] == "squash" else {"shortest_edge": min(resized.values())},
        crop_size={"height": height, "width": width},
        resample=Image.Resampling[config["interpolation"].upper()],
        image_mean=list(config["mean"]),
        image_std=list(config["std"]),
        do_convert_rgb=not network.is_grey,
    )
