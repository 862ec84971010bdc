"""Why a photo gets its answer, and whether more photos would help."""

from typing import Any

from mvcn_fast._errors import MVCNError
from mvcn_fast._fastai.evaluation import _opened, readable_photos
from mvcn_fast._fastai.learner_adapter import AnyModel
from mvcn_fast._fastai.loaders import Device, read_data
from mvcn_fast._model import learning_curve as curves
from mvcn_fast._model import likeness
from mvcn_fast._model.classifier import Classifier


def explain(
    model: AnyModel, photos: Any, taught: Any, *, device: Device = None, trust_pickle: bool = False, **options: Any
) -> list[list[dict[str, Any]]]:
    """For each photo, its answer and the runner-up: `label`, `probability`, and the three most `alike` taught photos.

    - `model`: A Learner, or whatever `load_classifier` opens with `device` and `trust_pickle`.
    - `photos`: As in `classify`.
    - `taught`: The labelled photos to compare with, as `add_classes` takes them, read with `options`.
    """
    classifier = _with_features(model, device, trust_pickle)
    samples = classifier.classes.respelt(read_data(taught, allow_conflicts=True, **options).train)
    return likeness.explain(classifier, list(readable_photos(photos, skip_unreadable=False).values()), samples)


def learning_curve(model: AnyModel, *, trust_pickle: bool = False) -> curves.LearningCurve:
    """The added classes' `accuracy` against their number of `photos`, and the classes with the `most_to_gain`.

    It is estimated from what the model remembers, so it needs no photo.
    """
    return curves.learning_curve(_with_features(model, "cpu", trust_pickle))


def _with_features(model: AnyModel, device: Device, trust_pickle: bool) -> Classifier:
    if not isinstance(opened := _opened(model, device, trust_pickle), Classifier):
        raise MVCNError("an ONNX file gives neither features nor a memory: use the model that it came from")
    return opened
