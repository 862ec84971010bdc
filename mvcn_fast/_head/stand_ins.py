"""Features that stand in for images of the original classes, made from the head and the support images alone."""

from typing import NamedTuple

import torch
from torch import Tensor

from mvcn_fast._head.discriminant import centered, class_means
from mvcn_fast._head.original import original_head, top_logits
from mvcn_fast._head.task import Head, Task

_COUNT = 256  # puts their mean margin within a sixteenth of its spread
_LOGIT_SPREAD = 0.3  # how much a class's logit varies over its own images, as a share of itself
# The log-odds of the share in `_background`: to begin with, and for each of its three signs.
_SHARED, _IF_IGNORED, _IF_SIGNED, _IF_ONE_CLASS = 0.8, 1.7, -1.1, -1.1


class StandIns(NamedTuple):
    features: Tensor
    classes: Tensor
    """Indices into the original head."""
    logits: Tensor
    """Of each stand-in's own class."""


def stand_ins(task: Task) -> StandIns:
    """Noisy ones, of classes drawn evenly."""
    head, generator, plain = task.derived(original_head), task.generator(), task.features[0]
    count, width = head.weight.shape
    classes = (torch.randperm(max(count, _COUNT), generator=generator)[:_COUNT] % count).to(plain.device)
    noise = torch.randn(_COUNT, width + 1, generator=generator).to(plain)
    noise -= noise.mean(0)
    scatter = centered(plain).norm(dim=1).mean() / width**0.5
    logits = typical_logit(task) * (1 + _LOGIT_SPREAD * noise[:, -1])
    own = Head(head.weight[classes], head.bias[classes])
    return StandIns(_moved(_background(task) + scatter * noise[:, :-1], own, logits), classes, logits)


def typical_stand_ins(task: Task) -> Tensor:
    """One without noise for each original class."""
    return _moved(_background(task), task.derived(original_head), typical_logit(task))


def typical_logit(task: Task) -> Tensor:
    """Cautious: a head is surer of its own images than of new ones, but nothing tells by how much."""
    return task.derived(top_logits).mean().abs()


def ignored_mean(task: Task) -> Tensor:
    """From -1 to 1: how much less the head answers to the support images' mean than to the rest of them."""
    plain = task.features[0]
    sample = torch.cat([plain[:: 1 + len(plain) // 1024], task.memory.get("means", plain[:0])])
    logits = task.derived(original_head).logits(sample)
    return (1 - _share_of_mean(logits) / _share_of_mean(centered(sample))).clamp(-1, 1)


def _background(task: Task) -> Tensor:
    """What images of the original classes probably have in common with the new ones.

    Training balances a head on what all its images share. So where the head answers less to the support images'
    mean than to the rest of them, its own images hold that mean too: old and new are flowers alike, say.
    Signed features share less than those after a ReLU, and the mean of few classes is mostly their own.
    """
    plain = task.features[0]
    remembered = task.memory.get("means", plain[:0])
    means = centered(torch.cat([class_means(plain, task.labels), remembered]))
    ignored = task.derived(ignored_mean)
    odds = _SHARED + _IF_IGNORED * ignored + _IF_SIGNED * (plain.min() < 0) + _IF_ONE_CLASS / len(means)
    return plain.mean() + odds.sigmoid() * means.mean(0)


def _share_of_mean(values: Tensor) -> Tensor:
    """The part of the rows' energy that lies in their mean."""
    return (values.mean(0).square().sum() + 1e-20) / (values.square().sum(1).mean() + 1e-20)


def _moved(features: Tensor, own: Head, logits: Tensor) -> Tensor:
    """Each feature, moved along its own row until that row gives it the logit."""
    missing = logits - (features * own.weight).sum(1) - own.bias
    return features + (missing / own.weight.square().sum(1).clamp_min(1e-20))[:, None] * own.weight
