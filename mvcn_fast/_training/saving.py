"""Learners to and from saved models."""

import warnings
from dataclasses import replace
from pathlib import Path

from fastai.learner import Learner
from fastai.torch_core import get_model

from mvcn_fast._errors import MVCNError
from mvcn_fast._models.folder import save_folder
from mvcn_fast._models.onnx_file import write_onnx
from mvcn_fast._training.base import require_classes, resolve_base
from mvcn_fast._training.data import Device, empty_dls
from mvcn_fast._training.learner import make_learner
from mvcn_fast._training.transforms import preprocessing_of


def save_classifier(
    learn: Learner, folder: str | Path, overwrite: bool = False, *, keep_statistics: bool = True
) -> Path:
    """Save in timm's folder format, so that `timm.create_model(f"local-dir:{folder}", pretrained=True)` loads it.

    The save is atomic. `overwrite` replaces an earlier model, and never any other folder. `keep_statistics=False`
    leaves out the feature statistics of added classes, which help later rounds.
    """
    classes = require_classes(learn)
    if (addition := vars(learn).get("_mvcn_addition")) and addition.finished is None:
        warnings.warn("this Learner has had no fit with `MVCNCallback()`, so it is not fit for use", stacklevel=2)
    path = Path(folder).expanduser()
    kept = classes if keep_statistics else replace(classes, memory={})
    save_folder(get_model(learn.model), kept, preprocessing_of(learn.dls), path, overwrite)
    return path


def load_classifier(folder: str | Path, *, device: Device = None, trust_pickle: bool = False) -> Learner:
    """A Learner for prediction, evaluation or as a base, from a saved folder or a timm name.

    A `.pkl` file from `learn.export` loads only with `trust_pickle`, since loading one can run any code.
    """
    model, classes, transforms = resolve_base(folder, trust_pickle=trust_pickle)
    if classes is None:
        raise MVCNError(f"{folder} has no class names")
    return make_learner(empty_dls(classes.names, transforms, device), model, classes)


def export_onnx(learn: Learner, path: str | Path, overwrite: bool = False) -> float:
    """Write an ONNX file from `images` to `logits`, with `labels` and `preprocessing` as JSON in its metadata.

    It is kept only if onnxruntime agrees with PyTorch. Returns the largest difference between their logits.
    """
    names = require_classes(learn).names
    return write_onnx(get_model(learn.model), names, preprocessing_of(learn.dls), Path(path).expanduser(), overwrite)
