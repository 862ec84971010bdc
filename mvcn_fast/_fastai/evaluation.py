"""Answers for photos, and accuracy on labelled ones, from a Learner or any other model."""

import os
import warnings
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from fastai.learner import Learner

from mvcn_fast._data.answers import NO_FAMILIARITY, UNKNOWN_RATE
from mvcn_fast._data.images import ahead, check_readable
from mvcn_fast._data.listing import find_images, readable_images, report_unreadable
from mvcn_fast._data.onnx_model import is_onnx
from mvcn_fast._errors import MVCNError
from mvcn_fast._fastai.learner_adapter import AnyModel, open_model
from mvcn_fast._fastai.loaders import Device, choose_device, read_held_out
from mvcn_fast._fastai.view import named_classifier_of
from mvcn_fast._model import evaluation
from mvcn_fast._model.opening import require_classes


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
    Photos that the model remembers learning from are left out, and counted in `remembered`.

    - `learn`: A Learner, an ONNX file, or whatever `load_classifier` opens with `device` and `trust_pickle`.
    - `data`: As in `novel_learner`, or a list of such; where it has a validation set, only that counts. Classes are
      named by label or by WordNet id.
    - `before`: An earlier model. The result's `before` then says which classes lost, and to which.
    - `options`: `fn_col`, `label_col`, `folder`, `encoding`, `class_depth` and `skip_unreadable`.
    """
    classifier = _opened(learn, device, trust_pickle)
    earlier = None if before is None else _opened(before, device, trust_pickle)
    return evaluation.evaluate(classifier, read_held_out(data, classifier.classes, **options), earlier)


def classify(
    model: AnyModel,
    photos: Any,
    *,
    top_k: int = 1,
    probabilities: bool = False,
    unknown_rate: float = UNKNOWN_RATE,
    skip_unreadable: bool = False,
    device: Device = None,
    trust_pickle: bool = False,
) -> pd.DataFrame:
    """A row for each photo: `file`, `label`, `probability`, `familiarity` and `unknown`.

    The last two are null where the model cannot tell.

    - `model`: A Learner, an ONNX file, or whatever `load_classifier` opens with `device` and `trust_pickle`.
    - `photos`: A file, a folder to search, bytes, a `BytesIO`, a PIL image, an array or a tensor; or a list of such.
    - `top_k`: Further classes go into `label_2`, `probability_2` and so on.
    - `probabilities`: Add a column for each class, under its name. One that is taken gets " (class)" after it.
    - `unknown_rate`: The share of photos of known classes that may be flagged as unknown.
    - `skip_unreadable`: Leave out unreadable photos with a warning. One in memory leaves a gap in the index.
    """
    if top_k < 1:
        raise MVCNError(f"top_k must be at least 1, not {top_k}")
    sources, opened = readable_photos(photos, skip_unreadable), _opened(model, device, trust_pickle)
    names, rows, scores = opened.classes.names, [], []
    answers = evaluation.answers(opened, list(sources.values()), len(names) if probabilities else top_k, unknown_rate)
    for photo, answer in zip(sources.values(), answers, strict=True):
        shown = answer._replace(predictions=answer.predictions[:top_k])
        rows.append({"file": str(photo) if _is_path(photo) else None, **shown.row()})
        if probabilities:
            scores.append(np.array(itemgetter(*names)(dict(answer.predictions)), ndmin=1))
    columns = None if rows else ["file", "label", "probability", "familiarity", "unknown"]
    frame = pd.DataFrame(rows, list(sources), columns)
    if rows and rows[0]["familiarity"] is None:
        warnings.warn(NO_FAMILIARITY, stacklevel=2)
        frame = frame.astype({"familiarity": float, "unknown": "boolean"})  # which still selects rows
    if not probabilities:
        return frame
    headers = [f"{name} (class)" if name in frame else name for name in names]
    return frame.join(pd.DataFrame(scores, frame.index, headers))


def readable_photos(photos: Any, skip_unreadable: bool) -> dict[int, Any]:
    """The photos that `classify` is given, by their place in its list once folders are searched."""
    is_list = hasattr(photos, "__iter__") and not (isinstance(photos, str | bytes) or hasattr(photos, "read"))
    given = list(photos) if is_list and getattr(photos, "ndim", 0) not in (2, 3) else [photos]
    if all(isinstance(each, str | Path) for each in given):
        return dict(enumerate(readable_images(given, skip_unreadable)))
    found = [each for item in given for each in (find_images([item]) if isinstance(item, str | Path) else [item])]
    names = [str(each) if _is_path(each) else f"photo {at + 1}" for at, each in enumerate(found)]
    reasons: Any = {name: why for name, why in zip(names, ahead(check_readable, found), strict=True) if why}
    # One batch of a stream may hold nothing readable, which is no reason to end the stream.
    report_unreadable(reasons, [*names, "the next batch"], skip_unreadable)  # type: ignore[list-item]
    return {at: each for at, each in enumerate(found) if names[at] not in reasons}


def _is_path(photo: Any) -> bool:
    return isinstance(photo, str | os.PathLike)


def _opened(model: AnyModel, device: Device, trust_pickle: bool) -> evaluation.Model:
    if isinstance(model, Learner):
        return named_classifier_of(model)
    if is_onnx(model):
        return evaluation.Exported(str(model), None if device is None else str(device))
    classifier = require_classes(open_model(model, trust_pickle=trust_pickle))
    classifier.network.to(choose_device(device))
    return classifier
