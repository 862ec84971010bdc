"""The model that a benchmark adds classes to."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from mvcn_fast._backbones.adapters.from_state_dicts import is_weights
from mvcn_fast._backbones.classes import Classes, named_classes, numbered_classes
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.datasets import Dataset
from mvcn_fast._storage.opening import require_classes
from mvcn_fast._teaching.joining import joined
from mvcn_fast.classifier import Classifier, open_for


def open_base_model(model: Any, hints: Mapping[str, Any], data: Dataset, device: torch.device) -> Classifier:
    classifier = open_for(data.base.valid + data.novel.train + data.novel.valid, model, device, **hints)
    require_classes(joined(classifier))
    if isinstance(model, str | Path) and is_weights(model) and hints.get("vocab") is None:
        classifier = replace(classifier, classes=_named_by_data(classifier.classes, data))
    return classifier


def _named_by_data(classes: Classes, data: Dataset) -> Classes:
    """A checkpoint of the paper's authors only numbers its rows, and their code deals them out by sorted name."""
    count, labels = len(classes.names), sorted({sample.label for sample in data.base.train + data.base.valid})
    if classes.names != numbered_classes(count).names or all(map(classes.rows, labels)):
        return classes
    if len(labels) != count:
        raise MVCNError(
            f"the checkpoint has {count} classes without names, and the data has {len(labels)} base classes: "
            "give the data set that it was trained on, or name its classes in order with `vocab=` (--labels)"
        )
    return named_classes(labels)
