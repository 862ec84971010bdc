"""The jobs themselves. Each ends on the page's saved `model`, a `target` and a `device`, and returns its figures.

An `agreement` is the percentage of held-out `photos` that get the class that the page's model gives them.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._storage.folder import model_output
from mvcn_fast._web.page.wording import refusal_to_retrain
from mvcn_fast.classifier import Classifier

_NOT_STANDALONE = (
    "this model prepares its photos in a way that an ONNX file cannot repeat. Save the model, and let other programs "
    "ask it through `mvcn serve`. Or `mvcn export` makes a file of it for which your program must prepare each photo"
)


def onnx(
    familiarity: bool, int8: Sequence[Path] | None, model: Path, target: Path, device: str | None
) -> dict[str, Any]:
    from mvcn_fast._onnx.check import NotStandalone  # it imports scikit-learn

    try:
        written = _open(model, device).to_onnx(target, True, familiarity=familiarity, int8=int8, standalone=True)
    except NotStandalone as error:
        raise MVCNError(_NOT_STANDALONE) from error
    return {"agreement": written.int8_agreement, "photos": written.int8_photos}


def distilled(
    photos: Sequence[Path], checkpoint: Path, model: Path, target: Path, device: str | None
) -> dict[str, Any]:
    with model_output(target, overwrite=False):
        student = _open(model, device).distil(photos, checkpoint=checkpoint)
        student.save(target, check_on=photos[:2])
    checkpoint.unlink(missing_ok=True)
    return {"agreement": student.report.agreement, "photos": student.report.held_out, "unshown": student.report.unshown}


def retrained(
    labelled: Mapping[str, Sequence[Path]],
    unlabelled: Sequence[Path],
    checkpoint: Path,
    model: Path,
    target: Path,
    device: str | None,
) -> dict[str, Any]:
    with model_output(target, overwrite=False):
        try:
            student = _open(model, device).retrain(labelled, unlabelled or None, checkpoint=checkpoint)
        except MVCNError as error:
            raise MVCNError(refusal_to_retrain(str(error))) from error
        student.save(target, check_on=next(iter(labelled.values()))[:2])
    checkpoint.unlink(missing_ok=True)
    report = student.report
    accuracy = {of: [getattr(report.before, of), getattr(report.after, of)] for of in ("new", "old", "overall")}
    return {"accuracy": accuracy, "photos": report.held_out, "isWorse": report.is_worse, "unshown": report.unshown}


def _open(model: Path, device: str | None) -> Classifier:
    return Classifier.load(model, device=device, trust_pickle=True)  # the page wrote it
