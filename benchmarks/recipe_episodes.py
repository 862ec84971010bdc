"""Seeded episodes on a head, and how a finished head does on them. For `recipe.py`."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from recipe_heads import Case
from torch import Tensor

from mvcn_fast._head.memory import remember
from mvcn_fast._head.solver import solve
from mvcn_fast.recipes import Auto, Head, Recipe, Task

EPISODES, QUERIES = 20, 15


class Episode(NamedTuple):
    case: Case
    task: Task
    queries: Tensor
    answers: Tensor
    """Rows of the joint head."""


def episodes(case: Case, shots: Sequence[int], count: int = EPISODES) -> Iterator[Episode]:
    """`shots` has a number for each new class. A seed gives the same classes and queries for any shots."""
    for seed in range(count):
        rng, (features, labels) = random.Random(seed), case.novel[seed % len(case.novel)]
        classes = rng.sample(labels.unique().tolist(), len(shots))
        pools = [(labels == label).nonzero()[:, 0].tolist() for label in classes]
        pools = [rng.sample(pool, len(pool)) for pool in pools]
        support = [pool[QUERIES:][:wanted] for pool, wanted in zip(pools, shots, strict=True)]
        support_labels = torch.repeat_interleave(torch.tensor([len(images) for images in support]))
        task = Task(Head(case.weight, case.bias), features[None, list(chain(*support))], support_labels)
        queries = features[[image for pool in pools for image in pool[:QUERIES]]]
        yield Episode(case, task, queries, task.n_base + torch.arange(len(shots)).repeat_interleave(QUERIES))


def fit(task: Task, recipe: Recipe | None = None) -> Head:
    return solve(recipe or Auto(), [task])[0]


def fit_in_rounds(task: Task, size: int, statistics: bool = True, recipe: Recipe | None = None) -> Head:
    head, memory = task.base, {}
    for first in range(0, task.n_novel, size):
        chosen = (task.labels >= first) & (task.labels < first + size)
        added = range(task.n_base, task.n_base + first)
        part = Task(head, task.features[:, chosen], task.labels[chosen] - first, memory=memory, added=added)
        head, memory = fit(part, recipe), remember(part) if statistics else {}
    return head


def accuracy(head: Head, features: Tensor, labels: Tensor) -> float:
    return 100 * head.logits(features).argmax(1).eq(labels).float().mean().item()


def before(case: Case) -> float:
    return accuracy(Head(case.weight, case.bias), *case.base)


def scores(drawn: Iterable[Episode], method: Callable[[Task], Head] = fit) -> tuple[float, float]:
    """The mean novel and base accuracy."""
    heads = ((each, method(each.task)) for each in drawn)
    found = [(accuracy(head, each.queries, each.answers), accuracy(head, *each.case.base)) for each, head in heads]
    novel, base = torch.tensor(found).mean(0).tolist()
    return novel, base


def judgements(head: Head, features: Tensor, labels: Tensor) -> Tensor:
    """(2, images): the top probability, and whether its class is right."""
    probability, predicted = head.logits(features).softmax(1).max(1)
    return torch.stack([probability, predicted.eq(labels).float()])


def calibration_error(judged: Tensor) -> float:
    probability, right = judged
    bins = (10 * probability).long().clamp_max(9)
    return 100 * bins.bincount(probability - right).abs().sum().item() / len(bins)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], digits: int = 1) -> None:
    print(f"\n| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(f'{cell:.{digits}f}' if isinstance(cell, float) else str(cell) for cell in row)} |")
