"""Embed class names with the text half of a model of images and text, which no saved classifier holds."""

import re
import string
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._backbones.published import Published
from mvcn_fast._common.errors import MVCNError, briefly
from mvcn_fast._common.progress import progress

_BATCH = 32
_SPOKEN = {
    r"(?<=\d)(?<!\b0),(?=\d{3}\b)|'": "",
    r"(?<=\d)[.,](?=\d)": " point ",
    "%": " percent ",
    "&": " and ",
    r"\+": " plus ",
    f"[{re.escape(string.punctuation)}]": " ",
}
_GIVE = (
    "give the whole model again, as a local folder if need be, with `second_backbone=` (--second-backbone), "
    "or do without the names with `use_names=False` (--no-names)"
)


def in_words(text: str) -> str:
    """Without punctuation. SigLIP's tokenizer deletes it, and so would read "Oat-Milk" as one word and "1.5" as 15."""
    for sign, words in _SPOKEN.items():
        text = re.sub(sign, words, text)
    return " ".join(text.lower().split())


class TextEncoder:
    """It loads only when it meets a text that it has not embedded yet.

    `load` gives the processor and the text half of the model at `place`. None stands for a place that is not known.
    """

    def __init__(self, place: Published | None, load: Callable[[Published], tuple[Any, Any]]) -> None:
        self._place, self._load = place, load
        self._rows: dict[str, Tensor] = {}

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """Embed "a photo of TEXT" in the space of the image embeddings: unit rows, shape (texts, width), on the CPU."""
        prompts = [f"a photo of {in_words(text)}" for text in texts]
        new = [prompt for prompt in dict.fromkeys(prompts) if prompt not in self._rows]
        for batch in progress([new[at : at + _BATCH] for at in range(0, len(new), _BATCH)], "Reading the names"):
            processor, model = self._loaded
            length = model.config.text_config.max_position_embeddings  # SigLIP pools the last position
            tokens = processor(
                text=batch, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
            )
            rows = F.normalize(model.get_text_features(**tokens).pooler_output.float())
            self._rows.update(zip(batch, rows, strict=True))
        return torch.stack([self._rows[prompt] for prompt in prompts])

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        if self._place is None:
            raise MVCNError(
                "a new name needs the text half of the model of images and text, which is not saved with a classifier. "
                f"That model came from a folder or an object: {_GIVE}"
            )
        try:
            return self._load(self._place)
        except (MVCNError, OSError, ValueError, ImportError) as error:
            cause = error if isinstance(error, MVCNError) else briefly(error)
            raise MVCNError(f"a new name needs the text half of {self._place}: {_GIVE}. The cause: {cause}") from error
