"""The one callback that shows a fit's progress."""

import sys
from collections.abc import Iterator
from time import monotonic

from fastai.callback.core import Callback

from mvcn_fast._common.progress import Training, progress, training_listener
from mvcn_fast._fastai.checkpointer import Checkpointer


class ShowProgress(Callback):
    """Progress on standard error, since fastai's own bars would mix with a command's result.

    With `line`, a format for a `Checkpointer`'s record, each epoch gets a bar and that line.
    Without it, the whole fit gets one bar. Any `training_listener` is told too.
    """

    order = Checkpointer.order + 1  # an epoch is announced once its checkpoint is safe

    def __init__(self, line: str | None = None) -> None:
        self.line = line

    def before_fit(self) -> None:
        self._first_batch: tuple[int, float] | None = None
        if self.line is None:
            self._bar = _started_bar(self.n_epoch, "Training")
            return
        self._done = len(self.checkpointer.history)
        if self.checkpointer.saved:
            print(f"Resuming after epoch {self._done} of {self.n_epoch}", file=sys.stderr)

    def before_train(self) -> None:
        if self.line:
            self._bar = _started_bar(len(self.dl), f"Epoch {self.epoch + 1}/{self.n_epoch}")

    def before_validate(self) -> None:
        if self.line:
            self._bar = _started_bar(len(self.dl), "Validating")

    def after_batch(self) -> None:
        if self.line:
            next(self._bar, None)
        if self.training and (listener := training_listener.get()):
            listener(Training(self.epoch + 1, self.n_epoch, self._seconds_left()))

    def after_epoch(self) -> None:
        if self.line is None:
            next(self._bar, None)
        elif self.epoch >= self._done:
            line = self.line.format(**self.checkpointer.history[-1])
            print(f"Epoch {self.epoch + 1}/{self.n_epoch}: {line}", file=sys.stderr)

    def _seconds_left(self) -> float | None:
        """At the pace since this run's first batch, which is a slow one, and may follow skipped epochs."""
        done, now = self.epoch * self.n_iter + self.iter + 1, monotonic()
        first, then = self._first_batch = self._first_batch or (done, now)
        return (now - then) / (done - first) * (self.n_epoch * self.n_iter - done) if done > first else None


def _started_bar(steps: int, title: str) -> Iterator[int]:
    next(bar := iter(progress(range(steps), title)), None)
    return bar
