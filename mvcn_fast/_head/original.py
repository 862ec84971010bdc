"""The head as its training left it, which sets the scale and the origin of everything that is added to it."""

import math

import torch
from torch import Tensor

from mvcn_fast._head.task import Head, Task


def original_rows(task: Task) -> Tensor:
    """The base rows that no earlier round added. All of them, where fewer than two would be left."""
    added = {*task.added, *(task.memory["classes"].tolist() if task.memory else ())}
    rows = torch.arange(task.n_base, device=task.labels.device)
    kept = rows[~torch.isin(rows, rows.new_tensor(sorted(added)))]
    return kept if len(kept) > 1 else rows


def origin(task: Task) -> Head:
    """The mean original row and bias. Subtracting them from every class changes no probability."""
    weight, bias = (part[task.derived(original_rows)] for part in task.base)
    # A lone row would become zero, and leave nothing to take a scale from.
    return Head(*((len(bias) > 1) * part.mean(0, keepdim=True) for part in (weight, bias)))


def recentered(task: Task, rows: Tensor | slice = slice(None)) -> Head:
    return Head(*(part[rows] - mean for part, mean in zip(task.base, task.derived(origin), strict=True)))


def original_head(task: Task) -> Head:
    return recentered(task, task.derived(original_rows))


def top_logits(task: Task) -> Tensor:
    """The highest logit of the original head, for each plain support image."""
    return task.derived(original_head).top_logits(task.features[0])


def by_head_size(task: Task, small: float, large: float) -> float:
    """`small` up to 10 original classes, `large` from 1,000, and between them by the logarithm."""
    position = (math.log10(len(task.derived(original_rows))) - 1) / 2
    return small + (large - small) * min(max(position, 0), 1)
