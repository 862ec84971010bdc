"""A `Classifier` in the two halves that the server runs apart: preparing a photo, and scoring a batch."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from mvcn_fast._data.images import open_image
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.describing import detail_used
from mvcn_fast._model.features import stream_outputs
from mvcn_fast._model.predicting import ready_to_answer
from mvcn_fast._model.preprocessing import Steps
from mvcn_fast._serve.batching import Scores


class TorchModel:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier, self._head, self._familiarity = ready_to_answer(classifier)
        self.names, self.gives_familiarity = classifier.classes.names, self._familiarity is not None
        self._detail = detail_used(classifier.preprocessing)
        # A user's own transform may not be safe in threads.
        self._turn = nullcontext() if isinstance(classifier.preprocessing, Steps) else threading.Lock()

    def prepare(self, photo: Any) -> Tensor:
        image = open_image(photo, *self._detail)
        with self._turn:
            return self._classifier.preprocessing(image)

    def scores(self, inputs: Sequence[Tensor]) -> list[Scores]:
        (outputs,) = stream_outputs(self._classifier, [[torch.stack(list(inputs))]], ())
        features = outputs[0].cpu()
        logits = features if self._classifier.head is None else self._head.logits(features)
        familiar = [None] * len(inputs) if self._familiarity is None else self._familiarity(features).tolist()
        return list(zip(logits.numpy(), familiar, strict=True))
