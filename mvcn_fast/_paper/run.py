"""Run methods on episodes, a batch at a time."""

import time
import warnings
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import asdict, replace

import torch
from torch import Tensor

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.progress import progress
from mvcn_fast._paper.episode_features import Features, Labelled
from mvcn_fast._paper.episodes import Episodes, batch_size, draw_base_images
from mvcn_fast._paper.registry import with_preset
from mvcn_fast._paper.results import Results
from mvcn_fast._paper.scores import Score, accuracy, score_heads
from mvcn_fast._paper.settings import Settings
from mvcn_fast._recipes.batched import is_fast, train, training_key
from mvcn_fast.recipes import Head, Paper, Recipe, Task

_CURVE_STEPS = (0, 5, 20, 50, 150, 500)


@torch.no_grad()
def run_episodes(
    features: Features,
    episodes: Episodes,
    methods: Mapping[str, Recipe],
    settings: Settings,
    device: torch.device,
    curve: bool = False,
) -> Results:
    """Score every method at every number of shots and, with `curve`, "paper" along its linear optimisation."""
    start = time.perf_counter()
    features = features._replace(
        head=Head(*(part.to(device) for part in features.head)),
        base_test=Labelled(*(part.to(device) for part in features.base_test)),
    )
    recipes = {(name, k): with_preset(methods[name], settings.paper, k) for k in settings.shots for name in methods}
    few = episodes.part(0, settings.slow_episodes)
    scores, linear_steps = {}, {}
    for shots in settings.shots:
        for group in _by_training({name: recipes[name, shots] for name in methods}):
            drawn = episodes if all(map(is_fast, group.values())) else few
            for name, score in _score_group(group, features, drawn, shots).items():
                scores[name, shots] = score
        if curve and isinstance(paper := recipes.get(("paper", shots)), Paper):
            linear_steps[shots] = _score_group(_stages(paper), features, few, shots)

    setup = asdict(settings) | {
        "ways": episodes.support.shape[1],
        "views": len(features.novel),
        "base_classes": len(features.head.weight),
        "width": features.head.weight.shape[1],
        "base_images": len(features.base_test.labels),
        "base_before": accuracy(features.head, features.base_test),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "seconds": round(time.perf_counter() - start, 1),
    }
    return Results(setup, {key: scores[key] for key in recipes}, recipes, linear_steps)


def _by_training(recipes: Mapping[str, Recipe]) -> list[dict[str, Recipe]]:
    groups: dict[Hashable, dict[str, Recipe]] = {}
    for name, recipe in recipes.items():
        groups.setdefault(training_key(recipe), {})[name] = recipe
    return list(groups.values())


def _stages(paper: Paper) -> dict[str, Recipe]:
    """Figure A1: before variance balancing, and then after more and more steps of linear optimisation."""
    after = {str(steps): replace(paper, linear_optimization=True, linear_steps=steps) for steps in _CURVE_STEPS}
    return {"no VB": replace(paper, variance_balancing=False, linear_optimization=False), **after}


def _score_group(group: Mapping[str, Recipe], features: Features, episodes: Episodes, shots: int) -> dict[str, Score]:
    """The recipes of a group train alike, so they train once."""
    trainer, (n_base, width) = next(iter(group.values())), features.head.weight.shape
    device, ways = features.head.weight.device, episodes.support.shape[1]
    images = shots * (ways + n_base * trainer.uses_base_data)
    size = batch_size(n_base + ways, width, images, len(features.novel), device, episodes.queries[0].numel())
    scores: dict[str, Score] = {}
    for start in progress(range(0, len(episodes.seeds), size), f"{shots}-shot {', '.join(group)}"):
        batch = episodes.part(start, start + size)
        tasks = list(_tasks(features, batch, shots, trainer.uses_base_data))
        queries = features.novel[0, batch.queries].to(device)
        raw = train(trainer, tasks)
        for name, recipe in group.items():
            heads = _checked(name, recipe.finish_episodes(raw, tasks), (n_base + ways, width))
            score = score_heads(heads, n_base, queries, features.base_test)
            if scores.setdefault(name, score) is not score:
                scores[name].extend(score)
    return scores


def _tasks(features: Features, episodes: Episodes, shots: int, with_base_data: bool) -> Iterator[Task]:
    device = features.head.weight.device
    support = features.novel[:, episodes.support[..., :shots].flatten(1)].to(device).unbind(1)
    labels = torch.arange(episodes.support.shape[1], device=device).repeat_interleave(shots)
    for views, seed in zip(support, episodes.seeds, strict=True):
        base_data: dict[str, Tensor] = {}
        if with_base_data and (pool := features.base_train):
            picks = draw_base_images(pool.labels, shots, seed)
            base_data = {"base_features": pool.features[picks].to(device), "base_labels": pool.labels[picks].to(device)}
        yield Task(features.head, views, labels, seed, **base_data)  # type: ignore[arg-type]


def _checked(name: str, heads: list[Head], shape: tuple[int, int]) -> Head:
    """The heads along an episode axis. One method's divergence does not cost the other methods' results."""
    weight, bias = (torch.stack(part) for part in zip(*heads, strict=True))
    if weight.shape[1:] != shape or bias.shape[1:] != shape[:1]:
        raise MVCNError(
            f"{name} must give the joint head, a {shape} weight and its bias, not {tuple(weight.shape[1:])}"
        )
    if (diverged := ~(weight.sum((1, 2)) + bias.sum(1)).isfinite()).any():
        warnings.warn(
            f"{name} diverged in some episodes, which score as a head of zeros: lower its rate.", stacklevel=1
        )
        weight[diverged], bias[diverged] = 0, 0
    return Head(weight, bias)
