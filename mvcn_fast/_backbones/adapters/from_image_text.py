"""The `transformers` models of images and text, such as SigLIP and CLIP, as backbones that hold the image half."""

import hashlib
from dataclasses import replace
from functools import partial
from math import isqrt
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvcn_fast._backbones.adapters import Adapter, CannotWrite, Hints, Opened
from mvcn_fast._backbones.adapters.from_transformers import Processed, checked_config, own_processor, quiet_library
from mvcn_fast._backbones.classes import Classes, named_classes
from mvcn_fast._backbones.describing import steps_for
from mvcn_fast._backbones.files import CONFIG, WEIGHTS, config_of, read_tensors, write_json, write_tensors
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.preprocessing import Preprocessing, Steps, Transformed
from mvcn_fast._backbones.published import Published
from mvcn_fast._backbones.text_encoder import TextEncoder
from mvcn_fast._common.errors import MVCNError, briefly

IMAGE, TEXT = "vis", "text"  # how the names of each half's parts begin: vision_model, visual_projection, text_model


class ImageHalf(nn.Module):
    """A linear head on the image embedding, of length 1, of a model of images and text."""

    def __init__(self, model: Any, hub_name: str | None, classes: int = 1) -> None:
        super().__init__()
        self.model, self.hub_name, self.digest = model, hub_name, _digest(model)
        width = getattr(model.config, "projection_dim", None) or model.config.vision_config.hidden_size
        self.classifier = nn.Linear(width, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(F.normalize(self.model.get_image_features(pixel_values=images).pooler_output))


class ImageTextAdapter(Adapter):
    order = 25  # transformers' own classifiers for these models average the patches, which leaves the text's space

    def open(self, source: Any, hints: Hints) -> Opened | None:
        if hasattr(source, "get_image_features") and hasattr(source, "get_text_features"):
            return _of_object(source, hints)
        if isinstance(source, nn.Module) or (place := Published.at(source)) is None:
            return None
        at_hand = place.or_cached()
        if "image_half" in (config := at_hand.json(CONFIG)) and isinstance(source, Path):
            return _of_saved(source)
        is_classifier = any("ForImageClassification" in name for name in config.get("architectures") or ())
        if is_classifier or not {"text_config", "vision_config"} <= config.keys():
            return None
        return None if at_hand.file("adapter_config.json") else _of_published(place, at_hand, hints)

    def write(self, classifier: LabelledNetwork, folder: Path) -> bool:
        if not isinstance(network := classifier.network, ImageHalf):
            return False
        if steps_for(classifier.preprocessing) is None:
            raise CannotWrite("its transforms are more than a resize, a crop and a normalisation")
        half = {"config": network.model.config.to_dict(), "hub_name": network.hub_name}
        write_json(folder / CONFIG, {"label_names": list(classifier.classes.names), "image_half": half})
        write_tensors(folder / WEIGHTS, network.state_dict())
        return True


ADAPTER = ImageTextAdapter()


def image_half_of(network: nn.Module) -> ImageHalf | None:
    return next((part for part in network.modules() if isinstance(part, ImageHalf)), None)


def text_encoder_of(network: nn.Module) -> TextEncoder | None:
    """Return the encoder for a stored backbone with an image half, which can name only a model on the hub."""
    if (half := image_half_of(network)) is None:
        return None
    return TextEncoder(Published.at(half.hub_name) if half.hub_name else None, _text_half)


def _text_half(place: Published, trust_pickle: bool = False, model: Any = None) -> tuple[Any, Any]:
    """Return its processor, and its weights unless they came with an object."""
    place = place.or_cached("tokenizer_config.json")
    place.file("config.json")  # raises where the model cannot be reached
    if not place.file("tokenizer_config.json"):  # transformers would make up a tokenizer that knows no words
        raise MVCNError("its tokenizer (tokenizer_config.json) is missing")
    with quiet_library() as library:
        processor = library.AutoProcessor.from_pretrained(place.name, revision=place.revision, trust_remote_code=False)
    return processor, model or load_half(place, TEXT, trust_pickle)


def load_half(place: Published, half: str, trust_pickle: bool) -> Any:
    """The `IMAGE` or the `TEXT` half of a published model."""
    place.fetch_weights()
    options = {"revision": place.revision, "use_safetensors": place.has_safetensors(trust_pickle)}
    with quiet_library() as library:
        try:
            return _built(checked_config(place, library), half, library, place.name, **options)
        except OSError as error:
            raise MVCNError(f"transformers could not load {place.name} ({briefly(error)})") from error


def _of_published(place: Published, at_hand: Published, hints: Hints) -> Opened | None:
    with quiet_library() as library:
        if not hasattr(library.MODEL_MAPPING.get(type(checked_config(at_hand, library)), None), "get_text_features"):
            return None  # such as a model that writes about images
    is_folder = Path(place.name).is_dir()
    opened = _opened(load_half(at_hand, IMAGE, hints.trust_pickle), at_hand, hints, None if is_folder else str(place))
    return _with_text_half(opened, place, trust_pickle=hints.trust_pickle)


def _of_object(model: Any, hints: Hints) -> Opened:
    """It may have been tuned since it was loaded, so its name stands only for its processor."""
    place = Published(model.name_or_path) if model.name_or_path else None
    model.float().eval()
    opened = _opened(_only(IMAGE, model), place and place.or_cached(), hints, None)
    return _with_text_half(opened, place, model=_only(TEXT, model).cpu()) if place else opened


def _of_saved(folder: Path) -> Opened:
    saved, weights = config_of(folder), read_tensors(folder / WEIGHTS)
    own = {key.removeprefix("model."): tensor for key, tensor in weights.items() if key.startswith("model.")}
    with quiet_library() as library:
        config = library.AutoConfig.for_model(**saved["image_half"]["config"])
        model = _built(config, IMAGE, library, None, state_dict=own)
    network = ImageHalf(_unnamed(model), saved["image_half"]["hub_name"], len(saved["label_names"]))
    network.classifier.load_state_dict({name: weights[f"classifier.{name}"] for name in ("weight", "bias")})
    return Opened(network, named_classes(saved["label_names"]), None)


def _opened(model: Any, place: Published | None, hints: Hints, hub_name: str | None) -> Opened:
    with quiet_library() as library:
        processor = place and own_processor(place.name, hints, library, revision=place.revision)
        if model.config.model_type == "siglip2":
            own = model.config.vision_config
            vision, weights, processor = on_square_grid(own, model.state_dict(), processor, library)
            model = _built(library.SiglipConfig(vision_config=vision), IMAGE, library, None, state_dict=weights)
    return Opened(ImageHalf(_unnamed(model), hub_name), Classes([]), described(processor))


def _with_text_half(opened: Opened, place: Published, **options: Any) -> Opened:
    if Path(place.name).is_dir():  # the working directory may change before a name is read
        place = replace(place, name=str(Path(place.name).resolve()))
    return replace(opened, past={"text_encoder": TextEncoder(place, partial(_text_half, **options))})


def described(processor: Any) -> Preprocessing | None:
    """As the steps that a folder will hold, so that saving changes no feature."""
    if processor is None:
        return None
    preprocessing = Transformed(Processed(processor))
    return Steps(steps) if (steps := steps_for(preprocessing)) else preprocessing


def _built(config: Any, half: str, library: Any, name: str | None, **options: Any) -> Any:
    """One half with its weights. The other's tower is dropped before it gets any, and so takes no memory."""
    kind = library.MODEL_MAPPING[type(config)]

    def init(model: Any, config: Any) -> None:
        kind.__init__(model, config)
        delattr(model, "text_model" if half == IMAGE else "vision_model")

    halved: Any = type(kind.__name__, (kind,), {"__init__": init, "__module__": kind.__module__})
    model, info = halved.from_pretrained(name, config=config, dtype=torch.float32, output_loading_info=True, **options)
    if missing := sorted(key for key in info["missing_keys"] if key.startswith(half)):
        raise MVCNError(f"{name or 'the model'} lacks some of its weights, such as {missing[0]}")
    model.__class__ = kind  # which a pickle can name
    return _only(half, model)


def _only(half: str, model: Any) -> Any:
    """A shallow copy without the other half, and without the temperature that joins the two."""
    result = object.__new__(type(model))
    parts = {name: part for name, part in model.named_children() if name.startswith(half)}
    vars(result).update(vars(model), _modules=parts, _parameters={})
    return result


def on_square_grid(config: Any, weights: dict[str, Tensor], processor: Any, library: Any) -> tuple[Any, Any, Any]:
    """SigLIP 2's NaFlex models take a list of patches. On their own square grid, they compute what SigLIP does.

    Return SigLIP's vision configuration, weights and processor.
    """
    vision = config.to_dict()
    patch, key = vision["patch_size"], next(key for key in weights if key.endswith("patch_embedding.weight"))
    side = isqrt(vision.pop("num_patches")) * patch
    weights[key] = weights[key].unflatten(1, (patch, patch, -1)).permute(0, 3, 1, 2).contiguous()
    del vision["model_type"]
    if processor is not None:
        kept = {name: getattr(processor, name) for name in ("image_mean", "image_std", "resample")}
        processor = library.SiglipImageProcessor(size={"height": side, "width": side}, **kept)
    return {**vision, "image_size": side}, weights, processor


def _unnamed(model: Any) -> Any:
    """Or a folder's path would travel in what is saved."""
    for config in (model.config, model.config.text_config, model.config.vision_config):
        config.name_or_path = ""
    for part in model.modules():
        if hasattr(part, "name_or_path"):
            part.name_or_path = part.config.name_or_path = ""
    return model


def _digest(model: nn.Module) -> str:
    """Tells models apart by the first values of each weight."""
    values = torch.cat([weight.detach().flatten()[:256].cpu() for _, weight in sorted(model.named_parameters())])
    return hashlib.sha256(values.numpy().tobytes()).hexdigest()
