"""Recipes by name, and on plain tensors."""

from collections.abc import Callable
from dataclasses import fields, replace

import torch
from torch import Tensor

from mvcn_fast._errors import MVCNError
from mvcn_fast._head.auto import Auto
from mvcn_fast._head.paper import Paper
from mvcn_fast._head.recipe import Recipe
from mvcn_fast._head.solver import solve
from mvcn_fast._head.task import Head, Task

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
    0 to k-1. `base_data` holds features and labels of base classes, for `max_forgetting`. `options` go to the recipe.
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
    with torch.autocast(weight.device.type, enabled=False):
        (head,) = solve(get_recipe(recipe, **options), [task])
    return head.weight.to(weight.dtype), head.bias.to(weight.dtype)
