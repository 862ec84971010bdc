"""Rows that tell the new classes apart, in closed form, and what they make of images that they have not seen."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.cholesky import solve_positive_definite
from mvcn_fast._head.original import by_head_size, original_head
from mvcn_fast._head.task import Task

_WITHIN = 2.5  # how hard a direction is damped for varying within classes, for each image that shows it
_BETWEEN = 5.0  # how hard a direction is damped for being shared by class means
_LEAN = 2.0  # towards kindred old rows, on a large head: a small one has none that are close
_FOLDS = 5  # leaves one image out up to five a class, and bounds the cost above that


def centered(features: Tensor) -> Tensor:
    """Each feature less its own mean, which a mean-centred row cannot see."""
    return features - features.mean(-1, keepdim=True)


def class_means(values: Tensor, labels: Tensor) -> Tensor:
    members = F.one_hot(labels).to(values)  # a product, since `index_add_` is not deterministic on a GPU
    return members.T @ values / members.sum(0)[:, None]


def standard_softmax(scores: Tensor) -> Tensor:
    """A softmax that does not depend on the scores' unit."""
    return (scores / scores.std(1, correction=0, keepdim=True).clamp_min(1e-12)).softmax(1)


def discriminant(task: Task, images: Tensor | slice = slice(None)) -> Tensor:
    """A unit row for each new class, and then for each remembered one.

    It is the class mean under a ridge discriminant's metric, turned towards the old rows that it is most like.
    """
    directions, labels = task.derived(_directions)[images], task.labels[images]
    means = class_means(directions, labels)
    deviations = _WITHIN**0.5 * (directions - means[labels])
    if task.memory:
        agreement = centered(task.memory["means"]).norm(dim=1) / task.memory["norms"].clamp_min(1e-12)
        means = torch.cat([means, agreement[:, None] * _direction(task.memory["means"])])
    nuisance = torch.cat([deviations, (_BETWEEN / len(means)) ** 0.5 * means])
    rows = F.normalize(_damped(means, nuisance))
    if task.memory:  # later rounds inherit the turn, as they are aligned with the first
        return rows
    return F.normalize(rows + by_head_size(task, 0, _LEAN) * _kindred(means, task))


def optimism(task: Task) -> Tensor:
    """(images, new classes): how much higher a plain image scores on each unit row for having helped to make it.

    It is cross-validated. A class's only image is cautiously taken to score as the other classes' images do.
    """
    features, labels, classes = task.features[0], task.labels, task.n_novel
    members = F.one_hot(labels).bool()
    seen = features @ task.derived(discriminant)[:classes].T
    others = (seen * ~members).sum(0) / (~members).sum(0).clamp_min(1)
    unseen = torch.where(members, others, seen)
    folds = torch.where(is_lone(task), -1, (members.cumsum(0)[members] - 1) % _FOLDS)
    for fold in range(int(folds.max()) + 1):
        unseen[folds == fold] = features[folds == fold] @ discriminant(task, folds != fold)[:classes].T
    return seen - unseen


def is_lone(task: Task) -> Tensor:
    """Whether each image is the only one of its class."""
    return task.labels.bincount()[task.labels] == 1


def _directions(task: Task) -> Tensor:
    """Each image's direction, averaged over its views."""
    total = torch.zeros_like(task.features[0])
    for view in task.features:  # one at a time, so that all the features are never copied
        total += _direction(view)
    return total / len(task.features)


def _direction(features: Tensor) -> Tensor:
    """Centred unit features. The square root keeps one image's few strongest features from making the whole row."""
    return F.normalize(centered(features.abs().sqrt().copysign(features)))


def _kindred(means: Tensor, task: Task) -> Tensor:
    """For each class mean, an average of the original rows' directions that favours those most like it."""
    original = task.derived(_original_directions)
    return standard_softmax(means @ original.T) @ original


def _original_directions(task: Task) -> Tensor:
    return F.normalize(centered(task.derived(original_head).weight))


def _damped(rows: Tensor, nuisance: Tensor) -> Tensor:
    """`rows` times the inverse of (1 + nuisanceᵀ nuisance), through the smaller of the two Gram matrices."""
    wide = len(nuisance) < nuisance.shape[1]
    gram = nuisance @ nuisance.T if wide else nuisance.T @ nuisance
    gram.diagonal().add_(1)
    if wide:
        return rows - solve_positive_definite(gram, nuisance @ rows.T).T @ nuisance
    return solve_positive_definite(gram, rows.T).T
