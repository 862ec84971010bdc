"""The adapter for a fastai Learner, live or exported."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import torch
from fastai.data.transforms import Categorize
from fastai.learner import Learner
from fastai.losses import BCEWithLogitsLossFlat
from torch import nn

from mvcn_fast._backbones.adapters import Adapter, Hints, Opened
from mvcn_fast._backbones.files import check_downloaded, is_export
from mvcn_fast._backbones.layers import MULTI_LABEL_REASON
from mvcn_fast._backbones.network import PAST
from mvcn_fast._backbones.stamps import Stamps
from mvcn_fast._backbones.unpickling import TRUST, unpickled
from mvcn_fast._backbones.wrappers import private_copy
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._fastai.learner_transforms import NoPhotos
from mvcn_fast._fastai.loaders import has_transform, is_multi_label
from mvcn_fast._fastai.view import carried, network_of
from mvcn_fast._teaching.model import Model

ModelSource: TypeAlias = str | Path | Learner | nn.Module | Model


class LearnerAdapter(Adapter):
    """Its network is written by the adapter of that network's kind."""

    order = 0

    def open(self, source: Any, hints: Hints) -> Opened | None:
        if is_export(source):
            source = _load_export(source, hints.trust_pickle)
        if not isinstance(source, Learner):
            return None
        refuse_multi_label(source)
        found, known = network_of(source), carried(source)
        if known and not any(isinstance(each.preprocessing, NoPhotos) for each in (known, found)):  # `dls` may be new
            found = replace(found, preprocessing=known.preprocessing).with_preprocessing(found.preprocessing)
        network, classes = private_copy(found.network), found.classes if found.classes.names else None
        past = {name: getattr(found, name) for name in (*PAST, "text_encoder")}
        return Opened(network, classes, found.preprocessing, found.photo_size, past | {"stamps": Stamps(found.stamps)})


def refuse_multi_label(learn: Learner) -> None:
    # A single-label model may be trained with binary cross-entropy too, so the labels have the first word.
    binary_loss = isinstance(learn.loss_func, (BCEWithLogitsLossFlat, nn.BCEWithLogitsLoss, nn.BCELoss))
    if is_multi_label(learn.dls) or (binary_loss and not has_transform(learn.dls, Categorize)):
        raise MVCNError(f"this model is multi-label: {MULTI_LABEL_REASON}")


def _load_export(path: Path, trust_pickle: bool) -> Learner:
    check_downloaded(path)
    if not trust_pickle:
        raise MVCNError(f"{path} is a pickle, and loading one can run any code: {TRUST}")
    learn = unpickled(path, partial(torch.load, map_location="cpu", weights_only=False))
    if not isinstance(learn, Learner):
        raise MVCNError(f"{path} was not written by `learn.export`: if it is from `torch.save`, rename it to .pth")
    learn.dls.cpu()
    return learn
