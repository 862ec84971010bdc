"""Train the heads of many episodes at once, on cached features."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._recipes.recipe import Recipe, overrides, training_sets
from mvcn_fast._recipes.sgd import Schedule, descend_, influences
from mvcn_fast._recipes.task import Head, Task

Errors = Callable[[Tensor, int], Tensor]


@torch.no_grad()
def fit_episodes(recipe: Recipe, tasks: Sequence[Task]) -> list[Head]:
    """The finished head of each task. The tasks share their base head and the shapes of their features."""
    return recipe.finish_episodes(train(recipe, tasks), tasks)


def is_fast(recipe: Recipe) -> bool:
    """Whether the gradients are known in closed form. Other recipes train through autograd."""
    return not overrides(recipe, "loss") and not overrides(recipe, "constrain")


def training_key(recipe: Recipe) -> Hashable:
    """Equal for recipes that differ only in how they finish, so that one `train` serves them all."""
    if any(overrides(recipe, step) for step in ("prepare", "constrain", "schedule", "training_set", "loss")):
        return id(recipe)
    return recipe.uses_base_data, *(getattr(recipe, field.name) for field in fields(Recipe))


@torch.no_grad()
def train(recipe: Recipe, tasks: Sequence[Task]) -> Head:
    """The raw heads of the tasks, along an episode axis."""
    n_base = tasks[0].n_base
    raw = Head(*(torch.stack(part) for part in zip(*map(recipe.prepare, tasks), strict=True)))
    recipe.constrain(raw.weight, n_base)
    schedules = [recipe.schedule(task) for task in tasks]
    if len({schedule._replace(lr=0) for schedule in schedules}) > 1:
        raise MVCNError(f"the schedules of {type(recipe).__name__} may differ between episodes in their rate alone")
    if schedules[0].steps <= 0:
        return raw
    features, labels = training_sets(recipe, tasks)
    features = features[:, : schedules[0].steps]
    if not is_fast(recipe):
        _train_by_autograd_(recipe, raw, tasks[0].base, features, labels, schedules)
        return raw

    frozen = 0 if recipe.train_base else n_base
    trained = Head(raw.weight[:, frozen:], raw.bias[:, frozen:])
    errors = _errors(raw, frozen, features, labels)
    _, views, images, width = features.shape
    few_features = views * images < min(width, schedules[0].steps * trained.bias.shape[1])
    (_train_logits_ if few_features else _train_rows_)(recipe, trained, n_base - frozen, features, errors, schedules)
    return raw


def _errors(raw: Head, frozen: int, features: Tensor, labels: Tensor) -> Errors:
    """From the trained rows' logits on a view, (episodes, images, rows), to the cross-entropy's gradient in them."""
    targets = (labels[..., None] == torch.arange(frozen, raw.bias.shape[1], device=labels.device)).to(features)
    if not frozen:
        return lambda logits, view: logits.softmax(-1).sub_(targets)
    # Frozen rows enter the softmax through one number an image. Chunks keep large heads within memory.
    head = Head(raw.weight[:, :frozen], raw.bias[:, :frozen])
    masses = [
        torch.cat([head.logits(chunk).logsumexp(-1, keepdim=True) for chunk in view.split(1024, 1)], 1)
        for view in features.unbind(1)
    ]
    return lambda logits, view: torch.cat([masses[view], logits], -1).softmax(-1)[..., 1:] - targets


def _train_logits_(
    recipe: Recipe, head: Head, n_base: int, features: Tensor, errors: Errors, schedules: Sequence[Schedule]
) -> None:
    """Run SGD on the support images' logits, and build the rows at the end. A step is free of the head's width.

    A logit is (centred features · row + bias) + (sum of the features) · (mean of the row). The state holds the first
    term for every view and, last, the row's mean, which counts as zero where the recipe centres the row.
    """
    episodes, views, images, width = features.shape
    flat = features.flatten(1, 2)
    means = flat.mean(-1, keepdim=True)
    centered = flat - means
    state = torch.cat([head.logits(centered), head.weight.mean(-1)[:, None]], 1)
    # How the state answers to each image's error.
    kernel = torch.cat([centered @ centered.mT + 1, means.mT], 1) / images
    kernels = [part.contiguous() for part in kernel.split(images, 2)]
    terms, row_means, sums = state[:, :-1].split(images, 1), state[:, -1:], (width * means).split(images, 1)
    keeps_mean = torch.ones_like(row_means)
    if recipe.mean_centering:
        keeps_mean[..., 0 if recipe.center_base else n_base :] = 0
    *factors, decay = state.new_tensor([influences(schedule) for schedule in schedules]).T[..., None, None]
    coefficients = [state.new_zeros(episodes, images, state.shape[2]) for _ in range(views)]

    def accelerate_(velocity: Tensor, step: int) -> None:
        view = step % views
        error = errors(torch.addcmul(terms[view], sums[view], row_means * keeps_mean), view)
        coefficients[view].addcmul_(error, factors[step])
        velocity.baddbmm_(kernels[view], error, beta=schedules[0].momentum)

    descend_(state, accelerate_, schedules)
    shares = torch.cat(coefficients, 1) / images
    head.weight.mul_(decay).baddbmm_(shares.mT, flat)
    head.bias.mul_(decay[:, 0]).add_(shares.sum(1))
    recipe.constrain(head.weight, n_base)


def _train_rows_(
    recipe: Recipe, head: Head, n_base: int, features: Tensor, errors: Errors, schedules: Sequence[Schedule]
) -> None:
    """Run SGD on the rows themselves, which is quicker once the features outnumber the head's width."""
    parameters = torch.cat([head.weight, head.bias[..., None]], -1)
    views = [F.pad(view, (0, 1), value=1) for view in features.unbind(1)]

    def accelerate_(velocity: Tensor, step: int) -> None:
        view = step % len(views)
        error = errors(views[view] @ parameters.mT, view)
        velocity.baddbmm_(error.mT, views[view], beta=schedules[0].momentum, alpha=1 / error.shape[1])

    descend_(parameters, accelerate_, schedules, lambda: recipe.constrain(parameters[..., :-1], n_base))
    head.weight.copy_(parameters[..., :-1])
    head.bias.copy_(parameters[..., -1])


def _train_by_autograd_(
    recipe: Recipe, raw: Head, base: Head, features: Tensor, labels: Tensor, schedules: Sequence[Schedule]
) -> None:
    n_base, width = base.weight.shape
    parameters = torch.cat([raw.weight, raw.bias[..., None]], -1)
    weight, bias = parameters[..., :width], parameters[..., width]
    fixed = None if recipe.train_base else parameters[:, :n_base].clone()

    def accelerate_(velocity: Tensor, step: int) -> None:
        with torch.enable_grad():
            leaves = Head(weight.detach().requires_grad_(), bias.detach().requires_grad_())
            loss = recipe.loss(leaves, features[:, step % features.shape[1]], labels, base).sum()
        gradient = Head(*torch.autograd.grad(loss, leaves, materialize_grads=True))
        velocity.mul_(schedules[0].momentum)
        velocity[..., :width].add_(gradient.weight)
        velocity[..., width].add_(gradient.bias)

    def constrain_() -> None:
        if fixed is not None:
            parameters[:, :n_base] = fixed
        recipe.constrain(weight, n_base)

    descend_(parameters, accelerate_, schedules, constrain_)
    raw.weight.copy_(weight)
    raw.bias.copy_(bias)
