"""What a head would make of its labelled photos, had it not learnt from them."""

from dataclasses import replace

import torch
from torch import Tensor

from mvcn_fast._head.second.parts import ranks_in_class
from mvcn_fast._head.second.rounds import finished_heads
from mvcn_fast._head.second.unlabelled import labelled_photos
from mvcn_fast._head.task import Head, Task

_FOLDS = 5


def held_out_logits(head: Head, task: Task) -> Tensor:
    """(new photos and then old ones, classes). The only photo of a new class cannot be held out, so is flattered.

    `head` is a finished one, whatever its balance.
    """
    revised = not torch.equal(head.weight[: task.n_base], task.base.weight)
    photos, _ = labelled_photos(task)
    logits, whole = head.logits(photos), task.derived(finished_heads)[revised]
    for out, heads in task.derived(_refits):
        logits[out] += heads[revised].logits(photos[out]) - whole.logits(photos[out])
    return logits


def _refits(task: Task) -> list[tuple[Tensor, tuple[Head, Head]]]:
    """For each fold, which labelled photos it leaves out, and the heads made without them."""
    (_, labels), n_new = labelled_photos(task), len(task.labels)
    lone = (labels >= task.n_base) & (labels.bincount()[labels] == 1)
    folds = ((ranks_in_class(labels) + labels) % _FOLDS).masked_fill(lone, -1)
    refits: list[tuple[Tensor, tuple[Head, Head]]] = []
    for fold in folds[~lone].unique().tolist():
        new, old = (folds != fold).tensor_split([n_new])
        rest = replace(task, features=task.features[:, new], labels=task.labels[new])
        if task.base_features is not None and task.base_labels is not None:
            rest = replace(rest, base_features=task.base_features[old], base_labels=task.base_labels[old])
        refits.append((folds == fold, finished_heads(rest)))
    return refits
