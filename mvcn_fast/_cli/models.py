"""The models that a command is given, and those that it writes."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mvcn_fast._data.atomic import check_output_file, reserved

if TYPE_CHECKING:
    from fastai.learner import Learner

    from mvcn_fast._model.classifier import Classifier


def open_model(model: str, device: str | None, **hints: Any) -> "Classifier":
    from mvcn_fast._model.opening import require_classes

    return require_classes(open_any(model, device, **hints), check=hints.get("vocab") is not None)


def open_any(model: str, device: str | None, **hints: Any) -> "Classifier":
    """A backbone without classes too. Only a Learner's export needs fastai, which takes seconds to import."""
    from mvcn_fast._devices import best_device, usable_device
    from mvcn_fast._model.opening import is_export, open_classifier

    place = best_device() if device is None else usable_device(device)
    if is_export(model):
        from mvcn_fast._fastai.learner_adapter import open_model as open_export

        classifier = open_export(model, **hints)
    else:
        classifier = open_classifier(model, **hints)
    classifier.network.to(place)
    return classifier


@contextmanager
def model_output(output: Path, overwrite: bool) -> Iterator[None]:
    """Round all the work, so that a run which reads `output` too starts from what the run before it saved."""
    _check_model_output(output, overwrite)
    # There is nothing to read in a folder that is still to be made, and a failed run should not leave one.
    with reserved(output) if output.expanduser().resolve().parent.exists() else nullcontext():
        _check_model_output(output, overwrite)
        yield


def export_learner(learn: "Learner", output: Path, overwrite: bool) -> None:
    with reserved(output):
        _check_model_output(output, overwrite)  # `export` replaces whatever is there
        learn.export(output)


def _check_model_output(output: Path, overwrite: bool) -> None:
    from mvcn_fast._model.folder import check_output
    from mvcn_fast._model.opening import is_export

    if is_export(output):
        check_output_file(output, overwrite, is_same_kind=zipfile.is_zipfile)  # as every file from `learn.export` is
    else:
        check_output(output, overwrite)


def save_model(classifier: "Classifier", output: Path, overwrite: bool, photos: Sequence[Any] = ()) -> None:
    from mvcn_fast._model.opening import is_export

    if is_export(output):
        from mvcn_fast._fastai.saving import predicting_learner

        export_learner(predicting_learner(classifier, "cpu"), output, overwrite)
    else:
        classifier.save(output.expanduser(), overwrite, photos)
