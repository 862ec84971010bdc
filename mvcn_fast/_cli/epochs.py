"""The progress of `mvcn pretrain`, on standard error: fastai's own bars would mix with the result."""

import sys

from fastai.callback.core import Callback

from mvcn_fast._fastai.pretrain_loop import SGDRun
from mvcn_fast._progress import progress


class ShowEpochs(Callback):
    order = SGDRun.order + 1  # an epoch is announced once its checkpoint is safe

    def before_fit(self) -> None:
        self._done = len(self.sgd_run.history)
        if self._done:
            print(f"Resuming after epoch {self._done} of {self.n_epoch}", file=sys.stderr)

    def before_train(self) -> None:
        self._start_bar(f"Epoch {self.epoch + 1}/{self.n_epoch}")

    def before_validate(self) -> None:
        self._start_bar("Validating")

    def after_batch(self) -> None:
        next(self._bar, None)

    def after_epoch(self) -> None:
        if self.epoch >= self._done:
            line = "lr {lr:.2g}, train loss {train_loss:.3f}, valid loss {valid_loss:.3f}, accuracy {accuracy:.1%}"
            print(f"Epoch {self.epoch + 1}/{self.n_epoch}: {line.format(**self.sgd_run.history[-1])}", file=sys.stderr)

    def _start_bar(self, title: str) -> None:
        self._bar = iter(progress(range(len(self.dl)), title))
        next(self._bar, None)
