"""Other forms of the model, each made by a command in a process of its own, beside which the page goes on learning."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from mvcn_fast._cli.models import open_model, save_model
from mvcn_fast._errors import MVCNError
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.evaluation import Exported, Model, answers
from mvcn_fast._ui.commands import link
from mvcn_fast._ui.taking_away import TakingAway

FEWEST_INT8_PHOTOS, FEWEST_DISTILLED_PHOTOS = 10, 60  # the commands' own limits, to refuse at once and in our words
_TIMED_PHOTOS = 16


class Made(NamedTuple):
    """Sizes are in bytes and speeds in photos a second: first of what was made, and then of the page's model."""

    sizes: tuple[int, int]
    speeds: tuple[float, float] | None
    """None in a workspace without photos."""
    agreement: float | None
    """The percentage of held-out photos that get the class that the page's model gives them."""
    photos: int | None
    unshown: Sequence[str] = ()
    """The classes that those photos say nothing about."""


class Exporting:
    def __init__(self, taking: TakingAway) -> None:
        self.taking, self._session = taking, taking.session
        self._one_export, self._cancelled = threading.Lock(), threading.Event()
        self.onnx_file = self._session.workspace.folder / "model.onnx"
        self.title = ""
        """Of the export that is running."""

    def onnx(self, familiarity: bool, int8: bool) -> Made:
        photos = self._photos("unsorted", "test")  # the taught ones would agree more often than others
        if int8 and len(photos) < FEWEST_INT8_PHOTOS:
            raise MVCNError(
                f"the compact file needs {FEWEST_INT8_PHOTOS} unsorted photos or more: drop some under Sort"
            )
        with self._saved("Making the ONNX file") as (classifier, model):
            options = ["--familiarity"] * familiarity + (["--int8", _linked(photos, model)] if int8 else [])
            result = self._run("export", model, "--output", self.onnx_file, "--overwrite", *options)
            speeds = self._speeds(Exported(self.onnx_file, "cpu"), classifier)
            return Made((_size(self.onnx_file), _size(model)), speeds, result["int8_agreement"], result["int8_photos"])

    def distil(self, target: Path) -> Made:
        """After a cancellation, the same model, photos and target go on from the last epoch."""
        if target.is_file() or (target.is_dir() and any(target.iterdir())):
            raise MVCNError(f"{target} is taken: choose another folder")
        if len(photos := self._photos("unsorted", "teach")) < FEWEST_DISTILLED_PHOTOS:
            raise MVCNError(f"the quick model needs {FEWEST_DISTILLED_PHOTOS} photos or more: drop some under Sort")
        with self._saved("Training the quick model, which can take ten minutes") as (classifier, model):
            device = self._session.source.device
            options = ["--device", device] if device else []
            result = self._run("distil", model, _linked(photos, model), "--output", target, *options)
            speeds = self._speeds(open_model(str(target), device, trust_pickle=True), classifier)
            sizes = _size(target), _size(model)
            return Made(sizes, speeds, result["agreement"], result["held_out"], result["unshown"])

    def cancel(self) -> None:
        self._cancelled.set()

    @contextmanager
    def _saved(self, title: str) -> Iterator[tuple[Classifier, Path]]:
        """Yield the page's model, and a copy of it in a scratch folder."""
        classifier = self.taking.classifier()
        if not self._one_export.acquire(blocking=False):
            raise MVCNError("another file is still being made: wait for it, or cancel it")
        try:
            self._cancelled.clear()
            self.title = title
            with TemporaryDirectory(dir=self._session.workspace.folder) as scratch:
                model = Path(scratch, f"model{self.taking.suffix}")
                self._session.worker.run(lambda: save_model(classifier, model, overwrite=False))
                yield classifier, model
        finally:
            self.title = ""
            self._one_export.release()

    def _photos(self, *roles: str) -> list[Path]:
        session = self._session
        return [session.workspace.photos[photo].path for role in roles for photo in session.lesson.photos(role)]

    def _speeds(self, made: Model, whole: Model) -> tuple[float, float] | None:
        def speed(model: Model) -> float:
            list(answers(model, photos[:1]))  # the first pass is a slow one
            start = time.perf_counter()
            return len(list(answers(model, photos))) / (time.perf_counter() - start)

        photos = self._photos("unsorted", "test", "teach")[:_TIMED_PHOTOS]
        return self._session.worker.run(lambda: (speed(made), speed(whole))) if photos else None

    def _run(self, *arguments: str | Path) -> dict[str, Any]:
        """Return the JSON that this `mvcn` command prints. We wrote any pickle that it reads."""
        command = [sys.executable, "-m", "mvcn_fast", *map(str, arguments), "--trust-pickle", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            while True:
                if self._cancelled.is_set():
                    process.kill()
                    raise MVCNError("it was cancelled")
                try:
                    output, errors = process.communicate(timeout=0.1)
                    break
                except subprocess.TimeoutExpired:
                    continue
        if process.returncode:
            raise MVCNError(errors.strip().rpartition("\n")[2].removeprefix("Error: ") or "it could not be made")
        return json.loads(output)


def _linked(photos: Sequence[Path], beside: Path) -> str:
    for photo in photos:
        link(photo, beside.with_name("photos"))
    return str(beside.with_name("photos"))


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
