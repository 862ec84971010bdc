"""Between the requests and the model: photos wait their turn, go through in batches, and outlive a reload."""

import os
import queue
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from mvcn_fast._common.errors import briefly

Scores = tuple[np.ndarray, float | None]
"""A photo's logits, and its familiarity where the model can tell."""

_BATCH = 16
_WATCH_SECONDS = 1.0


class Model(Protocol):
    gives_familiarity: bool

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def prepare(self) -> Callable[[Any], Any]:
        """From a photo to its input. It is safe in threads."""

    def scores(self, inputs: Sequence[Any]) -> Sequence[Scores]: ...


class Batcher:
    """One thread runs the model on whatever has come in meanwhile, so a lone photo never waits for company."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[tuple[Model, Any, Future[Scores]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def submit(self, model: Model, prepared: Any) -> Future[Scores]:
        """The model that prepared an input answers it, even if another has taken its place by then."""
        self._waiting.put((model, prepared, future := Future[Scores]()))
        return future

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join()

    def _work(self) -> None:
        while True:
            taken = [self._waiting.get()]
            taken += [self._waiting.get() for _ in range(min(self._waiting.qsize(), _BATCH - 1))]
            wanted = (each for each in taken if each and each[2].set_running_or_notify_cancel())
            for (model, _), alike in groupby(wanted, lambda each: (each[0], each[1].shape)):
                _answer(model, [each[1:] for each in alike])
            if None in taken:
                return


def _answer(model: Model, batch: Sequence[tuple[Any, Future[Scores]]]) -> None:
    try:
        scores = model.scores([prepared for prepared, _ in batch])
    except Exception as error:
        if len(batch) == 1:
            return batch[0][1].set_exception(error)
        for each in batch:  # so that only the request at fault fails
            _answer(model, [each])
    else:
        for (_, future), found in zip(batch, scores, strict=True):
            future.set_result(found)


class Watched:
    """The model at `path`. When that is saved over, the earlier one answers until the new one has opened."""

    def __init__(self, path: Path, open_model: Callable[[], Model]) -> None:
        self._path, self._open, self._closed = path, open_model, threading.Event()
        self._seen = self._signature()
        self.model, self.loads = open_model(), 1
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _watch(self) -> None:
        earlier = self._seen
        while not self._closed.wait(_WATCH_SECONDS):
            now = self._signature()
            if now and now == earlier and now != self._seen:  # unchanged for a while, since a copy is not atomic
                self._reload(now)
            earlier = now

    def _reload(self, signature: list[tuple]) -> None:
        try:
            model = self._open()
        except Exception as error:
            warnings.warn(f"the earlier model goes on answering: {briefly(error)}", stacklevel=1)
            self._seen = signature
            return
        if self._signature() == signature:  # or it may be made of two saves
            self.model, self._seen = model, signature
            self.loads += 1
            print("Loaded the newly saved model.", file=sys.stderr, flush=True)

    def _signature(self) -> list[tuple]:
        """Empty in the middle of a save, and for a model that is given by its name."""
        try:
            found = map(os.stat, sorted(self._path.iterdir()) if self._path.is_dir() else [self._path])
            return [(each.st_ino, each.st_size, each.st_mtime_ns) for each in found]
        except OSError:
            return []
