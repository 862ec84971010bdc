"""The batched solver against a plain loop of autograd and `torch.optim.SGD`, one episode at a time."""

from dataclasses import dataclass, replace
from itertools import product

import pytest
import torch
import torch.nn.functional as F

from mvcn_fast import MVCNError
from mvcn_fast._recipes import batched
from mvcn_fast._recipes.batched import fit_episodes, is_fast, train, training_key
from mvcn_fast.recipes import Head, Paper, Recipe, Task

WIDE, NARROW = 160, 8  # wider and narrower than the number of support features, which the solver treats differently


def make_tasks(width, views=1, n_base=12, count=2, shots=(3, 3, 3), device="cpu"):
    generator = torch.Generator().manual_seed(width + views)

    def normal(*shape):
        return torch.randn(shape, generator=generator).to(device)

    base = Head(normal(n_base, width) / width**0.5 - 0.03, normal(n_base))
    labels = torch.arange(len(shots)).repeat_interleave(torch.tensor(shots)).to(device)
    features = (normal(count, 1, len(shots), width)[:, :, labels] + normal(count, views, len(labels), width)).relu()
    return [Task(base, 10 * part / width**0.5, labels, seed) for seed, part in enumerate(features)]


def plain_loop(recipe, task, penalty=0.0):
    """As in the authors' code, rows are centred in the forward pass, and VB is the starting value of LO's scale."""
    n_base, views, labels = task.n_base, task.features, task.labels + task.n_base
    start = recipe.prepare(task)
    old = [part[:n_base].clone().requires_grad_(recipe.train_base) for part in start]
    new = [part[n_base:].clone().requires_grad_() for part in start]

    def head():
        old_rows, new_rows = old[0], new[0]
        if recipe.mean_centering:
            new_rows = new_rows - new_rows.mean(1, keepdim=True)
        if recipe.mean_centering and recipe.center_base:
            old_rows = old_rows - old_rows.mean(1, keepdim=True)
        return torch.cat([old_rows, new_rows]), torch.cat([old[1], new[1]])

    def optimize(parameters, steps, lr, loss):
        optimizer = torch.optim.SGD(parameters, lr, momentum=recipe.momentum, weight_decay=recipe.weight_decay)
        for step in range(steps):
            optimizer.zero_grad()
            loss(views[step % len(views)]).backward()
            optimizer.step()

    def row_loss(view):
        weight, bias = head()
        return F.cross_entropy(F.linear(view, weight, bias), labels) + penalty * weight.square().sum()

    optimize(old + new, recipe.steps, recipe.lr, row_loss)
    weight, bias = (part.detach() for part in head())
    scale, offset = torch.ones_like(bias), torch.zeros_like(bias)
    if recipe.variance_balancing:
        scale[:n_base] = weight[n_base:].std(1).mean() / weight[:n_base].std(1)
    if recipe.linear_optimization:
        optimize(
            [scale.requires_grad_(), offset.requires_grad_()],
            recipe.linear_steps,
            recipe.linear_lr,
            lambda view: F.cross_entropy(scale * F.linear(view, weight, bias) + offset, labels),
        )
    return Head(scale.detach()[:, None] * weight, (scale * bias + offset).detach())


def assert_same_logits(found, expected):
    """On features outside the span of the support set, which see the whole of each row."""
    width = expected.weight.shape[1]
    unseen = 20 * torch.rand(30, width, generator=torch.Generator().manual_seed(1)) / width**0.5
    found = Head(*(part.cpu() for part in found))
    torch.testing.assert_close(found.logits(unseen), expected.logits(unseen), atol=1e-3, rtol=0)


# Weight decay is strong enough here for a mistake in it to show.
SHORT = Paper(steps=25, lr=0.02, weight_decay=0.05, linear_steps=10, linear_lr=0.03)
SWITCHES = [
    dict(zip(("mean_centering", "variance_balancing", "linear_optimization"), values, strict=True))
    for values in product([False, True], repeat=3)
]
VARIANTS = [
    {"train_base": False},
    {"train_base": False, "mean_centering": False},
    {"train_base": False, "center_base": True},
    {"center_base": True},
    {"momentum": 0.0},
    {"weight_decay": 0.0},
    {"weight_decay": 5.0},
    {"steps": 0},
    {"steps": 2},
    {"linear_steps": 0},
]


