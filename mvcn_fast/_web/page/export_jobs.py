"""Other forms of the model, each made in a process of its own, beside which the page goes on learning."""

import multiprocessing
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from mvcn_fast._common.errors import MVCNError, briefly
from mvcn_fast._photos.answers import Predictor
from mvcn_fast._storage.folder import model_output
from mvcn_fast._web.page.export import Exports
from mvcn_fast.classifier import Classifier, open_predictor

FEWEST_INT8_PHOTOS, FEWEST_DISTILLED_PHOTOS = 10, 60  # the methods' own limits, to refuse at once and in our words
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


class ExportJobs:
    def __init__(self, exports: Exports) -> None:
        self.exports, self._session = exports, exports.session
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
            written = self._apart(_to_onnx, model, self.onnx_file, familiarity, photos if int8 else None)
            speeds = self._speeds(open_predictor(self.onnx_file, "cpu"), classifier)
            return Made(
                (_size(self.onnx_file), _size(model)), speeds, written["int8_agreement"], written["int8_photos"]
            )

    def distil(self, target: Path) -> Made:
        """After a cancellation, the same model, photos and target go on from the last epoch."""
        if target.is_file() or (target.is_dir() and any(target.iterdir())):
            raise MVCNError(f"{target} is taken: choose another folder")
        if len(photos := self._photos("unsorted", "teach")) < FEWEST_DISTILLED_PHOTOS:
            raise MVCNError(f"the quick model needs {FEWEST_DISTILLED_PHOTOS} photos or more: drop some under Sort")
        with self._saved("Training the quick model, which can take ten minutes") as (classifier, model):
            device = self._session.source.device
            report = self._apart(_distil, model, target, sorted(photos), device)
            speeds = self._speeds(open_predictor(target, device, trust_pickle=True), classifier)
            sizes = _size(target), _size(model)
            return Made(sizes, speeds, report["agreement"], report["held_out"], report["unshown"])

    def cancel(self) -> None:
        self._cancelled.set()

    @contextmanager
    def _saved(self, title: str) -> Iterator[tuple[Classifier, Path]]:
        """Yield the page's model, and a copy of it in a scratch folder."""
        classifier = self.exports.classifier()
        if not self._one_export.acquire(blocking=False):
            raise MVCNError("another file is still being made: wait for it, or cancel it")
        try:
            self._cancelled.clear()
            self.title = title
            with TemporaryDirectory(dir=self._session.workspace.folder) as scratch:
                model = Path(scratch, f"model{self.exports.suffix}")
                self._session.worker.run(lambda: classifier.save(model))
                yield classifier, model
        finally:
            self.title = ""
            self._one_export.release()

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

    def _apart(self, job: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
        """Return the result of `job` from a new process, which can be killed, and whose tracing disturbs no thread."""
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe(duplex=False)
        (process := context.Process(target=_send_result, args=(theirs, job, *arguments))).start()
        theirs.close()
        try:
            while not ours.poll(0.1):
                if self._cancelled.is_set():
                    raise MVCNError("it was cancelled")
            result = ours.recv()
        except EOFError:
            result = "it could not be made"
        finally:
            process.kill()
            process.join()
            ours.close()
        if isinstance(result, str):
            raise MVCNError(result)
        return result


def _send_result(page: Connection, job: Callable[..., dict[str, Any]], *arguments: Any) -> None:
    """Send what the job returns, or else why it failed."""
    try:
        page.send(job(*arguments))
    except Exception as error:
        page.send(str(error) if isinstance(error, MVCNError) else briefly(error))


def _to_onnx(model: Path, target: Path, familiarity: bool, int8: Sequence[Path] | None) -> dict[str, Any]:
    classifier = Classifier.load(model, device="cpu", trust_pickle=True)  # the page wrote it
    return classifier.to_onnx(target, overwrite=True, familiarity=familiarity, int8=int8)._asdict()


def _distil(model: Path, target: Path, photos: Sequence[Path], device: str | None) -> dict[str, Any]:
    checkpoint = target.with_name(f"{target.name}.checkpoint")
    with model_output(target, overwrite=False):
        student = Classifier.load(model, device=device, trust_pickle=True).distil(photos, checkpoint=checkpoint)
        student.save(target, check_on=photos[:2])
        checkpoint.unlink(missing_ok=True)
    return vars(student.report)


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
