"""Train the heads of many episodes at once, on cached features."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._tensors.recipe import Recipe, overrides
from mvcn_fast._tensors.sgd import descend_
from mvcn_fast._tensors.task import Head, Task


@torch.no_grad()
def solve(recipe: Recipe, tasks: Sequence[Task]) -> list[Head]:
    """The finished head of each task. The tasks share their base head and the shapes of their features."""
    return recipe.finish_episodes(train(recipe, tasks), tasks)


def is_fast(recipe: Recipe) -> bool:
    """Whether the rows only ever move within the span of the features and of the vector of ones."""
    return not overrides(recipe, "loss") and not overrides(recipe, "constrain")


@torch.no_grad()
def train(recipe: Recipe, tasks: Sequence[Task]) -> Head:
    """The raw heads of the tasks, along an episode axis."""
    raw = Head(*(torch.stack(part) for part in zip(*map(recipe.prepare, tasks), strict=True)))
    recipe.constrain(raw.weight, tasks[0].n_base)
    if recipe.schedule(tasks[0]).steps > 0:
        features, labels = (torch.stack(part) for part in zip(*map(recipe.training_set, tasks), strict=True))
        (_train_in_span_ if is_fast(recipe) else _train_by_autograd_)(recipe, tasks, raw, features, labels)
    return raw


def _train_in_span_(recipe: Recipe, tasks: Sequence[Task], raw: Head, features: Tensor, labels: Tensor) -> None:
    """Train the rows' coordinates in the span of the features. Outside it, weight decay alone acts."""
    frozen = 0 if recipe.train_base else tasks[0].n_base
    rows, bias = raw.weight[:, frozen:], raw.bias[:, frozen:]
    basis = _basis(features.flatten(1, 2))
    start = rows if basis is None else rows @ basis
    # Two more columns: the bias, whose feature is 1, and the decay of the rest of the row, whose feature is 0.
    parameters = torch.cat([start, bias[..., None], torch.ones_like(bias)[..., None]], -1)
    coordinates = parameters[..., :-2]
    views = [
        F.pad(F.pad(view if basis is None else view @ basis, (0, 1), value=1), (0, 1)) for view in features.unbind(1)
    ]
    mean_views = [view / view.shape[1] for view in views]
    targets = (labels[:, None] == torch.arange(frozen, raw.bias.shape[1], device=labels.device)[:, None]).to(rows)
    # Frozen rows enter the softmax through one number an image.
    frozen_head = Head(raw.weight[:, :frozen], raw.bias[:, :frozen])
    frozen_mass = [_log_mass(frozen_head, view) for view in features.unbind(1)] if frozen else []

    def gradient(step: int) -> Tensor:
        view = step % len(views)
        logits = parameters @ views[view].mT
        if frozen:
            logits = torch.cat([frozen_mass[view], logits], 1)
        return logits.softmax(1)[:, bool(frozen) :].sub_(targets) @ mean_views[view]

    _descend_(recipe, tasks, parameters, gradient, lambda: recipe.constrain(coordinates, tasks[0].n_base - frozen))
    decay = parameters[..., -1:]
    if basis is None:
        rows.copy_(coordinates)
    else:
        rows.mul_(decay).baddbmm_(coordinates - decay * start, basis.mT)
    bias.copy_(parameters[..., -2])


def _train_by_autograd_(recipe: Recipe, tasks: Sequence[Task], raw: Head, features: Tensor, labels: Tensor) -> None:
    n_base = tasks[0].n_base
    parameters = torch.cat([raw.weight, raw.bias[..., None]], -1)
    base_rows = parameters[:, :n_base].clone()

    @torch.enable_grad()
    def gradient(step: int) -> Tensor:
        leaf = parameters.detach().requires_grad_()
        head = Head(leaf[..., :-1], leaf[..., -1])
        losses = recipe.loss(head, features[:, step % features.shape[1]], labels, tasks[0].base)
        return torch.autograd.grad(losses.sum(), leaf)[0]

    def constrain() -> None:
        if not recipe.train_base:
            parameters[:, :n_base] = base_rows
        recipe.constrain(parameters[..., :-1], n_base)

    _descend_(recipe, tasks, parameters, gradient, constrain)
    raw.weight.copy_(parameters[..., :-1])
    raw.bias.copy_(parameters[..., -1])


def _descend_(
    recipe: Recipe,
    tasks: Sequence[Task],
    parameters: Tensor,
    gradient: Callable[[int], Tensor],
    constrain: Callable[[], None],
) -> None:
    schedules = [recipe.schedule(task) for task in tasks]
    rates = parameters.new_tensor([schedule.lr for schedule in schedules]).view(-1, 1, 1)
    descend_(parameters, gradient, schedules[0], rates, constrain)


def _basis(features: Tensor) -> Tensor | None:
    """Orthonormal columns that span the features and the vector of ones, or None where that saves nothing.

    The vector of ones gets equal coordinates, so centring a row's coordinates centres the row.
    """
    size = features.shape[1] + 1
    if size >= features.shape[2]:
        return None
    basis = torch.linalg.qr(F.pad(features, (0, 0, 1, 0), value=1).mT).Q
    mirror = features.new_full((size,), size**-0.5)
    mirror[0] += 1
    mirror /= mirror.norm()
    return basis - 2 * (basis @ mirror)[..., None] * mirror


def _log_mass(head: Head, features: Tensor) -> Tensor:
    """The log-sum-exp of the logits as (episodes, 1, images), in chunks so that large heads fit in memory."""
    return torch.cat([head.logits(chunk).logsumexp(-1) for chunk in features.split(1024, 1)], 1)[:, None]
