"""The adapter for a fastai Learner, live or exported."""

import warnings
from pathlib import Path
from typing import Any, TypeAlias

from fastai.data.transforms import Categorize
from fastai.learner import Learner, load_learner
from fastai.losses import BCEWithLogitsLossFlat
from torch import nn

from mvcn_fast._errors import MVCNError, briefly
from mvcn_fast._fastai.loaders import has_transform, is_multi_label
from mvcn_fast._fastai.view import classifier_of
from mvcn_fast._model.adapters import Adapter, Hints, Opened
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.layers import MULTI_LABEL_REASON
from mvcn_fast._model.opening import is_export, open_classifier, private_copy

AnyModel: TypeAlias = str | Path | Learner | nn.Module


class LearnerAdapter(Adapter):
    """Its network is written by the adapter of that network's kind."""

    order = 0

    def open(self, source: Any, hints: Hints) -> Opened | None:
        if is_export(source):
            source = _load_export(source, hints.trust_pickle)
        if not isinstance(source, Learner):
            return None
        refuse_multi_label(source)
        found = classifier_of(source)
        network, classes = private_copy(found.network), found.classes if found.classes.names else None
        return Opened(network, classes, found.preprocessing, found.statistics, found.history, found.photo_size)


def open_model(model: AnyModel | Classifier, **hints: Any) -> Classifier:
    """`open_classifier`, for Learners too."""
    return open_classifier(model, [LearnerAdapter()], **hints)


def refuse_multi_label(learn: Learner) -> None:
    # A single-label model may be trained with binary cross-entropy too, so the labels have the first word.
    binary_loss = isinstance(learn.loss_func, (BCEWithLogitsLossFlat, nn.BCEWithLogitsLoss, nn.BCELoss))
    if is_multi_label(learn.dls) or (binary_loss and not has_transform(learn.dls, Categorize)):
        raise MVCNError(f"this model is multi-label: {MULTI_LABEL_REASON}")


def _load_export(path: Path, trust_pickle: bool) -> Learner:
    if not trust_pickle:
        raise MVCNError(
            f"{path} is a pickle, and loading one can run any code: "
            "if you trust it, pass `trust_pickle=True` or `--trust-pickle`"
        )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "load_learner")  # the user has just answered that warning
            learn = load_learner(path)
    except Exception as error:  # unpickling runs the file's own code, which may raise anything
        raise MVCNError(f"{path} is damaged, or needs code that is not here ({briefly(error)})") from error
    if not isinstance(learn, Learner):
        raise MVCNError(f"{path} was not written by `learn.export`")
    return learn
