"""Learners to and from saved models."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastai.learner import Learner

from mvcn_fast._data.answers import UNKNOWN_RATE
from mvcn_fast._fastai.evaluation import readable_photos
from mvcn_fast._fastai.learner_adapter import AnyModel, open_model
from mvcn_fast._fastai.learner_transforms import transforms_for
from mvcn_fast._fastai.loaders import Device, empty_dls, first_photos
from mvcn_fast._fastai.view import learner_for, named_classifier_of
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.onnx_export import write_onnx
from mvcn_fast._model.opening import require_classes
from mvcn_fast._model.preprocessing import Transform

_CHECKED_PHOTOS = 2  # of the Learner's own, on which a save must give the same scores


def save_classifier(
    learn: Learner, folder: str | Path, overwrite: bool = False, *, keep_statistics: bool = True
) -> Path:
    """Save as a folder without pickle. A timm or transformers model stays one that its own library loads.

    The save is atomic, and is refused unless the folder gives the Learner's scores. `overwrite` replaces an earlier
    model, and never any other folder. `keep_statistics=False` leaves out the features of the photos that it was
    taught. Later changes then take every class as an original one, and keep none either.
    """
    classifier = named_classifier_of(learn)
    if (state := vars(learn).get("_mvcn_round")) and state.recipe is None:
        warnings.warn("this Learner has had no fit with `MVCNCallback()`, so it is not fit for use", stacklevel=2)
    path = Path(folder).expanduser()
    kept = classifier if keep_statistics else classifier.without_memory()
    kept.save(path, overwrite, first_photos(learn.dls, _CHECKED_PHOTOS))
    return path


def load_classifier(
    folder: AnyModel,
    *,
    device: Device = None,
    trust_pickle: bool = False,
    arch: str | None = None,
    size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    vocab: Sequence[str] | Path | None = None,
    transform: Transform | None = None,
) -> Learner:
    """A Learner for prediction, evaluation or as a base, from a saved folder or any other base of `novel_learner`.

    A `.pkl` file from `learn.export` loads only with `trust_pickle`, since loading one can run any code.
    """
    hints = {
        "trust_pickle": trust_pickle,
        "arch": arch,
        "size": size,
        "mean": mean,
        "std": std,
        "vocab": vocab,
        "transform": transform,
    }
    classifier = require_classes(open_model(folder, **hints), check=vocab is not None)
    return predicting_learner(classifier, device)


def predicting_learner(classifier: Classifier, device: Device) -> Learner:
    return learner_for(classifier, empty_dls(classifier.classes, transforms_for(classifier.preprocessing), device))


def export_onnx(
    learn: Learner,
    path: str | Path,
    overwrite: bool = False,
    *,
    familiarity: bool = False,
    unknown_rate: float = UNKNOWN_RATE,
    int8: Any = None,
    standalone: bool = False,
    opset: int | None = None,
) -> float:
    """Write an ONNX file from `images` to `logits`, with `labels` and `preprocessing` as JSON in its metadata.

    The file holds no photo's features, and is kept only if it gives the Learner's probabilities on real photos.
    Returns the largest difference between onnxruntime's logits and PyTorch's, before any quantising.

    - `familiarity`: Add the outputs `familiarity` and `unknown`, as in `classify` with that `unknown_rate`.
    - `int8`: Photos as `classify` takes them, ten or more. Quantise to 8 bits, calibrated on up to half of them, and
      print how often the others keep their class.
    - `standalone`: Go from `photo`, uint8 RGB of shape (height, width, 3), to its `probabilities`.
    - `opset`: The ONNX opset. By default PyTorch's.
    """
    written = write_onnx(
        named_classifier_of(learn),
        Path(path).expanduser(),
        overwrite,
        unknown_rate if familiarity else None,
        photos=first_photos(learn.dls, _CHECKED_PHOTOS),
        int8=None if int8 is None else list(readable_photos(int8, skip_unreadable=False).values()),
        standalone=standalone,
        opset=opset,
    )
    if int8 is not None:
        print(written.int8_summary())
    return written.largest_logit_difference
