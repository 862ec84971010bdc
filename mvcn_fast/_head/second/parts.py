"""The two backbones' shares of a task, and the arithmetic that the other steps have in common."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.task import Head, Task


def own_width(task: Task) -> int:
    return task.base.weight.shape[1] - task.second_width


def second(features: Tensor, task: Task) -> Tensor:
    return features[..., own_width(task) :]


def own_task(task: Task) -> Task:
    """The task as `Auto` knows it: the model's own features, and the statistics of classes alone."""
    width = own_width(task)
    memory = {name: values for name, values in task.memory.items() if "/" not in name}
    memory = memory | {"means": memory["means"][:, :width]} if len(memory.get("classes", ())) else {}
    base = Head(task.base.weight[:, :width], task.base.bias)
    return Task(base, task.features[..., :width], task.labels, task.seed, memory, added=task.added)


def logit_unit(task: Task) -> float:
    """How far apart the old logits of a new photo lie. It puts cosines on the scale of any head."""
    spread = float(task.base.logits(evenly(task.features[0], 1024)).std(1).mean()) if task.n_base > 1 else 0
    return spread or 1.0


def class_means(values: Tensor, labels: Tensor) -> Tensor:
    members = F.one_hot(labels).to(values)  # a product, since `index_add_` is not deterministic on a GPU
    return members.T @ values / members.sum(0)[:, None]


def ranks_in_class(labels: Tensor) -> Tensor:
    """For each photo, how many of its class come before it."""
    ordered, order = labels.sort(stable=True)
    return (torch.arange(len(labels), device=labels.device) - torch.searchsorted(ordered, ordered))[order.argsort()]


def evenly(rows: Tensor, most: int) -> Tensor:
    """At most `most` rows, from all parts of `rows`, which may be sorted."""
    if len(rows) <= most:
        return rows
    return rows[torch.arange(most, device=rows.device) * len(rows) // most]


def ramp(value: Tensor | float, none: float, full: float) -> float:
    """0 at `none`, 1 at `full`, and linear between them."""
    return min(max((float(value) - none) / (full - none), 0.0), 1.0)


def added_to(head: Head, other: Head, times: Tensor | float = 1.0) -> Head:
    """`head` plus `other`, which is scaled by one number, or by one for each row."""
    times = torch.as_tensor(times).to(head.bias)
    return Head(head.weight + times[..., None] * other.weight, head.bias + times * other.bias)
