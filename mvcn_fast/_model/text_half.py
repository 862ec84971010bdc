"""Embed class names with the text half of a model of images and text, which no network holds."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvcn_fast._errors import MVCNError, briefly
from mvcn_fast._model.adapters.image_text_models import TEXT, TEXT_HALVES, TextHalf, image_half_of, load_half
from mvcn_fast._model.adapters.transformers_models import quiet_library
from mvcn_fast._model.published import SHORT_NAMES, Published
from mvcn_fast._progress import progress

_BATCH = 32
_GIVE = (
    "give the whole model again, as a local folder if need be, with `second_backbone=` (--second-backbone), "
    "or do without the names with `use_names=False` (--no-names)"
)


def text_source(network: nn.Module) -> str | None:
    """Where the text half of the network's image half is to be had, or None for a network without an image half.

    A hub name or a folder, or only a description if an earlier process had it from a folder or an object.
    It is for messages: a folder's path is not to be saved.
    """
    if image_half_of(network) is None:
        return None
    return str(found.place) if (found := _text_half_of(network)) else "the model that it was made from"


def embed_texts(network: nn.Module, texts: Sequence[str]) -> Tensor:
    """Embed "a photo of TEXT" in the space of the image embeddings: unit rows, shape (texts, width), on the CPU."""
    if (image_half := image_half_of(network)) is None:
        raise MVCNError('this model cannot read names: give it one of images and text, as `second_backbone="siglip"`')
    if not texts:
        return torch.empty(0, image_half.classifier.in_features)
    if (found := _text_half_of(network)) is None:
        raise MVCNError(
            "a new name needs the text half of the model of images and text, which is not saved with a classifier. "
            f"That model came from a folder or an object: {_GIVE}"
        )
    # SigLIP's tokenizer deletes punctuation, and so would make one word of "Oat-Milk".
    return _encoder(found)([re.sub("[_-]", " ", f"a photo of {text}").lower() for text in texts])


def download_size(name: str) -> int | None:
    """The bytes of a model's weights that are still to fetch: 0 if they are here, and None if they cannot be had."""
    place = Published.at(name) or Published.at(SHORT_NAMES.get(name, name))
    return place.bytes_to_fetch() if place else None


def _text_half_of(network: nn.Module) -> TextHalf | None:
    image_half: Any = image_half_of(network)
    place = Published.at(image_half.hub_name) if image_half.hub_name else None
    return TEXT_HALVES.get(image_half.digest) or (TextHalf(place) if place else None)


class _Encoder:
    """A loaded text half, with the prompts that it has embedded."""

    def __init__(self, source: TextHalf) -> None:
        self._processor = _processor_at(source.place)
        self._model = source.model or load_half(source.place, TEXT, source.trust_pickle)
        self._rows: dict[str, Tensor] = {}

    @torch.no_grad()
    def __call__(self, prompts: Sequence[str]) -> Tensor:
        new = [prompt for prompt in dict.fromkeys(prompts) if prompt not in self._rows]
        length = self._model.config.text_config.max_position_embeddings  # SigLIP pools the last position
        for batch in progress([new[at : at + _BATCH] for at in range(0, len(new), _BATCH)], "Reading the names"):
            tokens = self._processor(
                text=batch, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
            )
            rows = F.normalize(self._model.get_text_features(**tokens).pooler_output.float())
            self._rows.update(zip(batch, rows, strict=True))
        return torch.stack([self._rows[prompt] for prompt in prompts])


@cache
def _encoder(source: TextHalf) -> _Encoder:
    try:
        return _Encoder(source)
    except (MVCNError, OSError, ValueError, ImportError) as error:
        cause = error if isinstance(error, MVCNError) else briefly(error)
        raise MVCNError(f"a new name needs the text half of {source.place}: {_GIVE}. The cause: {cause}") from error


def _processor_at(place: Published) -> Any:
    place.file("config.json")  # raises where the model cannot be reached
    if not place.file("tokenizer_config.json"):  # transformers would make up a tokenizer that knows no words
        raise MVCNError("its tokenizer (tokenizer_config.json) is missing")
    with quiet_library() as library:
        return library.AutoProcessor.from_pretrained(place.name, revision=place.revision, trust_remote_code=False)
