"""A later round, solved as if all the classes that know the second backbone were added at once."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.second.ideal import Heads, ideal_heads
from mvcn_fast._head.second.memory import remembered_biases, remembered_photos
from mvcn_fast._head.second.parts import class_means, logit_unit, own_task, own_width, second
from mvcn_fast._head.task import Head, Task

_SHARPNESS = 1.0  # of the softmax, over logit units, that says which old class a photo is mistaken for


class AtOnce(NamedTuple):
    task: Task
    rows: Tensor
    """For each row of that task's joint head, its row in the real one."""
    is_revised: bool
    """Whether an earlier round revised the old classes."""


def finished_heads(task: Task) -> Heads:
    """Joint heads for `task`. All its base rows are bit-identical in the first."""
    whole = task.derived(at_once)
    kept, revised = (_in_place(head, whole.rows, task) for head in ideal_heads(whole.task))
    return Heads(task.base.extended(_aligned(revised if whole.is_revised else kept, task)), revised)


def at_once(task: Task) -> AtOnce:
    """The task with the earlier rounds undone: their classes are new again, and revised rows are as they were."""
    photos, labels = remembered_photos(task)
    if task.base_features is not None and task.base_labels is not None:
        photos, labels = torch.cat([task.base_features, photos]), torch.cat([task.base_labels, labels])
    rows, own = torch.arange(task.n_base, device=labels.device), own_task(task)
    biases, revised_rows = remembered_biases(task)
    added = rows.new_tensor([*task.added, *(own.memory["classes"].tolist() if own.memory else ())])
    sees_second = second(task.base.weight, task).any(1)
    undone = sees_second & torch.isin(rows, added) & ~torch.isin(rows, revised_rows)
    undone &= ~undone.all()  # where only added classes are left, they are the old ones
    old, again = rows[~undone], rows[undone & torch.isin(rows, labels)]
    joint = torch.cat([old, task.n_base + torch.arange(task.n_novel, device=rows.device), again])
    places = rows.new_full((task.n_base + task.n_novel + 1,), -1)  # the last is where -1 leads
    places[joint] = torch.arange(len(joint), device=rows.device)

    labels = places[labels]
    is_old, is_new = (labels >= 0) & (labels < len(old)), labels >= len(old)
    unlabelled = task.unlabelled
    if (labels < 0).any():
        unlabelled = photos[labels < 0] if unlabelled is None else torch.cat([unlabelled, photos[labels < 0]])
    features = task.features
    if is_new.any():
        features = torch.cat([features, photos[is_new].expand(len(features), -1, -1)], 1)
    weight = F.pad(own.base.weight[old], (0, task.second_width))
    whole = Task(
        Head(weight, task.base.bias.index_put((revised_rows,), biases)[old]),
        features,
        torch.cat([task.labels, labels[is_new] - len(old)]),
        task.seed,
        _statistics(own, places, len(old)),
        base_features=photos[is_old] if is_old.any() else None,
        base_labels=labels[is_old] if is_old.any() else None,
        added=places[rows[~undone & torch.isin(rows, added)]].tolist(),
        second_width=task.second_width,
        unlabelled=unlabelled,
    )
    return AtOnce(whole, joint, bool(sees_second[old].any()))


def _statistics(own: Task, places: Tensor, n_old: int) -> dict[str, Tensor]:
    """`Auto`'s memory of the classes that stay old."""
    if not own.memory:
        return {}
    classes = places[own.memory["classes"]]
    stays = (classes >= 0) & (classes < n_old)
    return {name: values[stays] for name, values in {**own.memory, "classes": classes}.items()}


def _in_place(ideal: Head, rows: Tensor, task: Task) -> Head:
    """The base head and the new rows, in their real order, with each row that `ideal` has worked out put in."""
    head = Head(F.pad(task.base.weight, (0, 0, 0, task.n_novel)), F.pad(task.base.bias, (0, task.n_novel)))
    worked_out = ideal.weight[:, own_width(task) :].any(1) | (rows >= task.n_base)
    head.weight[rows[worked_out]], head.bias[rows[worked_out]] = ideal.weight[worked_out], ideal.bias[worked_out]
    return head


def _aligned(ideal: Head, task: Task) -> Head:
    """The new rows of `ideal`. The old ones cannot move, so each takes on the error of those it is mistaken for."""
    unit = task.derived(at_once).task.derived(logit_unit)
    likely = [(_SHARPNESS / unit * task.base.logits(chunk)).softmax(1) for chunk in task.features[0].split(1024)]
    mistaken, n_base = class_means(torch.cat(likely), task.labels), task.n_base
    return Head(
        *(part[n_base:] + mistaken @ (real - part[:n_base]) for part, real in zip(ideal, task.base, strict=True))
    )
