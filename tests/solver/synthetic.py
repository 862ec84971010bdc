"""Heads trained on generated features, with classes to add to them."""

from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F

from mvcn_fast._solver.memory import Memory
from mvcn_fast.recipes import Head, Task

N_BASE, WIDTH = 30, 96


class World(NamedTuple):
    head: Head
    centers: torch.Tensor
    signed: bool

    def draw(self, classes, counts, seed=0):
        """Features of `counts` images of each class, and their classes."""
        labels = torch.tensor(classes).repeat_interleave(torch.as_tensor(counts))
        noise = torch.randn(len(labels), WIDTH, generator=torch.Generator().manual_seed(seed))
        features = self.centers[labels] + noise
        return features if self.signed else features.relu(), labels

    def task(self, counts, first=N_BASE, base=None, seed=0, **fields):
        features, labels = self.draw(range(first, first + len(counts)), counts, seed)
        return Task(base or self.head, features[None], labels - first, **fields)

    def memory(self, counts, seed=0):
        """That of the head after it was taught `counts` photos of further classes."""
        first, last = len(self.head.bias), len(self.head.bias) + len(counts)
        return (
            Memory.of(self.head)
            .with_classes(last, range(first, last))
            .with_photos(*self.draw(range(first, last), counts, seed))
        )

    def accuracy(self, head, classes):
        features, labels = self.draw(classes, 60, seed=99)
        return 100 * head.logits(features).argmax(1).eq(labels).float().mean().item()


@cache
def make_world(loss="CE", signed=False, bias=True, n_base=N_BASE):
    centers = torch.randn(300, WIDTH, generator=torch.Generator().manual_seed(1000))
    world = World(Head(torch.zeros(n_base, WIDTH), torch.zeros(n_base)), centers, signed)
    features, labels = world.draw(range(n_base), 40, seed=1)
    parameters = [part.requires_grad_() for part in world.head[: 1 + bias]]
    optimizer = torch.optim.AdamW(parameters, 0.02)
    for _ in range(150):
        logits = world.head.logits(features)
        if loss == "BCE":
            F.binary_cross_entropy_with_logits(logits, F.one_hot(labels).float()).backward()
        else:
            F.cross_entropy(logits, labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return world._replace(head=world.head.clone())
