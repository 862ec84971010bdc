"""Features that stand in for images of the base classes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._tensors.task import Head, Task

_COUNT = 256


def centered_base(task: Task) -> Head:
    weight, bias = task.base
    return Head(weight - weight.mean(0), bias - bias.mean())


def stand_ins(task: Task) -> Tensor:
    base, features, generator = task.derived(centered_base), task.features[0], task.generator()
    classes = torch.randperm(max(task.n_base, _COUNT), generator=generator)[:_COUNT] % task.n_base
    images = features[torch.randint(len(features), (_COUNT,), generator=generator)]
    share = 0.28 * (2 if task.n_base < 100 else 1) / (3 if features.min() < 0 else 1)
    noise = share * images + (1 - share) * images[:, torch.randperm(images.shape[1], generator=generator)]
    rows = F.normalize(base.weight[classes])
    noise = F.normalize(noise - (noise * rows).sum(1, keepdim=True) * rows)
    size = features.norm(dim=1).mean()
    along, across = size * rows @ base.weight.T, size * noise @ base.weight.T
    low, high = 0.0, 0.9
    for _ in range(7):
        cosine = (low + high) / 2
        confidence = (cosine * along + (1 - cosine**2) ** 0.5 * across + base.bias).softmax(1).amax(1).median()
        low, high = (cosine, high) if confidence < 0.9 else (low, cosine)
    return size * (cosine * rows + (1 - cosine**2) ** 0.5 * noise)
