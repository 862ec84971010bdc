"""Other forms of the model, each made in a process of its own, beside which the page goes on learning."""

import hashlib
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from mvcn_fast._common.errors import MVCNError, briefly
from mvcn_fast._common.progress import Training
from mvcn_fast._onnx.agreement import FEWEST_INT8_PHOTOS
from mvcn_fast._photos.answers import Predictor
from mvcn_fast._web.page import making
from mvcn_fast._web.page.apart import run_apart
from mvcn_fast._web.page.export import Exports, serve_command
from mvcn_fast._web.page.outcome import Outcome, one_frame_a_burst
from mvcn_fast._web.page.views import Json
from mvcn_fast._web.page.worker import Progress
from mvcn_fast.classifier import Classifier, open_predictor

FEWEST_DISTILLED_PHOTOS = 60  # the method's own limit, to refuse at once and in our words
_TIMED_PHOTOS = 16
_TITLES = {"onnx": "Making the ONNX file", "distil": "Training the quick model", "retrain": "Retraining"}
_Making = Callable[[Path, Path, str | None], Json]


class ExportJobs:
    """The workspace keeps the last result of each kind of job, or why there is none."""

    def __init__(self, exports: Exports) -> None:
        self.exports, self._session = exports, exports.session
        self._one_export, self._cancelled = threading.Lock(), threading.Event()
        self.onnx_file = self._session.workspace.folder / "model.onnx"
        self.running = ""
        """The kind of job, if there is one."""
        self._training: Training | None = None
        self.version = 0
        """It rises when a job begins or ends."""

    def onnx(self, familiarity: bool, int8: bool) -> Json:
        photos = self._photos("unsorted", "test")  # the taught ones would agree more often than others
        if int8 and len(photos) < FEWEST_INT8_PHOTOS:
            raise MVCNError(
                f"the compact file needs {FEWEST_INT8_PHOTOS} unsorted photos or more: drop some under Sort"
            )
        return self._make("onnx", self.onnx_file, partial(making.onnx, familiarity, photos if int8 else None))

    def distil(self, target: Path) -> Json:
        _check_free(target)
        if len(photos := sorted(self._photos("unsorted", "teach"))) < FEWEST_DISTILLED_PHOTOS:
            raise MVCNError(f"the quick model needs {FEWEST_DISTILLED_PHOTOS} photos or more: drop some under Sort")
        return self._make("distil", target, partial(making.distilled, photos, self._checkpoint("distil")))

    def retrain(self, target: Path) -> Json:
        _check_free(target)
        stored, labelled = self._session.workspace.photos, dict[str, list[Path]]()
        if not (plan := one_frame_a_burst(self.exports.finished().plan, stored)).photos:
            raise MVCNError("retraining needs labelled photos: drop some under Teach")
        for label, photo in plan.photos:
            labelled.setdefault(label, []).append(stored[photo].path)
        unlabelled = [stored[photo].path for photo in plan.unlabelled]
        return self._make(
            "retrain", target, partial(making.retrained, labelled, unlabelled, self._checkpoint("retrain"))
        )

    def cancel(self) -> None:
        self._cancelled.set()

    def progress(self) -> Json | None:
        kind, training = self.running, self._training
        return {**Progress(_TITLES[kind])._asdict(), "training": training and training._asdict()} if kind else None

    def results(self) -> dict[str, Json]:
        """By kind, but for the running job and for files that have since been deleted."""
        running, outcome = self.running, self._session.worker.outcome
        notes = {kind: self._note(kind) for kind in _TITLES if kind != running}
        return {
            kind: {**note, "isOutdated": outcome is not None and note["of"] != _fingerprint(outcome)}
            for kind, note in notes.items()
            if note and ("problem" in note or Path(note["saved"]).exists())
        }

    def _make(self, kind: str, target: Path, job: _Making) -> Json:
        """After a cancellation, training goes on from its last epoch unless the model or the photos have changed."""
        classifier, of = self.exports.classifier(), _fingerprint(self.exports.finished())
        if not self._one_export.acquire(blocking=False):
            raise MVCNError("another file is still being made: wait for it, or cancel it")
        try:
            self._cancelled.clear()
            self.running, self.version = kind, self.version + 1
            if self._note(kind).get("of") != of:
                self._checkpoint(kind).unlink(missing_ok=True)
            self._keep(kind, {"of": of, "problem": "mvcn ui stopped before it was done"})  # what a crash leaves
            self._keep(kind, made := {"of": of, **self._measured(classifier, target, job)})
            return made
        except Exception as error:
            self._keep(kind, {"of": of, "problem": str(error) if isinstance(error, MVCNError) else briefly(error)})
            raise
        finally:
            self.running, self._training, self.version = "", None, self.version + 1
            self._one_export.release()

    def _measured(self, classifier: Classifier, target: Path, job: _Making) -> Json:
        """The job's result, with sizes in bytes and speeds in photos a second: of `target`, and of the page's model."""
        device = "cpu" if target == self.onnx_file else self._session.source.device
        with TemporaryDirectory(dir=self._session.workspace.folder) as scratch:
            model = Path(scratch, f"model{self.exports.suffix}")
            self._session.worker.run(lambda: classifier.save(model))
            result = run_apart(partial(job, model, target, device), self._cancelled, self._hear)
            sizes = _size(target), _size(model)
        speeds = self._speeds(open_predictor(target, device, trust_pickle=True), classifier)
        return {**result, "sizes": sizes, "speeds": speeds, "saved": str(target), "serve": serve_command(target)}

    def _hear(self, training: Training) -> None:
        self._training = training

    def _note(self, kind: str) -> Json:
        return self._session.workspace.database.note(f"last {kind}") or {}

    def _keep(self, kind: str, result: Json) -> None:
        self._session.workspace.database.set_note(f"last {kind}", result)

    def _checkpoint(self, kind: str) -> Path:
        return self._session.workspace.folder / f"{kind}.checkpoint"

    def _photos(self, *roles: str) -> list[Path]:
        session = self._session
        return [session.workspace.photos[photo].path for role in roles for photo in session.lesson.photos(role)]

    def _speeds(self, made: Predictor, whole: Predictor) -> tuple[float, float] | None:
        def speed(model: Predictor) -> float:
            list(model.answers(photos[:1]))  # the first pass is a slow one
            start = time.perf_counter()
            return len(list(model.answers(photos))) / (time.perf_counter() - start)

        photos = self._photos("unsorted", "test", "teach")[:_TIMED_PHOTOS]
        return self._session.worker.run(lambda: (speed(made), speed(whole))) if photos else None


def _check_free(target: Path) -> None:
    if target.is_file() or (target.is_dir() and any(target.iterdir())):
        raise MVCNError(f"{target} is taken: choose another folder")


def _fingerprint(outcome: Outcome) -> str:
    """Of the model and the photos that a job reads."""
    unsorted = sorted(outcome.lesson.photos("unsorted"))
    facts = outcome.lesson.edits, outcome.plan, outcome.classifier.second_width, unsorted
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
