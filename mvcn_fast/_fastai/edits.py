"""Edits of any model. Each leaves `base` unchanged and returns a Learner; `options` are those of `load_classifier`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fastai.learner import Learner

from mvcn_fast._fastai.learner_adapter import AnyModel, open_model
from mvcn_fast._fastai.loaders import Device
from mvcn_fast._fastai.saving import predicting_learner
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.opening import require_classes


def remove_classes(base: AnyModel, names: str | Iterable[str], **options: Any) -> Learner:
    """A Learner without these classes, or what it remembered of their photos. Its head is solved again.

    As in the other edits, `base` is left unchanged, and `options` are those of `load_classifier`.
    """
    return _edited(base, lambda classifier: classifier.remove(names), **options)


def keep_classes(base: AnyModel, names: str | Iterable[str] = (), *, added: bool = False, **options: Any) -> Learner:
    """A Learner with only these classes, in the model's order, and with `added` all the added ones too."""
    return _edited(base, lambda classifier: classifier.keep(names, added), **options)


def rename_classes(base: AnyModel, names: Mapping[str, str], **options: Any) -> Learner:
    """A Learner with `{old: new}` names. A renamed class keeps its photos, its description and its history."""
    return _edited(base, lambda classifier: classifier.rename(names), **options)


def merge_classes(base: AnyModel, names: Iterable[str], into: str, **options: Any) -> Learner:
    """A Learner in which these classes are one. `into` is a new name, or a class that takes the others in."""
    return _edited(base, lambda classifier: classifier.merge(names, into), **options)


def _edited(base: AnyModel, edit: Callable[[Classifier], Classifier], device: Device = None, **hints: Any) -> Learner:
    if device is None and isinstance(base, Learner):
        device = base.dls.device
    return predicting_learner(edit(require_classes(open_model(base, **hints))), device)
