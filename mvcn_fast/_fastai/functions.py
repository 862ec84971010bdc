"""The functions that take any model and return a Learner or a result. Each is a few lines over `Classifier`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from fastai.learner import Learner

from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.preprocessing import Transform
from mvcn_fast._common.devices import Device
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._evaluation import accuracy, likeness
from mvcn_fast._evaluation import learning_curve as curves
from mvcn_fast._fastai.learner_adapter import ModelSource
from mvcn_fast._fastai.loaders import first_photos, read_data
from mvcn_fast._fastai.view import named_network_of, predicting_learner
from mvcn_fast._onnx.writing import write_onnx
from mvcn_fast._photos.answers import UNKNOWN_RATE
from mvcn_fast._photos.given import read_held_out, readable_photos
from mvcn_fast._storage.folder import save_folder
from mvcn_fast._storage.opening import require_classes
from mvcn_fast._teaching.joining import joined, predictor_of
from mvcn_fast._teaching.model import Model
from mvcn_fast.classifier import Classifier, open_model, open_predictor

_CHECKED_PHOTOS = 2  # of the Learner's own, on which a save must give the same scores


def load_classifier(
    folder: ModelSource,
    *,
    device: Device = None,
    trust_pickle: bool = False,
    arch: str | None = None,
    size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    vocab: Sequence[str] | Path | None = None,
    transform: Transform | None = None,
    pixel_bits: int | None = None,
) -> Learner:
    """A Learner for prediction, evaluation or as a base, from a saved folder or any other base of `novel_learner`.

    A `.pkl` file from `learn.export` loads only with `trust_pickle`, since loading one can run any code.
    """
    hints: dict[str, Any] = {"arch": arch, "size": size, "mean": mean, "std": std, "vocab": vocab}
    whole = open_model(folder, device, trust_pickle=trust_pickle, transform=transform, pixel_bits=pixel_bits, **hints)
    return predicting_learner(require_classes(whole, check=vocab is not None), whole.device)


def save_classifier(
    learn: Learner | Classifier, folder: str | Path, overwrite: bool = False, *, keep_statistics: bool = True
) -> Path:
    """Save as a folder without pickle. A timm or transformers model stays one that its own library loads.

    The save is atomic, and is refused unless the folder gives the Learner's scores. `overwrite` replaces an earlier
    model, and never any other folder. `keep_statistics=False` leaves out the features of the photos that it was
    taught, its history and its descriptions. Later changes then take every class as an original one, and keep no
    features either.
    """
    (whole, photos), path = _with_photos(learn), Path(folder).expanduser()
    if (state := vars(learn).get("_mvcn_round")) and state.recipe is None:
        warnings.warn("this Learner has had no fit with `MVCNCallback()`, so it is not fit for use", stacklevel=2)
    save_folder(whole if keep_statistics else whole.without_past(), path, overwrite, photos)
    return path


def export_onnx(
    learn: Learner | Classifier,
    path: str | Path,
    overwrite: bool = False,
    *,
    familiarity: bool = False,
    unknown_rate: float = UNKNOWN_RATE,
    int8: Any = None,
    standalone: bool = False,
    opset: int | None = None,
) -> float:
    """As `Classifier.to_onnx`. It returns the largest difference of a logit, and with `int8` prints the agreement."""
    (whole, photos), rate = _with_photos(learn), unknown_rate if familiarity else None
    written = write_onnx(whole, path, overwrite, rate, photos=photos, int8=int8, standalone=standalone, opset=opset)
    if int8 is not None:
        print(written.int8_summary())
    return written.largest_logit_difference


def classify(
    model: ModelSource,
    photos: Any,
    *,
    top_k: int = 1,
    probabilities: bool = False,
    unknown_rate: float = UNKNOWN_RATE,
    skip_unreadable: bool = False,
    device: Device = None,
    trust_pickle: bool = False,
) -> pd.DataFrame:
    """As `Classifier.predict`, for a Learner, an ONNX file, or whatever `load_classifier` opens."""
    return _predictor(model, device, trust_pickle).predict(
        photos, top_k=top_k, probabilities=probabilities, unknown_rate=unknown_rate, skip_unreadable=skip_unreadable
    )


def evaluate(
    learn: ModelSource,
    data: Any,
    *,
    before: ModelSource | None = None,
    device: Device = None,
    trust_pickle: bool = False,
    **options: Any,
) -> accuracy.Accuracy:
    """As `Classifier.evaluate`, for a Learner, an ONNX file, or whatever `load_classifier` opens."""
    model = _predictor(learn, device, trust_pickle)
    earlier = None if before is None else _predictor(before, device, trust_pickle)
    return accuracy.evaluate(model, model.classes.respelt(read_held_out(data, read_data, **options)), earlier)


def explain(
    model: ModelSource, photos: Any, taught: Any, *, device: Device = None, trust_pickle: bool = False, **options: Any
) -> list[list[dict[str, Any]]]:
    """For each photo, its answer and the runner-up: `label`, `probability`, and the three most `alike` taught photos.

    - `model`: A Learner, or whatever `load_classifier` opens with `device` and `trust_pickle`.
    - `photos`: As in `classify`.
    - `taught`: The labelled photos to compare with, as `add_classes` takes them, read with `options`.
    """
    classifier = _with_features(model, device, trust_pickle)
    samples = classifier.classes.respelt(read_data(taught, allow_conflicts=True, **options).train)
    return likeness.explain(classifier, list(readable_photos(photos).values()), samples)


def learning_curve(model: ModelSource, *, trust_pickle: bool = False) -> curves.LearningCurve:
    """The added classes' `accuracy` against their number of `photos`, and the classes with the `most_to_gain`.

    It is estimated from what the model remembers, so it needs no photo.
    """
    return curves.learning_curve(_with_features(model, "cpu", trust_pickle))


def retrain(
    model: ModelSource,
    photos: Any,
    unlabelled: Any = None,
    arch: str | None = None,
    *,
    trust_pickle: bool = False,
    device: Device = None,
    **options: Any,
) -> Learner:
    """As `Classifier.retrain`, whose options it takes, for any model. It returns a Learner with the `report`."""
    classifier = Classifier.load(model, trust_pickle=trust_pickle, device=device)
    return classifier.retrain(photos, unlabelled, arch, **options).to_learner()


def distil(
    model: ModelSource,
    photos: Any,
    arch: str | None = None,
    *,
    size: int | None = None,
    epochs: int | None = None,
    checkpoint: str | Path | None = None,
    skip_unreadable: bool = False,
    trust_pickle: bool = False,
    device: Device = None,
    seed: int = 0,
) -> Learner:
    """As `Classifier.distil`, for any model. It returns a Learner, whose `report` says how it went."""
    student = Classifier.load(model, trust_pickle=trust_pickle, device=device).distil(
        photos, arch, size=size, epochs=epochs, checkpoint=checkpoint, skip_unreadable=skip_unreadable, seed=seed
    )
    return student.to_learner()


def remove_classes(base: ModelSource, names: str | Iterable[str], **options: Any) -> Learner:
    """As `Classifier.remove`. Each edit leaves `base` unchanged, and `options` are those of `Classifier.load`."""
    return _to_edit(base, options).remove(names).to_learner()


def keep_classes(base: ModelSource, names: str | Iterable[str] = (), *, added: bool = False, **options: Any) -> Learner:
    """As `Classifier.keep`."""
    return _to_edit(base, options).keep(names, added=added).to_learner()


def rename_classes(base: ModelSource, names: Mapping[str, str], **options: Any) -> Learner:
    """As `Classifier.rename`, whose options it takes too."""
    naming = _naming(options)
    return _to_edit(base, options).rename(names, **naming).to_learner()


def merge_classes(base: ModelSource, names: Iterable[str], into: str, **options: Any) -> Learner:
    """As `Classifier.merge`, whose options it takes too."""
    naming = _naming(options)
    return _to_edit(base, options).merge(names, into, **naming).to_learner()


def _naming(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name, None) for name in ("second_backbone", "use_names")}


def _to_edit(base: ModelSource, options: dict[str, Any]) -> Classifier:
    own = base.dls.device if isinstance(base, Learner) else base.device if isinstance(base, Model) else None
    return Classifier.load(base, **{**options, "device": options.get("device") or own})


def _with_photos(model: Learner | Classifier) -> tuple[LabelledNetwork, list[Any]]:
    """Return it as one network, and a few of its own photos."""
    if isinstance(model, Model):
        return require_classes(joined(model)), []
    return named_network_of(model), first_photos(model.dls, _CHECKED_PHOTOS)


def _predictor(model: ModelSource, device: Device, trust_pickle: bool) -> accuracy.Evaluated:
    """A live model is used where it is, without a copy."""
    if isinstance(model, Learner):
        return predictor_of(named_network_of(model))
    own = model.device if isinstance(model, Model) else None
    return open_predictor(model, device or own, trust_pickle=trust_pickle)


def _with_features(model: ModelSource, device: Device, trust_pickle: bool) -> Model:
    if not isinstance(opened := _predictor(model, device, trust_pickle), Model):
        raise MVCNError(accuracy.NO_FEATURES)
    return opened
