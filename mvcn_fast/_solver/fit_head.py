"""Recipes by name, and on plain tensors."""

import math
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._recipes.batched import fit_episodes, train
from mvcn_fast._recipes.paper import Paper
from mvcn_fast._recipes.recipe import Recipe
from mvcn_fast._recipes.task import Head, Task
from mvcn_fast._solver.estimates import within_limit
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.mvcn import Auto
from mvcn_fast._solver.solve import Solver

_NAMED: dict[str, Callable[..., Recipe]] = {"auto": Auto, "paper": Paper, "plain": Recipe}


def get_recipe(recipe: str | Recipe, **options: object) -> Recipe:
    """A recipe from its name, or a copy of the given one, with `options` set. Those that are None are left alone."""
    options = {name: value for name, value in options.items() if value is not None}
    if not isinstance(recipe, Recipe):
        if recipe not in _NAMED:
            raise MVCNError(f"there is no recipe {recipe!r}: choose from {', '.join(map(repr, _NAMED))}")
        recipe = _NAMED[recipe]()
    known = [field.name for field in fields(recipe)]
    if unknown := sorted(options.keys() - known):
        raise MVCNError(
            f"the recipe {type(recipe).__name__} has no option {', '.join(unknown)}; it has {', '.join(known)}"
        )
    return replace(recipe, **options)  # type: ignore[arg-type]


def fit_head(
    weight: Tensor,
    bias: Tensor | None,
    features: Tensor,
    labels: Tensor,
    recipe: str | Recipe = "auto",
    *,
    seed: int = 0,
    base_data: tuple[Tensor, Tensor] | None = None,
    **options: object,
) -> tuple[Tensor, Tensor]:
    """Add classes to a linear head, and return the joint `(weight, bias)`. The inputs are left unchanged.

    `features` is (images, width), or (views, images, width) with the unaugmented view first. `labels` run from
    0 to k-1. `base_data` holds features and labels of base classes. `options` go to the recipe.
    """
    labels = torch.as_tensor(labels, device=weight.device)
    if labels.is_floating_point() or not weight.is_floating_point():
        raise MVCNError(f"weight must be floating point and labels integers, not {weight.dtype} and {labels.dtype}")
    dtype = torch.promote_types(weight.dtype, torch.float32)

    def working(tensor: Tensor) -> Tensor:
        return torch.as_tensor(tensor).detach().as_subclass(Tensor).to(weight.device, dtype)

    features = working(features)
    task = Task(
        base=Head(working(weight), working(weight.new_zeros(weight.shape[:1]) if bias is None else bias)),
        features=features[None] if features.ndim == 2 else features,
        labels=labels.as_subclass(Tensor).long(),
        seed=seed,
        base_features=None if base_data is None else working(base_data[0]),
        base_labels=None if base_data is None else torch.as_tensor(base_data[1], device=weight.device).long(),
    )
    task.check()
    recipe = get_recipe(recipe, **options)
    with torch.autocast(weight.device.type, enabled=False):
        head = _solved(recipe, task) if isinstance(recipe, Auto) else fit_episodes(recipe, [task])[0]
    return head.weight.to(weight), head.bias.to(weight)


def _solved(recipe: Auto, task: Task) -> Head:
    """Return the head of a model that was taught the task's photos and nothing else."""
    count, length = task.n_base + task.n_novel, float(task.features[0].norm(dim=1).mean()) or 1.0
    unit = 2.0 ** round(math.log2(length))  # so that features of any size fit the memory's half precision
    base = Head((unit * task.base.weight).cpu().float(), task.base.bias.cpu().float())
    memory = Memory.of(base).with_classes(count, range(task.n_base, count))
    if task.base_features is not None and task.base_labels is not None:
        memory = memory.with_photos(task.base_features / unit, task.base_labels)
    memory = memory.with_photos(task.features[0] / unit, task.labels + task.n_base)
    memory = with_settings(memory, recipe, seed=task.seed)
    solver = Solver(memory)
    assert solver.placement.task is not None
    placed = solver.placement.finish(train(recipe, [solver.placement.task]).rows(0), recipe)
    head = within_limit(memory, solver.solve(placed)).head
    return task.base.extended(
        Head((head.weight / unit).to(task.base.weight), head.bias.to(task.base.bias)).rows(slice(task.n_base, None))
    )


def with_settings(memory: Memory, recipe: Recipe, **given: Any) -> Memory:
    """Return `memory` with the recipe's balance and limit and the `given` settings, but for those that are None."""
    given |= {name: getattr(recipe, name, None) for name in ("balance", "max_forgetting")}
    if given["max_forgetting"] is not None and not memory.counts[~memory.added].any():
        raise MVCNError(
            "max_forgetting is measured on photos of old classes, and the model remembers none: "
            "give some as base_data (--base-data)"
        )
    if given["balance"] is not None and given["max_forgetting"] is None:  # a new balance replaces an earlier limit
        memory = replace(memory, settings=replace(memory.settings, max_forgetting=None))
    return replace(memory, settings=replace(memory.settings, **{name: v for name, v in given.items() if v is not None}))
