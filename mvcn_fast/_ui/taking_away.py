"""The model as a folder, as ONNX and as commands, and the labels as a table."""

import re
import subprocess
import sys
import threading
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from mvcn_fast._cli.models import model_output, save_model
from mvcn_fast._data.answers import UNKNOWN_RATE, csv_rows
from mvcn_fast._errors import MVCNError
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.opening import is_export
from mvcn_fast._ui.commands import commands_for
from mvcn_fast._ui.outcome import Outcome
from mvcn_fast._ui.session import Session
from mvcn_fast._ui.source import set_aside


class Exists(MVCNError):
    """The page asks whether to replace it."""


class TakingAway:
    def __init__(self, session: Session) -> None:
        self._session, self._one_export = session, threading.Lock()
        self._cancelled = threading.Event()
        # Not every Learner's transforms fit a folder.
        self._suffix = ".pkl" if is_export(session.source.model) else ""
        self.onnx_file = session.workspace.folder / "model.onnx"

    @property
    def is_exporting(self) -> bool:
        return self._one_export.locked()

    def free_name(self, suffix: str = "") -> Path:
        stem = re.sub(r"\W+", "_", Path(self._session.given.title).stem).strip("_")
        paths = (Path.cwd() / f"{stem}_taught{f'_{number}' * (number > 1)}{suffix}" for number in count(1))
        return next(path for path in paths if not path.exists())

    def commands(self) -> list[str]:
        session = self._session
        return commands_for(self.finished(), session.source, session.workspace, self.free_name(self._suffix))

    def save(self, folder: str, overwrite: bool) -> Path:
        session, classifier = self._session, self._classifier()
        if not folder.strip() or "\0" in folder:
            raise MVCNError("give the name of a folder to save to")
        target, workspace = Path(folder.strip()).expanduser().resolve(), session.workspace.folder
        if target.is_relative_to(workspace) or workspace.is_relative_to(target):
            raise MVCNError(f"the model and the workspace {workspace} cannot lie in one another: choose another folder")
        with model_output(target, overwrite=True):
            is_taken = target.is_file() or (target.is_dir() and any(target.iterdir()))
        if is_taken and not overwrite:
            raise Exists(f"{target} already holds a model")

        def write() -> None:
            if target == session.given.path:
                session.source = set_aside(session.workspace, session.source, classifier)
            save_model(classifier, target, overwrite)

        session.worker.run(write)
        return target

    def export(self) -> None:
        """In a process of its own, which can be cancelled, and beside which the page goes on learning."""
        classifier = self._classifier()
        if not self._one_export.acquire(blocking=False):
            raise MVCNError("an export is running already")
        try:
            self._cancelled.clear()
            with TemporaryDirectory(dir=self._session.workspace.folder) as scratch:
                model = Path(scratch, f"model{self._suffix}")
                self._session.worker.run(lambda: save_model(classifier, model, overwrite=False))
                options = ["--output", str(self.onnx_file), "--overwrite", "--trust-pickle"]  # we have just written it
                self._run([sys.executable, "-m", "mvcn_fast", "export", str(model), *options])
        finally:
            self._one_export.release()

    def cancel(self) -> None:
        self._cancelled.set()

    def labels(self) -> bytes:
        """A row for each photo: the user's label, or else the model's answer."""
        session, outcome = self._session, self._session.worker.outcome
        answers = {}
        if outcome and outcome.classifier.classes.names:
            pile, unknown = outcome.pile, set(outcome.pile.unknown(UNKNOWN_RATE))
            rows = zip(pile.photos, pile.labels, pile.probabilities, strict=True)
            answers = {photo: (label, probability, photo in unknown) for photo, label, probability in rows}
        with TemporaryDirectory(dir=session.workspace.folder) as scratch:
            with csv_rows(table := Path(scratch, "labels.csv")) as write:
                for photo, (role, label) in session.lesson.places.items():
                    answer = answers.get(photo) if role == "unsorted" else None
                    stored = session.workspace.photos[photo]
                    row = dict(zip(("predicted", "probability", "unknown"), answer or ("",) * 3, strict=True))
                    write({"file": stored.name, "label": label, "use": role, **row, "copy": str(stored.path)})
            return table.read_bytes()

    def finished(self) -> Outcome:
        worker = self._session.worker
        if worker.problem:
            raise MVCNError(worker.problem)
        if not (outcome := worker.outcome) or outcome.lesson is not self._session.lesson or not outcome.is_whole:
            raise MVCNError("the model has not learnt from all its photos yet")
        if not outcome.classifier.classes.names:
            raise MVCNError("this model has no classes yet: teach it two or more")
        return outcome

    def _classifier(self) -> Classifier:
        classifier, size = self.finished().classifier, self._session.workspace.database.note("photo size")
        return replace(classifier, photo_size=tuple(size)) if size else classifier

    def _run(self, command: list[str]) -> None:
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            while True:
                if self._cancelled.is_set():
                    process.kill()
                    raise MVCNError("the export was cancelled")
                try:
                    errors = process.communicate(timeout=0.1)[1]
                    break
                except subprocess.TimeoutExpired:
                    continue
        if process.returncode:
            raise MVCNError(errors.strip().rpartition("\n")[2].removeprefix("Error: ") or "the export failed")
