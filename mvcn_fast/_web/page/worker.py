"""The one thread that runs networks. It works towards the latest lesson, a few photos at a time."""

import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple, TypeVar

from mvcn_fast._common.errors import MVCNError, briefly
from mvcn_fast._teaching.second_backbone import with_second_backbone
from mvcn_fast._web.page.general_model import GeneralModel
from mvcn_fast._web.page.lesson import Lesson
from mvcn_fast._web.page.outcome import Outcome, outcome_of
from mvcn_fast._web.page.source import Source
from mvcn_fast._web.page.stored_features import StoredFeatures
from mvcn_fast._web.page.workspace import Workspace
from mvcn_fast.classifier import Classifier

T = TypeVar("T")

_PHOTOS_AT_ONCE = 8  # a correction or a cancellation waits for so many
_SECONDS_BETWEEN_RESULTS = 5  # while photos are being read


class Progress(NamedTuple):
    title: str
    done: int = 0
    total: int = 0


class Worker:
    def __init__(self, workspace: Workspace, source: Source, original: Classifier, lesson: Lesson) -> None:
        self._workspace, self._source, self._original, self._lesson = workspace, source, original, lesson
        self._thread, self._turn = ThreadPoolExecutor(1, "mvcn-ui"), threading.Lock()
        self._general_models: dict[str, GeneralModel] = {}
        self._joined: tuple[Classifier, str, Classifier] | None = None
        self._read, self._next_result, self._is_closed = 0, 0.0, False
        self.features = StoredFeatures(workspace)
        self.outcome: Outcome | None = None
        self.progress: Progress | None = None
        """None while it has nothing to do."""
        self.problem = ""
        self.without_general = ""
        """Why the model does without the second backbone that the lesson asks for."""
        self.is_stopped, self.unread = False, 0
        self.version = 0
        """It rises with each outcome or problem."""
        self.learn(lesson)

    def learn(self, lesson: Lesson) -> None:
        with self._turn:
            self._lesson = lesson
            if self.progress is None and not self._is_closed:
                self.progress = Progress("Learning")
                self._thread.submit(self._work)

    def stop(self) -> None:
        """Photos that are not read yet wait, and the model does without them."""
        self.is_stopped = True

    def resume(self) -> None:
        self.is_stopped, self.features.failed = False, {}
        if self.without_general:
            self._general_models = {}
        self.learn(self._lesson)

    def general_model(self, name: str) -> GeneralModel:
        with self._turn:
            if name not in self._general_models:
                self._general_models[name] = GeneralModel(self._source.other(name))
            return self._general_models[name]

    def run(self, errand: Callable[[], T]) -> T:
        return self._thread.submit(errand).result()

    def close(self) -> None:
        with self._turn:
            self._is_closed = True
        self._thread.shutdown(cancel_futures=True)

    def _work(self) -> None:
        lesson, was_stopped = self._lesson, self.is_stopped
        try:
            has_more, self.problem = self._advance(lesson), ""
        except Exception as error:  # the page says so, and the next step or an undo tries again
            if not isinstance(error, MVCNError):
                traceback.print_exc()
            has_more, self.problem = False, str(error) if isinstance(error, MVCNError) else briefly(error)
            self.version += 1
        with self._turn:
            if not self._is_closed and (has_more or lesson is not self._lesson or was_stopped != self.is_stopped):
                self._thread.submit(self._work)  # behind any errand
            else:
                self.progress, self._read = None, 0

    def _advance(self, lesson: Lesson) -> bool:
        """Whether more is to be done."""
        if (start := self._start(lesson)) is None:
            return True
        failed, earlier = self.features.failed, self.outcome
        unread = [photo for photo in self.features.missing(start, lesson.places) if photo not in failed]
        unread.sort(key=lambda photo: lesson.places[photo].role != "teach")
        self.unread = len(unread)
        is_reading = bool(unread) and not self.is_stopped
        can_learn = not unread or lesson.places[unread[0]].role != "teach"
        is_due = not earlier or _differ(earlier.lesson, lesson) or time.monotonic() > self._next_result
        if not is_reading or (can_learn and is_due):
            if not is_reading:
                self.progress = Progress("Learning")
            self.outcome = outcome_of(lesson, start, self._original, self._workspace.photos, self.features, earlier)
            self.version += 1
            self._next_result = time.monotonic() + _SECONDS_BETWEEN_RESULTS
        if is_reading:
            self.progress = Progress("Looking at the photos", self._read, self._read + len(unread))
            self.features.compute(start, unread[:_PHOTOS_AT_ONCE])
            self._read += len(unread[:_PHOTOS_AT_ONCE])
        return is_reading

    def _start(self, lesson: Lesson) -> Classifier | None:
        """Return the lesson's base with its second backbone, or None while that loads."""
        self.without_general = ""
        if not (name := lesson.second_backbone):
            return lesson.base
        if self._joined is None or self._joined[:2] != (lesson.base, name):
            general = self.general_model(name)
            size = general.size.result() if (is_sized := general.size.done()) else None
            if general.bytes_waiting and not lesson.photos("teach"):  # the page shows the download before it begins
                return lesson.base
            title = f"Downloading the general model ({size / 1e6:,.0f} MB)" if size else "Loading the general model"
            self.progress = Progress(title)
            awaited: Future[Any] = general.loaded if is_sized else general.size
            if not wait([awaited], 0.1).done and self.is_stopped:
                raise MVCNError("the general model has not loaded yet. You can switch it off under Teach")
            if not (is_sized and general.loaded.done()):
                return None
            try:
                self._joined = lesson.base, name, with_second_backbone(lesson.base, general.loaded.result())
            except (MVCNError, OSError) as error:
                self.without_general = str(error)
                return lesson.base
        return self._joined[2]


def _differ(first: Lesson, second: Lesson) -> bool:
    """In more than the photos that a running drop of unsorted or test photos adds."""
    return first.base is not second.base or first.photos("teach") != second.photos("teach")
