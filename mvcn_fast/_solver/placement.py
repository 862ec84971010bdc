"""The solver's first term: the original rows, and MVCN's rows for the added classes."""

import math
from dataclasses import replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._recipes.batched import train
from mvcn_fast._recipes.task import Head, Task, ranks_in_class
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.mvcn import Auto, in_sample_bias

_MOST_PHOTOS = 20  # of a class. MVCN gains nothing from more, and the regression sees them all


class Placement:
    """MVCN's part of a memory: the added classes against the original ones, on the model's own features."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._original = memory, memory.original.rows(~memory.added)
        self.classes = (memory.added & (memory.counts > 0) & ~memory.added.all()).nonzero()[:, 0]
        """The rows that MVCN places, in the order of `task`."""
        counts = F.pad(memory.counts, (0, 1), value=1)[memory.labels]
        is_sampled = ranks_in_class(memory.labels) * _MOST_PHOTOS % counts < _MOST_PHOTOS  # evenly through a class
        self._photos = torch.isin(memory.labels, self.classes) & is_sampled

    @cached_property
    def task(self) -> Task | None:
        if not len(self.classes):
            return None
        memory, width = self._memory, self._memory.own_width
        base = Head(self._original.weight[:, :width], self._original.bias)
        labels = torch.searchsorted(self.classes, memory.labels[self._photos])
        return Task(base, memory.features[self._photos, :width].float()[None], labels, memory.settings.seed)

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the original logits on a photo, or 1 where there is none to measure."""
        is_measurable = len(self._old_logits) and len(self._original.bias) > 1
        return (is_measurable and float(self._old_logits.std(1).mean())) or 1.0

    def finish(self, raw: Head, recipe: Auto) -> Head:
        """Return the recentred new rows that `recipe` makes of the head that it trained on `task`."""
        assert self.task is not None
        finished = replace(recipe, balance=None).finish(raw, self.task)  # the solver applies the balance
        return finished.recentred(self.task.base.mean_row()).rows(slice(self.task.n_base, None))

    def rows(self, placed: Head | None, belief: float) -> tuple[Head, Tensor]:
        """Return the term, and how much higher it scores each photo on `classes` for having learnt from it."""
        memory, mean, task = self._memory, self._original.mean_row(), self.task
        head, excess = memory.original.clone(), torch.zeros(len(memory.labels), len(self.classes))
        if memory.added.all():
            return head, excess
        by_chance = self.spread * math.sqrt(2 * math.log(len(self._original.bias)))
        usual = self._old_logits.amax(1).mean() if len(self._old_logits) else by_chance
        head.weight[memory.added], head.bias[memory.added] = mean.weight, mean.bias + usual
        if task is None:
            return head, excess

        new = placed or self._trained
        # The differences between the added classes count in full, and their common margin in part.
        believed = torch.eye(task.n_novel) - (1 - belief) / task.n_novel
        head.weight[self.classes, : memory.own_width] += believed @ new.weight
        head.bias[self.classes] += believed @ (new.bias - usual)
        excess[self._photos] = in_sample_bias(new.weight, task) @ believed
        return head, excess

    @cached_property
    def _trained(self) -> Head:
        assert self.task is not None
        return self.finish(train(Auto(), [self.task]).rows(0), Auto())

    @cached_property
    def _old_logits(self) -> Tensor:
        """The recentred original logits of the added classes' photos, or else of any photos."""
        photos = self._memory.features[self._photos] if self._photos.any() else self._memory.features
        return self._original.recentred(self._original.mean_row()).logits(photos.float())
