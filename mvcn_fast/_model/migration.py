"""Read the statistics of formats 1 and 2 as a `Memory`."""

from collections.abc import Mapping
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.memory import Memory, Settings
from mvcn_fast._model.classes import photo_counts
from mvcn_fast._model.network import AnyNetwork


def with_statistics(model: AnyNetwork, statistics: Mapping[str, Tensor]) -> AnyNetwork:
    """The head stays as it was stored. Only a class whose photos were all kept is solved again by a later change."""
    if "photos/features" not in statistics:
        return model
    model = model.with_head_found()
    assert model.head is not None
    features, labels = statistics["photos/features"], statistics["photos/rows"]
    memory = replace(
        Memory.of(model.head.clone(), model.second_width),
        features=F.pad(features, (0, model.head.weight.shape[1] - features.shape[1])),
        labels=labels,
        corrects=torch.zeros_like(labels, dtype=torch.bool),
    )
    taught, kept = photo_counts(model.history), memory.counts.tolist()
    added = [
        row
        for row in statistics.get("classes", labels[:0]).tolist()
        if kept[row] >= taught.get(model.classes.names[row], 1) > 0
    ]
    if added and (revised := statistics.get("unrevised/rows")) is not None:
        memory.original.weight[revised, memory.own_width :], memory.original.bias[revised] = (
            0,
            statistics["unrevised/bias"],
        )
        memory = replace(memory, settings=Settings(revise_old=True))
    return replace(model, memory=memory.with_classes(len(kept), added))
