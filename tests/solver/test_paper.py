"""What each step of the published method does to a head."""

from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from mvcn_fast import fit_head
from mvcn_fast._recipes.batched import fit_episodes, train
from mvcn_fast.recipes import Head, Paper, Recipe, Task

N_BASE, WIDTH = 10, 48


def make_task(shots=5, seed=0):
    generator = torch.Generator().manual_seed(seed)
    weight = torch.randn(N_BASE, WIDTH, generator=generator) * torch.linspace(0.05, 0.3, N_BASE)[:, None]
    labels = torch.arange(3).repeat_interleave(shots)
    features = torch.randn(3, WIDTH, generator=generator)[labels] + torch.randn(3 * shots, WIDTH, generator=generator)
    return Task(Head(weight, torch.randn(N_BASE, generator=generator)), features.relu()[None], labels, seed)


@pytest.fixture(scope="module")
def task():
    return make_task()


@pytest.fixture(scope="module")
def raw(task):
    return Head(*(part[0] for part in train(Paper(), [task])))


def test_plain_fine_tuning_shifts_the_novel_mean_up_and_centering_removes_that(task, raw):
    assert (fit_episodes(Recipe(), [task])[0].weight[N_BASE:].mean(1) > 0.005).all()
    assert raw.weight[N_BASE:].mean(1).abs().max() < 1e-6
    assert raw.weight[:N_BASE].mean(1).abs().max() > 1e-3


def test_centering_both_sides_covers_the_base_rows(task):
    assert fit_episodes(Paper(center_base=True), [task])[0].weight.mean(1).abs().max() < 1e-6


def test_balancing_gives_each_base_row_the_novel_spread_and_scales_its_bias(task, raw):
    head = Paper(linear_optimization=False).finish(raw, task)
    ratio = raw.weight[N_BASE:].std(1).mean() / raw.weight[:N_BASE].std(1)
    torch.testing.assert_close(head.weight[:N_BASE], ratio[:, None] * raw.weight[:N_BASE])
    torch.testing.assert_close(head.bias[:N_BASE], ratio * raw.bias[:N_BASE])
    torch.testing.assert_close(head.weight[N_BASE:], raw.weight[N_BASE:])


def test_linear_optimization_lowers_the_loss_and_turns_no_row(task, raw):
    before, after = (Paper(linear_steps=steps).finish(raw, task) for steps in (0, 50))
    losses = [F.cross_entropy(head.logits(task.features[0]), task.labels + N_BASE) for head in (before, after)]
    assert losses[1] < losses[0]
    torch.testing.assert_close(F.normalize(after.weight), F.normalize(raw.weight))


def test_finishing_is_pure(task, raw):
    kept = raw.clone()
    first, second = Paper().finish(raw, task), Paper().finish(raw, task)
    assert all(map(torch.equal, (*raw, *first), (*kept, *second)))


@pytest.mark.parametrize(("shots", "lr", "linear_steps"), [(1, 0.005, 500), (4, 0.003, 50), (30, 0.001, 5)])
def test_defaults_are_the_papers_for_the_nearest_number_of_shots(shots, lr, linear_steps):
    tasks = [make_task(shots)]
    (default,), (explicit,) = (
        fit_episodes(Paper(steps=5), tasks),
        fit_episodes(Paper(steps=5, lr=lr, linear_steps=linear_steps), tasks),
    )
    assert all(map(torch.equal, default, explicit))


def test_a_subclass_finishes_in_its_own_way_in_a_batch_too():
    @dataclass(frozen=True, kw_only=True)
    class Shifted(Paper):
        def finish(self, raw, task):
            weight, bias = super().finish(raw, task)
            return Head(weight, bias + task.seed)

    tasks = [make_task(seed=0), make_task(seed=3)]
    torch.testing.assert_close(
        fit_episodes(Shifted(steps=5), tasks)[1].bias, fit_episodes(Paper(steps=5), tasks)[1].bias + 3
    )


def test_centering_wins_back_base_accuracy_on_a_head_trained_as_in_the_paper(shared_data):
    stored = load_file(shared_data / "heads" / "cifar_scratch.safetensors")
    name = next(key for key in stored if key.startswith("novel.")).rpartition(".")[0]
    support = torch.cat([(stored[f"{name}.y"] == label).nonzero()[:5, 0] for label in range(5)])

    def base_accuracy(recipe):
        head = fit_head(
            stored["weight"], stored["bias"], stored[f"{name}.x"][support], stored[f"{name}.y"][support], recipe
        )
        return 100 * (F.linear(stored["base.x"].to(head[0]), *head).argmax(1) == stored["base.y"]).float().mean()

    assert base_accuracy(Recipe(mean_centering=True)) > base_accuracy(Recipe()) + 15
