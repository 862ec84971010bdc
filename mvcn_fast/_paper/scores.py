"""Score finished heads over the joint label space."""

import math
from dataclasses import dataclass
from typing import Any

import scipy.stats
import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._paper.episode_features import Labelled
from mvcn_fast._recipes.recipe import Recipe
from mvcn_fast._recipes.task import Head

ACCURACIES = ("novel", "base", "mean", "harmonic", "novel_bound", "base_bound")
ROW_STATISTICS = ("base_weight_mean", "novel_weight_mean", "base_weight_std", "novel_weight_std")
_LOGITS = 2**23  # held at once
_MOST_GROUPS = 100  # more base classes than this are merged in the confusion matrix, to keep the novel ones visible
_KEPT_WEIGHTS = 2**19


@dataclass
class Score:
    """How one method did at one number of shots."""

    episodes: dict[str, Tensor]
    """Each episode's accuracies, in percent, and the average mean and spread of its base and novel rows."""
    confusion: Tensor
    """Counts over all episodes, true class by predicted class: groups of base classes, then the novel ones."""
    group_size: int
    """The base classes in a group of `confusion`."""
    rows: tuple[Tensor, Tensor]
    """The first episode's base rows, or an even sample of a large head's, and its novel rows."""

    def summary(self) -> dict[str, Any]:
        """Means over the episodes. An accuracy has the half-width of its 95% interval beside it, as NAME_ci."""
        count = len(self.episodes["mean"])
        summary: dict[str, Any] = {"episodes": count}
        for name, values in self.episodes.items():
            summary[name] = float(values.mean())
            if name in ACCURACIES:
                summary[f"{name}_ci"] = half_width(values) if count > 1 else None
        return summary

    def extend(self, later: "Score") -> None:
        self.episodes = {name: torch.cat([values, later.episodes[name]]) for name, values in self.episodes.items()}
        self.confusion += later.confusion


@dataclass(frozen=True, repr=False)
class Scores:
    """All that one run measured."""

    setup: dict[str, Any]
    """The settings, the sizes of the head and the data, and `base_before`: the untouched head's accuracy."""
    scores: dict[tuple[str, int], Score]
    """By method and number of shots."""
    recipes: dict[tuple[str, int], Recipe]
    """As they ran, with the preset's values."""
    linear_steps: dict[int, dict[str, Score]]
    """By number of shots, and then by the steps of linear optimisation."""


def score_heads(heads: Head, n_base: int, queries: Tensor, base_test: Labelled) -> Score:
    """`heads` has an episode axis, and `queries` is (episodes, ways, queries, width)."""
    count, ways, per_class, _ = queries.shape
    group_size = math.ceil(n_base / _MOST_GROUPS)
    n_groups = math.ceil(n_base / group_size)
    groups = torch.cat([torch.arange(n_base) // group_size, n_groups + torch.arange(ways)]).to(queries.device)
    size = n_groups + ways
    confusion = groups.new_zeros(size * size)

    def hits(logits: Tensor, labels: Tensor) -> Tensor:
        """Per episode, those among all classes and those among the classes of the image's own side."""
        old, new = logits[..., :n_base].max(-1), logits[..., n_base:].max(-1)
        predicted = torch.where(new.values > old.values, new.indices + n_base, old.indices)
        conditional = torch.where(labels < n_base, old.indices, new.indices + n_base)
        confusion.add_((size * groups[labels] + groups[predicted]).flatten().bincount(minlength=size * size))
        return (torch.stack([predicted, conditional]) == labels).sum(-1)

    labels = n_base + torch.arange(ways, device=queries.device).repeat_interleave(per_class)
    novel, novel_bound = 100 * hits(heads.logits(queries.flatten(1, 2)), labels).cpu().double() / len(labels)

    weight, bias = heads.weight.flatten(0, 1), heads.bias.flatten()  # one product scores every episode
    chunks = zip(*(part.split(max(1, _LOGITS // len(bias))) for part in base_test), strict=True)
    found = [hits(F.linear(x, weight, bias).view(len(x), count, -1).transpose(0, 1), y) for x, y in chunks]
    base, base_bound = 100 * torch.stack(found).sum(0).cpu().double() / len(base_test.labels)

    accuracies = [
        novel,
        base,
        (novel + base) / 2,
        (2 * novel * base / (novel + base)).nan_to_num(),
        novel_bound,
        base_bound,
    ]
    means = heads.weight.mean(-1)
    spreads = (heads.weight - means[..., None]).norm(dim=-1) / heads.weight.shape[-1] ** 0.5  # quicker than `std`
    statistics = [side.mean(1).cpu().double() for rows in (means, spreads) for side in rows.tensor_split([n_base], 1)]
    old_rows, new_rows = heads.weight[0].tensor_split([n_base])
    return Score(
        episodes=dict(zip(ACCURACIES + ROW_STATISTICS, accuracies + statistics, strict=True)),
        confusion=confusion.view(size, size).cpu(),
        group_size=group_size,
        rows=(old_rows[:: math.ceil(old_rows.numel() / _KEPT_WEIGHTS)].cpu().clone(), new_rows.cpu().clone()),
    )


def accuracy(head: Head, test: Labelled) -> float:
    chunks = test.features.split(max(1, _LOGITS // len(head.bias)))
    predicted = torch.cat([head.logits(chunk).argmax(1) for chunk in chunks])
    return 100 * int((predicted == test.labels).sum()) / len(predicted)


def half_width(values: Tensor) -> float:
    """Of the 95% interval of the mean."""
    return float(scipy.stats.t.ppf(0.975, len(values) - 1)) * float(values.std()) / len(values) ** 0.5
