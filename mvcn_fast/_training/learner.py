"""The Learner of a model with a frozen backbone. Files from `learn.export` name these classes, so they never move."""

import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from fastai.callback.core import Callback
from fastai.data.core import DataLoaders
from fastai.learner import Learner, Metric
from fastai.losses import CrossEntropyLossFlat
from fastai.vision import all as _registers_callbacks_and_plots  # noqa: F401
from torch import nn

from mvcn_fast._files.atomic import replacing_file
from mvcn_fast._models.classes import Classes
from mvcn_fast._training.cache import FeatureCache
from mvcn_fast._training.callback import MVCNCallback


class NovelLearner(Learner):
    """An ordinary Learner, except that an interrupted fit or export loses nothing."""

    dls: DataLoaders
    opt: Any

    def export(self, fname: str | Path = "export.pkl", **options: Any) -> None:
        usual = self.dls, self.opt
        try:
            with replacing_file(self.path / fname) as draft:
                super().export(draft, **options)
        finally:
            self.dls, self.opt = usual

    def fit(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().fit(*args, **kwargs)
        except BaseException:
            for callback in self.cbs:
                if isinstance(callback, MVCNCallback):
                    callback._undo()
                elif isinstance(callback, FeatureCache):
                    callback.after_fit()
            raise


class FrozenBackbone(Callback):
    """Keeps BatchNorm statistics and dropout still, and warns of a fit that will forget."""

    def before_train(self) -> None:
        self.model.eval()
        guarded = any(isinstance(callback, MVCNCallback) for callback in self.cbs)
        if self.epoch == 0 and not guarded and "lr_finder" not in vars(self.learn):
            warnings.warn("without `cbs=MVCNCallback()`, this fit will forget the old classes", stacklevel=1)


class RowAccuracy(Metric):
    """Accuracy, among all classes, on the images whose class is one of `rows`."""

    def __init__(self, name: str, rows: Collection[int]) -> None:
        self._name, self._rows = name, torch.tensor(sorted(rows))
        self.reset()

    def reset(self) -> None:
        self._right = self._count = 0

    def accumulate(self, learn: Learner) -> None:
        labels, predicted = learn.y.cpu(), learn.pred.argmax(1).cpu()
        counted = torch.isin(labels, self._rows)
        self._right += int((predicted == labels)[counted].sum())
        self._count += int(counted.sum())

    @property
    def value(self) -> float | None:
        return self._right / self._count if self._count else None

    @property
    def name(self) -> str:
        return self._name


def make_learner(dls: DataLoaders, model: nn.Module, classes: Classes, **options: Any) -> NovelLearner:
    options.setdefault("loss_func", CrossEntropyLossFlat())
    learn = NovelLearner(dls, model.to(dls.device), **options)
    learn._mvcn_classes, learn.report = classes, None
    return learn