@pytest.mark.parametrize("width", [WIDE, NARROW])
@pytest.mark.parametrize("views", [1, 3])
@pytest.mark.parametrize("options", SWITCHES + VARIANTS, ids=str)
def test_matches_the_plain_loop(width, views, options):
    recipe, tasks = replace(SHORT, **options), make_tasks(width, views)
    assert_same_logits(fit_episodes(recipe, tasks)[-1], plain_loop(recipe, tasks[-1]))


@pytest.mark.parametrize(("n_base", "width", "shots"), [(64, 640, (5,) * 5), (300, 40, (5,) * 5), (1, 33, (1, 7))])
def test_matches_the_plain_loop_over_the_papers_500_steps(n_base, width, shots):
    recipe = Paper(lr=0.003, linear_steps=50, linear_lr=0.003)
    (task,) = make_tasks(width, 4, n_base, 1, shots)
    assert_same_logits(fit_episodes(recipe, [task])[0], plain_loop(recipe, task))


@pytest.mark.parametrize(("width", "unused"), [(WIDE, "_train_rows_"), (NARROW, "_train_logits_")])
def test_the_two_widths_take_the_two_paths(width, unused, monkeypatch):
    monkeypatch.delattr(batched, unused)
    for views in (1, 3):
        assert train(SHORT, make_tasks(width, views)).weight.shape == (2, 15, width)


@dataclass(frozen=True, kw_only=True)
class WithPenalty(Paper):
    def loss(self, raw, features, labels, base):
        return super().loss(raw, features, labels, base) + 0.1 * raw.weight.square().sum((1, 2))


@pytest.mark.parametrize("options", [{}, {"train_base": False}, {"mean_centering": False}], ids=str)
def test_a_loss_of_ones_own_trains_through_autograd(options):
    recipe, tasks = WithPenalty(**vars(SHORT) | options), make_tasks(WIDE, 2)
    assert is_fast(SHORT) and not is_fast(recipe)
    for head, task in zip(fit_episodes(recipe, tasks), tasks, strict=True):
        assert_same_logits(head, plain_loop(recipe, task, penalty=0.1))


@dataclass(frozen=True, kw_only=True)
class RateByEpisode(Paper):
    def schedule(self, task):
        return super().schedule(task)._replace(lr=self.lr * (1 + task.seed))


@pytest.mark.parametrize("width", [WIDE, NARROW])
def test_each_episode_has_its_own_rate(width):
    tasks = make_tasks(width, 2, count=3)
    for head, task in zip(fit_episodes(RateByEpisode(**vars(SHORT)), tasks), tasks, strict=True):
        assert_same_logits(head, plain_loop(replace(SHORT, lr=SHORT.lr * (1 + task.seed)), task))


def test_steps_that_differ_between_episodes_are_refused():
    class StepsByEpisode(Recipe):
        def schedule(self, task):
            return super().schedule(task)._replace(steps=1 + task.seed)

    with pytest.raises(MVCNError, match="in their rate alone"):
        fit_episodes(StepsByEpisode(), make_tasks(WIDE))


@pytest.mark.parametrize("width", [WIDE, NARROW])
def test_the_task_and_a_frozen_base_stay_bit_identical(width):
    tasks, untouched = make_tasks(width), make_tasks(width)
    raw = train(replace(SHORT, train_base=False), tasks)
    fit_episodes(SHORT, tasks)
    assert torch.equal(raw.weight[1, :12], untouched[0].base.weight)
    assert torch.equal(raw.bias[1, :12], untouched[0].base.bias)
    assert torch.equal(tasks[0].base.weight, untouched[0].base.weight)
    assert torch.equal(tasks[0].features, untouched[0].features)


def test_only_recipes_that_train_alike_share_a_key():
    assert training_key(Paper()) == training_key(Paper(variance_balancing=False, linear_steps=3))
    assert training_key(Paper()) == training_key(Recipe(mean_centering=True))
    different = [Paper(), Recipe(), Paper(lr=0.1), Paper(center_base=True), WithPenalty(), RateByEpisode()]
    assert len(set(map(training_key, different))) == len(different)


@pytest.mark.cuda
@pytest.mark.parametrize("width", [WIDE, NARROW])
@pytest.mark.parametrize("options", [{}, {"train_base": False}], ids=str)
def test_a_gpu_matches_the_plain_loop(width, options):
    recipe = replace(SHORT, **options)
    heads = fit_episodes(recipe, make_tasks(width, 3, device="cuda"))
    assert heads[-1].weight.is_cuda
    assert_same_logits(heads[-1], plain_loop(recipe, make_tasks(width, 3)[-1]))
