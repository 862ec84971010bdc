"""Read the statistics of formats 1 and 2 as a `Memory`."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from mvcn_fast._backbones.classes import Change, photo_counts
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._solver.memory import Memory

_UNKNOWN = 10**9  # photos, of a class that is older than the history


def with_statistics(model: LabelledNetwork, statistics: Mapping[str, Tensor]) -> LabelledNetwork:
    """The head stays as it was stored. Only a class whose photos were all kept is solved again by a later change."""
    if "photos/features" not in statistics:
        return model
    model, statistics = model.with_head_found(), {name: values.cpu() for name, values in statistics.items()}
    assert model.head is not None
    features, labels, names = statistics["photos/features"], statistics["photos/rows"], model.classes.names
    if features.shape[1] != model.head.weight.shape[1]:  # they are from before a second backbone came
        features = torch.nn.functional.pad(features, (0, model.second_width))
    memory = replace(
        Memory.of(model.head.clone(), model.second_width),
        features=features,
        labels=labels,
        corrects=torch.zeros_like(labels, dtype=torch.bool),
        digests=torch.zeros_like(labels),
        middles=features[:, :0].half(),
    )
    before = Change("add", {name: _UNKNOWN for change in model.history for name in change.photos})
    taught, kept = photo_counts([before, *model.history]), memory.counts.tolist()
    described = statistics.get("classes", labels[:0]).tolist()
    added = [row for row in described if kept[row] >= taught.get(names[row], _UNKNOWN) > 0]
    # A row that stays was balanced against the revised ones, which must then stay too.
    if added and added == described and (revised := statistics.get("unrevised/rows")) is not None:
        memory.original.weight[revised, memory.own_width :] = 0
        memory.original.bias[revised] = statistics["unrevised/bias"]
    return replace(model, memory=memory.with_classes(len(names), added))
