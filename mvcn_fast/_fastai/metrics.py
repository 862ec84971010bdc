"""What a `novel_learner` shows after each epoch."""

from collections.abc import Collection

import torch
from fastai.learner import Learner, Metric
from fastai.metrics import accuracy

from mvcn_fast._backbones.classes import Classes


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


def metrics_for(classes: Classes, held_out: Collection[str]) -> list[Metric]:
    rows = set(range(len(classes.names)))
    if not held_out:
        return [RowAccuracy("support_accuracy", rows)]
    if {classes.names[row] for row in classes.added}.issuperset(held_out):
        return [accuracy]
    return [
        accuracy,
        RowAccuracy("novel_accuracy", classes.added),
        RowAccuracy("base_accuracy", rows - {*classes.added}),
    ]
