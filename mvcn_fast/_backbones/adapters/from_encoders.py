"""The `transformers` backbones for which it has no classifier: DINOv3, and CLIP or SigLIP without their text half."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvcn_fast._backbones.adapters import Adapter, CannotWrite, Hints, Opened
from mvcn_fast._backbones.adapters.from_image_text import described, on_square_grid
from mvcn_fast._backbones.adapters.from_transformers import checked_config, own_processor, processor_of, quiet_library
from mvcn_fast._backbones.classes import Classes, named_classes
from mvcn_fast._backbones.describing import steps_for
from mvcn_fast._backbones.files import CONFIG, WEIGHTS, read_tensors, write_json, write_tensors
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.published import Published
from mvcn_fast._common.errors import MVCNError, briefly

_TYPES = ("dinov3_vit", "dinov3_convnext", "clip_vision_model", "siglip_vision_model", "siglip2_vision_model")
_PROJECTED = "CLIPVisionModelWithProjection"


class ImageEncoder(nn.Module):
    """A linear head on such a model's embedding, of length 1."""

    def __init__(self, model: Any, classes: int = 1) -> None:
        super().__init__()
        if not getattr(config := model.config, "vision_use_head", True):
            raise MVCNError("this SigLIP lacks the pooling head that gives its embedding: use the whole model")
        for part in model.modules():  # or a folder's path would travel in what is saved
            if hasattr(part, "name_or_path"):
                part.name_or_path = part.config.name_or_path = ""
        width = getattr(config, "hidden_size", None) or config.hidden_sizes[-1]
        self.model = model
        self.classifier = nn.Linear(config.projection_dim if self.is_projected else width, classes)

    @property
    def is_projected(self) -> bool:
        return hasattr(self.model, "visual_projection")

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images)
        return self.classifier(F.normalize(output.image_embeds if self.is_projected else output.pooler_output))


class EncoderAdapter(Adapter):
    order = 27

    def open(self, source: Any, hints: Hints) -> Opened | None:
        if isinstance(source, nn.Module):
            if getattr(getattr(source, "config", None), "model_type", None) not in _TYPES:
                return None
            with quiet_library() as library:
                if type(source).__name__ not in (_PROJECTED, library.MODEL_MAPPING[type(source.config)].__name__):
                    return None  # the user's own class round one
                return _opened(source.float(), processor_of(source, hints, library), library)
        if (place := Published.at(source)) is None:
            return None
        config = (place := place.or_cached()).json(CONFIG)
        if "image_encoder" in config and isinstance(source, Path):
            return _of_saved(config, read_tensors(source / WEIGHTS))
        is_ours = config.get("model_type") in _TYPES and not place.file("adapter_config.json")
        return _of_published(place, hints) if is_ours else None

    def write(self, classifier: LabelledNetwork, folder: Path) -> bool:
        if not isinstance(network := classifier.network, ImageEncoder):
            return False
        if steps_for(classifier.preprocessing) is None:
            raise CannotWrite("its transforms are more than a resize, a crop and a normalisation")
        config = {**network.model.config.to_dict(), "architectures": [type(network.model).__name__]}
        write_json(folder / CONFIG, {"label_names": list(classifier.classes.names), "image_encoder": config})
        write_tensors(folder / WEIGHTS, network.state_dict())
        return True


ADAPTER = EncoderAdapter()


def _of_published(place: Published, hints: Hints) -> Opened:
    place.fetch_weights()
    options = {"revision": place.revision, "use_safetensors": place.has_safetensors(hints.trust_pickle)}
    with quiet_library() as library:
        try:
            model = _built(checked_config(place, library), library, place.name, **options)
        except OSError as error:
            raise MVCNError(f"transformers could not load {place.name} ({briefly(error)})") from error
        return _opened(model, own_processor(place.name, hints, library, revision=place.revision), library)


def _of_saved(saved: dict[str, Any], weights: dict[str, Tensor]) -> Opened:
    own = {key.removeprefix("model."): tensor for key, tensor in weights.items() if key.startswith("model.")}
    with quiet_library() as library:
        model = _built(library.AutoConfig.for_model(**saved["image_encoder"]), library, None, state_dict=own)
    network = ImageEncoder(model, len(saved["label_names"]))
    network.classifier.load_state_dict({name: weights[f"classifier.{name}"] for name in ("weight", "bias")})
    return Opened(network, named_classes(saved["label_names"]), None)


def _opened(model: Any, processor: Any, library: Any) -> Opened:
    if model.config.model_type == "siglip2_vision_model":
        vision, weights, processor = on_square_grid(model.config, model.state_dict(), processor, library)
        model = _built(library.SiglipVisionConfig(**vision), library, None, state_dict=weights)
    return Opened(ImageEncoder(model), Classes([]), described(processor))


def _built(config: Any, library: Any, name: str | None, **options: Any) -> Any:
    is_projected = _PROJECTED in (config.architectures or ())
    kind = getattr(library, _PROJECTED) if is_projected else library.MODEL_MAPPING[type(config)]
    model, info = kind.from_pretrained(name, config=config, dtype=torch.float32, output_loading_info=True, **options)
    if missing := sorted(info["missing_keys"]):
        raise MVCNError(f"{name or 'the model'} lacks some of its weights, such as {missing[0]}")
    if own := sorted(key for key in info["unexpected_keys"] if not key.startswith(("text", "visual_", "logit_"))):
        raise MVCNError(
            f"{name} has layers of its own making ({own[0]}), whose code is not saved: "
            "load the model in Python, and pass that object"
        )
    return model
