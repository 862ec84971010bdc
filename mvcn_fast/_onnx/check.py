"""Check an ONNX export against the live model, from photo to probability."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch import Tensor, nn

from mvcn_fast._backbones.describing import detail_used, opener_for
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.pixel_depth import bits_of
from mvcn_fast._backbones.preprocessing import black_and_white, resizes
from mvcn_fast._common.errors import MVCNError, briefly
from mvcn_fast._common.progress import progress
from mvcn_fast._onnx.runtime import open_session
from mvcn_fast._photos.images import open_image

TOLERANCE = 1e-3  # of the largest logit, on the same input
_PROBABILITY_TOLERANCE = 0.02  # on the same photo, as for a folder


class NotStandalone(MVCNError):
    """The graph cannot hold this model's preprocessing, though a plain file can still be written."""


class Check:
    """What the model makes of real photos, which show another way of resizing where a smooth image hides it."""

    def __init__(self, classifier: LabelledNetwork, module: nn.Module, photos: Sequence[Any]) -> None:
        opener, self._module = opener_for(classifier.preprocessing), module
        self.prepare = lambda photo: classifier.preprocessing(opener(photo)).as_subclass(Tensor).float().cpu()
        self.detail, self.bits = detail_used(classifier.preprocessing), bits_of(classifier.preprocessing)
        # Wide and tall, with centres between two pixels, and one that must be enlarged.
        boxes = [(0, 0, 640, 427), (170, 0, 493, 427), (0, 0, 575, 427), (250, 150, 400, 260)]
        samples = [Image.fromarray(each).crop(box) for each in load_sample_images().images for box in boxes]
        fixed = None if resizes(classifier.preprocessing) else classifier.photo_size
        self._photos = [each.resize(fixed) for each in samples] if fixed else [*samples, *photos]
        self.inputs = torch.stack(list(map(self.prepare, self._photos)))
        black, white = black_and_white(classifier.preprocessing)
        self._grey_level = ((white - black).abs() / 255)[:, None, None]
        self._outputs = self._run(self.inputs)

    def same_outputs(self, model: Any) -> float:
        """Raise unless onnxruntime gives the same for the same inputs. Return the largest difference of a logit."""
        found = _session(model).run(None, {"images": self.inputs.numpy()})  # another batch size than the traced one
        logits, *further = map(torch.from_numpy, found)
        difference = float((logits - self._outputs[0]).abs().max())
        if not difference <= TOLERANCE * max(1.0, float(self._outputs[0].abs().max())):
            raise MVCNError(f"onnxruntime's logits differ from PyTorch's by {difference:.2g}, so nothing was written")
        if further and not torch.allclose(further[0], self._outputs[1], atol=10 * TOLERANCE):
            raise MVCNError("onnxruntime's familiarity differs from PyTorch's, so nothing was written")
        return difference

    def same_answers(self, standalone: Any) -> None:
        """Raise unless this graph gives the same probabilities for the same photos."""
        session = _session(standalone)
        images = (open_image(each, *self.detail, self.bits) for each in self._photos)
        found = [session.run(None, {"photo": np.asarray(each)})[0] for each in images]
        if not (gap := self._gap(torch.from_numpy(np.stack(found)))) <= _PROBABILITY_TOLERANCE:
            raise NotStandalone(f"resizing inside the file changes a probability by {gap:.2f}: export a plain one")

    def classes_from(self, models: Sequence[Any], photos: Sequence[Any]) -> list[list[int]]:
        """For each graph, the class that it gives to each photo."""
        sessions = list(map(_session, models))
        inputs = ({"images": self.prepare(photo).numpy()[None]} for photo in progress(photos, "Comparing"))
        found = [[each.run(["logits"], given)[0].argmax() for each in sessions] for given in inputs]
        return np.transpose(found).tolist()

    def is_matched_by(self, prepare: Callable[[Any, int | None], np.ndarray]) -> bool:
        """The inputs count too, since the model may be so sure of these photos that nothing moves it."""
        inputs = torch.from_numpy(np.stack([prepare(each, self.bits) for each in self._photos]))
        if inputs.shape != self.inputs.shape:
            return False
        levels = float(((inputs - self.inputs).abs() / self._grey_level).mean((1, 2, 3)).max())
        return levels < 1e-2 or (levels < 1 and self._gap(self._run(inputs)[0].softmax(1)) <= _PROBABILITY_TOLERANCE)

    def _gap(self, probabilities: Tensor) -> float:
        return float((probabilities - self._outputs[0].softmax(1)).abs().max())

    @torch.no_grad()
    def _run(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return self._module(inputs)


def _session(model: Any) -> Any:
    try:
        return open_session(model.SerializeToString())
    except Exception as error:  # onnxruntime's errors have no common base
        raise MVCNError(f"onnxruntime cannot open the export, so nothing was written ({briefly(error)})") from error
