"""Between the requests and the model: photos wait their turn, go through in batches, and outlive a reload."""

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import groupby
from typing import Any, Protocol

import numpy as np

Scores = tuple[np.ndarray, float | None]
"""A photo's logits, and its familiarity where the model can tell."""

_BATCH = 16


class Model(Protocol):
    gives_familiarity: bool

    @property
    def why_no_familiarity(self) -> str | None: ...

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
