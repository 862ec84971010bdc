"""One round of adding classes to a Learner: what lasts between its fits, and what one fit works with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from fastai.learner import Learner
from torch import Tensor

from mvcn_fast._errors import MVCNError
from mvcn_fast._files.listing import Split
from mvcn_fast._models.classes import Classes, numbered_classes
from mvcn_fast._models.head import LinearHead
from mvcn_fast._tensors.memory import remember
from mvcn_fast._tensors.recipe import Recipe
from mvcn_fast._tensors.task import Head, Task
from mvcn_fast._training.base import classes_of, refuse_multi_label
from mvcn_fast._training.borrowed import transforms_of
from mvcn_fast._training.data import make_dls, read_held_out
from mvcn_fast._training.features import DEFAULT_VIEWS, Features, extract_features, head_of
from mvcn_fast._training.report import make_report


@dataclass(eq=False)
class Addition:
    """Kept on the Learner, since fastai removes a fit's callbacks. Recipes see the base rows first, then the novel."""

    classes: Classes
    """As the round found them, with the new names appended."""
    base_rows: list[int]
    novel_rows: list[int]
    base: Head
    seed: int = 0
    recipe: Recipe | None = None
    raw: Head | None = None
    finished: Head | None = None

    @classmethod
    def begin(cls, head: LinearHead, classes: Classes, novel_rows: Sequence[int], seed: int = 0) -> "Addition":
        base_rows = sorted(set(range(head.n_classes)) - set(novel_rows))
        return cls(classes, base_rows, list(novel_rows), Head(*(part[base_rows].cpu() for part in head.read())), seed)

    @property
    def order(self) -> list[int]:
        return self.base_rows + self.novel_rows


class Fitting:
    """One fit of a recipe to a Learner, whichever loop runs it."""

    def __init__(self, learn: Learner, recipe: Recipe, n_base: int | None = None, base_data: Any = None) -> None:
        refuse_multi_label(learn)
        if not len(learn.dls.train.dataset):
            raise MVCNError("this Learner has no training images: pass it to `novel_learner` as the base, with some")
        self.learn, self.recipe = learn, recipe
        self.head = head_of(learn)
        self.addition = _addition_of(learn, self.head, n_base)
        if self.addition.order != sorted(self.addition.order):
            self.head.order = self.addition.order
        self.before = self.head.read()
        self.task = self._task(base_data)

    def start(self) -> Head:
        """Where the last fit's training stopped, if the model still is as that fit left it; else a new raw head."""
        last = self.addition
        if last.raw is not None and last.recipe == self.recipe and _equal(last.finished, self.before):
            return Head(*(part.to(self.before.weight.device, copy=True) for part in last.raw))
        raw = self.recipe.prepare(self.task)
        self.recipe.constrain(raw.weight, self.task.n_base)
        return raw

    def conclude(self, raw: Head, keep_statistics: bool) -> None:
        """Record the finished head that the model now holds, and report on it."""
        addition, finished = self.addition, self.head.read()
        addition.recipe = self.recipe
        addition.raw, addition.finished = (Head(*(part.cpu() for part in head)) for head in (raw, finished))
        if not keep_statistics:
            addition.classes = replace(addition.classes, memory={})
        memory = _renumbered(remember(self.task), dict(enumerate(addition.order)), "cpu") if keep_statistics else {}
        self.learn._mvcn_addition = addition
        self.learn._mvcn_classes = replace(addition.classes, memory=memory)
        self.learn.report = make_report(finished, self.task, [addition.classes.names[row] for row in addition.order])

    def _task(self, base_data: Any) -> Task:
        addition, device = self.addition, self.before.weight.device
        n_base = len(addition.base_rows)
        position = torch.tensor(addition.order, device=device).argsort()
        base_position = {row: at for at, row in enumerate(addition.base_rows)}
        old = None if base_data is None else self._base_features(base_data)
        views, labels = self._support()
        if labels.ndim != 1 or labels.is_floating_point() or labels.max() >= len(position):
            raise MVCNError("each training image needs one label, the index of its class in the grown head")
        if set(labels.tolist()) != set(addition.novel_rows):
            raise MVCNError(
                f"the training set must hold every new class and no old one: labels {n_base} to {len(position) - 1}; "
                "pass images of old classes as `base_data`"
            )
        task = Task(
            base=Head(*(part.to(device) for part in addition.base)),
            features=views,
            labels=position[labels] - n_base,
            seed=addition.seed,
            memory=_renumbered(addition.classes.memory, base_position, device),
            added=[base_position[row] for row in addition.classes.added if row in base_position],
            base_features=None if old is None else old.views[0],
            base_labels=None if old is None else position[old.labels],
        )
        task.check()
        return task

    def _support(self) -> Features:
        if cache := vars(self.learn).get("feature_cache"):
            return cache.support(self.head)
        return extract_features(self.learn.model, self.head, self.learn.dls.train, DEFAULT_VIEWS, self.addition.seed)

    def _base_features(self, base_data: Any) -> Features:
        classes, dls = self.addition.classes, self.learn.dls
        novel = {classes.names[row] for row in self.addition.novel_rows}
        samples = [sample for sample in read_held_out(base_data, classes) if sample.label not in novel]
        if not samples:
            raise MVCNError("`base_data` holds no image of an old class")
        loaders = make_dls(Split(samples[:1], samples), classes.names, transforms_of(dls), dls.device)
        return extract_features(self.learn.model, self.head, loaders.valid)


def _addition_of(learn: Learner, head: LinearHead, n_base: int | None) -> Addition:
    """The Learner's round, or a new one on a head that the user grew."""
    known: Addition | None = vars(learn).get("_mvcn_addition")
    if known is not None and len(known.order) == head.n_classes and n_base in (None, len(known.base_rows)):
        # `novel_learner` knows its base for good. The user's own Learner may have been given other weights since.
        if "frozen_backbone" in vars(learn) or _equal(known.finished, head.read()):
            return known
        n_base = len(known.base_rows)
    if n_base is None:
        raise MVCNError(
            "on a Learner whose head you grew yourself, say how many rows are old: `MVCNCallback(n_base=...)`"
        )
    if not 0 < n_base < head.n_classes:
        raise MVCNError(f"n_base is {n_base}, but the head's {head.n_classes} rows must hold old and new classes")
    classes = classes_of(learn)
    if classes is None or len(classes.names) != head.n_classes:
        classes = numbered_classes(head.n_classes)
    novel_rows = range(n_base, head.n_classes)
    return Addition.begin(head, replace(classes, added=sorted({*classes.added, *novel_rows})), novel_rows)


def _renumbered(memory: Mapping[str, Tensor], rows: Mapping[int, int], device: Any) -> dict[str, Tensor]:
    """`memory` with its classes renumbered by `rows`, less those that `rows` lacks."""
    classes = memory["classes"].tolist() if memory else []
    kept = [entry for entry, row in enumerate(classes) if row in rows]
    if not kept:
        return {}
    renumbered = {
        **{name: values[kept] for name, values in memory.items()},
        "classes": torch.tensor([rows[classes[entry]] for entry in kept]),
    }
    return {name: values.to(device) for name, values in renumbered.items()}


def _equal(first: Head | None, second: Head) -> bool:
    return first is not None and all(torch.equal(a.cpu(), b.cpu()) for a, b in zip(first, second, strict=True))
