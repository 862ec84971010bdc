"""A model in the two halves that the server runs apart: preparing a photo, and scoring a batch."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from mvcn_fast._backbones.describing import detail_used
from mvcn_fast._backbones.features import Batch, inputs_for, is_safe_in_threads, stacked, stream_outputs
from mvcn_fast._photos.images import open_image
from mvcn_fast._teaching.model import FixedModel
from mvcn_fast._web.server.batching import Scores


class _Prepared(NamedTuple):
    inputs: Batch
    shape: torch.Size
    """Photos share a batch where this is the same."""


class TorchModel:
    def __init__(self, model: FixedModel) -> None:
        self._model, self.names = model, model.names
        self.why_no_familiarity = model.why_no_familiarity
        self.gives_familiarity = self.why_no_familiarity is None
        self._detail = detail_used(model.backbones[0].preprocessing)
        self._turn = nullcontext() if is_safe_in_threads(model.backbones) else threading.Lock()

    def prepare(self, photo: Any) -> _Prepared:
        image = open_image(photo, *self._detail, self._model.pixel_bits)
        with self._turn:
            inputs = inputs_for(self._model.backbones, image)
        return _Prepared(inputs, inputs[0][0].shape)

    def scores(self, inputs: Sequence[_Prepared]) -> list[Scores]:
        (features,) = stream_outputs(self._model.tapped, stacked([[each.inputs for each in inputs]]), ())
        return self._model.scores(features[0].cpu()).by_photo()
