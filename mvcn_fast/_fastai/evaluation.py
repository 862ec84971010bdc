"""Answers for photos, and accuracy on labelled ones, from a Learner or any other model."""

import os
from typing import Any

import pandas as pd
from fastai.learner import Learner

from mvcn_fast._data.answers import UNKNOWN_RATE
from mvcn_fast._data.listing import readable_images
from mvcn_fast._errors import MVCNError
from mvcn_fast._fastai.learner_adapter import AnyModel, open_model
from mvcn_fast._fastai.loaders import Device, choose_device, read_held_out
from mvcn_fast._fastai.view import named_classifier_of
from mvcn_fast._model import evaluation
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.opening import require_classes
from mvcn_fast._model.predicting import predict


def evaluate(
    learn: AnyModel,
    data: Any,
    *,
    before: AnyModel | None = None,
    device: Device = None,
    trust_pickle: bool = False,
    **options: Any,
) -> evaluation.Accuracy:
    """Accuracy on the classes that any round added, on the others, and the mean of the two.

    The result unpacks to those three. It also has `intervals`, and lists of rows: `classes`, `confusions`, `wrong`.

    - `learn`: A Learner, or whatever `load_classifier` opens with `device` and `trust_pickle`.
    - `data`: As in `novel_learner`, or a list of such; where it has a validation set, only that counts. Classes are
      named by label or by WordNet id.
    - `before`: An earlier model. The result's `before` then says which classes lost, and to which.
    - `options`: `fn_col`, `label_col`, `folder`, `encoding`, `class_depth` and `skip_unreadable`.
    """
    classifier = _classifier(learn, device, trust_pickle)
    earlier = None if before is None else _classifier(before, device, trust_pickle)
    return evaluation.evaluate(classifier, read_held_out(data, classifier.classes, **options), earlier)


def classify(
    model: AnyModel,
    photos: Any,
    *,
    top_k: int = 1,
    unknown_rate: float = UNKNOWN_RATE,
    skip_unreadable: bool = False,
    device: Device = None,
    trust_pickle: bool = False,
) -> pd.DataFrame:
    """A row for each photo: `file`, `label`, `probability`, `familiarity` and `unknown`.

    - `model`: A Learner, or whatever `load_classifier` opens with `device` and `trust_pickle`.
    - `photos`: A file, a folder to search, bytes, a PIL image or an array; or a list of such.
    - `top_k`: Further classes go into `label_2`, `probability_2` and so on.
    - `unknown_rate`: The share of photos of known classes that may be flagged as unknown.
    - `skip_unreadable`: Leave out unreadable files with a warning.
    """
    if top_k < 1:
        raise MVCNError(f"top_k must be at least 1, not {top_k}")
    is_one = isinstance(photos, str | bytes) or not hasattr(photos, "__iter__") or getattr(photos, "ndim", 0) in (2, 3)
    given = [photos] if is_one else list(photos)
    if all(map(_is_path, given)):
        sources = readable_images(given, skip_unreadable)
    else:
        sources = [
            each for item in given for each in (readable_images(item, skip_unreadable) if _is_path(item) else [item])
        ]
    answers = predict(_classifier(model, device, trust_pickle), sources, top_k, unknown_rate)
    rows = [
        {"file": str(each) if _is_path(each) else None, **answer.row()}
        for each, answer in zip(sources, answers, strict=True)
    ]
    return pd.DataFrame(rows, columns=None if rows else ["file", "label", "probability", "familiarity", "unknown"])


def _is_path(photo: Any) -> bool:
    return isinstance(photo, str | os.PathLike)


def _classifier(model: AnyModel, device: Device, trust_pickle: bool) -> Classifier:
    if isinstance(model, Learner):
        return named_classifier_of(model)
    classifier = require_classes(open_model(model, trust_pickle=trust_pickle))
    classifier.network.to(choose_device(device))
    return classifier
