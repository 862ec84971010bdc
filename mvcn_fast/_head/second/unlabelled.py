"""Which unlabelled photos to learn from, and how far to trust what they teach."""

import torch
from torch import Tensor

from mvcn_fast._head.second.parts import evenly, ramp, second
from mvcn_fast._head.task import Task

_RELATED = 0.85  # of the cosine between a new photo and its nearest labelled photo of another class
_OLD_SHARE = (0.25, 0.42)  # up to the first, the photos that seem old may all be new ones that were missed
_REMOTENESS = (1.3, 0.9)
_NEIGHBOURS = 8
_BLOCK = 1024  # neighbours are sought within blocks, so that time grows in proportion to the photos


def labelled_photos(task: Task) -> tuple[Tensor, Tensor]:
    """The plain new photos and then the old ones, with their rows in the joint head."""
    photos, labels = task.features[0], task.labels + task.n_base
    if task.base_features is None or task.base_labels is None:
        return photos, labels
    return torch.cat([photos, task.base_features]), torch.cat([labels, task.base_labels])


def related(task: Task) -> Tensor:
    """For each unlabelled photo, whether it and its neighbours look like things of the model's kind."""
    if task.unlabelled is None or not len(task.unlabelled):
        return task.labels.new_zeros(0, dtype=torch.bool)
    photos, labels = (evenly(part, _BLOCK) for part in labelled_photos(task))
    anchors, pool = second(photos, task), second(task.unlabelled, task)
    new, new_labels = evenly(second(task.features[0], task), _BLOCK), evenly(task.labels, _BLOCK) + task.n_base
    # With one class and no old photos this is -1, and every photo passes.
    usual = (new @ anchors.T).masked_fill(new_labels[:, None] == labels, -1).amax(1).mean()
    closeness, blocks = pool.new_empty(len(pool)), -(-len(pool) // _BLOCK)
    for start in range(blocks):
        block = pool[start::blocks]
        neighbours = (block @ block.T).topk(min(_NEIGHBOURS, len(block))).indices
        closeness[start::blocks] = (block @ anchors.T).amax(1)[neighbours].mean(1)[neighbours].mean(1)
    return closeness > _RELATED * usual


def trust(pool: Tensor, first_guess: Tensor, task: Task) -> float:
    """From 0 to 1. The photos of `pool` must lie around the labelled ones, and enough of them must be old."""
    if len(pool) <= _NEIGHBOURS:
        return 0.0
    old_share = (first_guess.argmax(1) < task.n_base).to(pool).mean()
    anchors, pool = second(evenly(labelled_photos(task)[0], _BLOCK), task), second(pool, task)
    closest, nearest = (anchors @ pool.T).max(1)
    around = (pool[nearest] @ pool.T).topk(_NEIGHBOURS + 1).values[:, -1]
    remoteness = (1 - closest).mean() / (1 - around).mean().clamp_min(1e-6)
    return ramp(old_share, *_OLD_SHARE) * ramp(remoteness, *_REMOTENESS)
