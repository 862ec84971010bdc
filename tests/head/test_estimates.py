"""The report's estimates, against the truth on generated features."""

from dataclasses import replace
from statistics import fmean

import pytest
import torch
from synthetic import N_BASE, make_world

from mvcn_fast._head.estimates import estimate
from mvcn_fast._head.memory import remember
from mvcn_fast._head.solver import solve
from mvcn_fast.recipes import Auto, Head, Paper, Recipe, Task


def fitted(task, **options):
    (head,) = solve(Auto(**options), [task])
    return head, estimate(head, task)


def with_twin(world, new, like):
    centers = world.centers.clone()
    centers[new] = centers[like]
    return world._replace(centers=centers)


def test_accuracy_is_that_on_unseen_images_and_twins_are_named():
    world = with_twin(make_world(), N_BASE + 1, like=N_BASE)
    head, found = fitted(world.task([200] * 4))
    truth = [world.accuracy(head, [N_BASE + label]) for label in range(4)]
    assert found.novel_accuracy == pytest.approx(truth, abs=15) and max(found.novel_accuracy[:2]) < 70
    assert found.confusable == [(0, 1)]


def test_a_class_with_one_image_gets_no_estimate():
    _, found = fitted(make_world().task([1, 5, 1]))
    assert [accuracy is None for accuracy in found.novel_accuracy] == [True, False, True]
    assert found.confusable == []


def test_the_estimated_loss_follows_the_measured_one():
    world = crowded()
    features, labels = world.draw(range(N_BASE), 60, seed=99)
    task = world.task([5] * 5, base_features=features, base_labels=labels)
    (_, usual), (head, bold) = (fitted(task, balance=balance) for balance in (0, 2))
    assert usual.base_loss == pytest.approx(usual.measured_base_loss, abs=5)
    assert bold.base_loss > usual.base_loss + 10
    assert bold.measured_base_loss == pytest.approx(lost(world, head), abs=1e-3)


def test_the_old_twin_of_a_new_class_is_most_at_risk():
    world = with_twin(make_world(), N_BASE, like=7)
    assert fitted(world.task([10, 10]))[1].at_risk[0][0] == 7


def test_a_remembered_twin_is_most_at_risk():
    world = with_twin(make_world(), N_BASE + 3, like=N_BASE + 1)
    first = world.task([10] * 3)
    second = replace(world.task([10], N_BASE + 3, fitted(first)[0], seed=5), memory=remember(first))
    assert fitted(second)[1].at_risk[0][0] == N_BASE + 1


def test_estimating_leaves_the_global_generator_alone():
    task, state = make_world().task([5] * 2), torch.get_rng_state()
    assert fitted(task)[1] == fitted(replace(task))[1] and torch.equal(torch.get_rng_state(), state)


def crowded(distance=0.55):
    """Classes so alike that the head errs, and additions cost it something."""
    world = make_world()
    return world._replace(centers=distance * world.centers)


def lost(world, head):
    return world.accuracy(world.head, range(N_BASE)) - world.accuracy(head, range(N_BASE))


def with_old(world, task, counts, classes=range(N_BASE), seed=7):
    features, labels = world.draw(classes, counts, seed)
    return replace(task, base_features=features, base_labels=labels)


@pytest.mark.parametrize("views", [1, 4])
@pytest.mark.parametrize("shots", [1, 5])
def test_the_ranges_hold_the_truth_on_a_head_that_they_were_not_fitted_on(shots, views):
    world, held = crowded(), []
    for seed in range(10):
        task = world.task([shots] * 5, first=N_BASE + 5 * seed, seed=seed)
        noise = torch.randn(views - 1, *task.features.shape[1:], generator=task.generator())
        head, found = fitted(replace(task, features=torch.cat([task.features, (task.features + noise / 3).relu()])))
        features, labels = world.draw(range(N_BASE + 5 * seed, N_BASE + 5 * seed + 5), 60, seed=99)
        right = 100 * head.logits(features).argmax(1).eq(labels - 5 * seed).float().mean()
        spans = (found.accuracy_range, right), (found.base_loss_range, lost(world, head))
        held.append([low <= truth <= high and high - low < (90 if shots == 1 else 55) for (low, high), truth in spans])
    assert (torch.tensor(held).sum(0) >= 8).all()


@pytest.mark.parametrize("recipe", [Auto(), Auto(balance=5), Auto(balance=-5), Paper(), Recipe()])
@pytest.mark.parametrize("counts", [[1], [2], [1, 1], [1, 5, 30]])
@pytest.mark.parametrize("old", [0, 1])
def test_the_estimates_lie_in_their_ranges(recipe, counts, old):
    world = crowded()
    task = with_old(world, world.task(counts), old, [3]) if old else world.task(counts)
    found = estimate(solve(recipe, [task])[0], task)
    (least, most), (low, high) = found.accuracy_range, found.base_loss_range
    assert 0 <= least < most <= 100 and -1 <= low <= found.base_loss <= high <= 100 and low < high
    if known := [accuracy for accuracy in found.novel_accuracy if accuracy is not None]:
        assert least - 1e-3 <= fmean(known) <= most + 1e-3 and 0 <= min(known) <= max(known) <= 100


@pytest.mark.parametrize("weight", [torch.zeros(3, 8), torch.eye(1, 8), torch.eye(3, 8)])
@pytest.mark.parametrize("features", [torch.zeros(1, 4, 8), torch.eye(4, 8)[None]])
def test_degenerate_input_gives_finite_estimates(weight, features):
    labels = torch.tensor([0, 0, 1, 1])
    task = Task(Head(weight, weight[:, 0]), features, labels, base_features=features[0], base_labels=0 * labels)
    found = fitted(task)[1]
    assert torch.tensor([*found.accuracy_range, *found.base_loss_range, *found.novel_accuracy]).isfinite().all()


def test_old_images_narrow_the_range_by_their_number_and_their_classes():
    world = crowded()
    task = world.task([5] * 5)
    head, _ = fitted(task, balance=1)
    given = with_old(world, task, 1, range(10)), with_old(world, task, 300, range(3)), with_old(world, task, 30)
    few, some, many = (estimate(head, each).base_loss_range for each in given)
    assert many[1] - many[0] < 0.8 * min(few[1] - few[0], some[1] - some[0])
    assert all(low <= lost(world, head) <= high for low, high in (few, some, many))


def limited(task, points):
    (head,) = solve(Auto(balance=2, max_forgetting=points), [task])
    return head, estimate(head, task, max_forgetting=points)


def test_too_few_images_do_not_vouch_and_the_number_named_does():
    world = crowded()
    task = with_old(world, world.task([5] * 5), 1, range(10))
    assert fitted(task)[1].base_photos_needed is None
    found = limited(task, 5)[1]
    assert found.measured_base_loss <= 5 and found.base_photos_needed == 60
    outcomes = [limited(with_old(world, task, 2, seed=seed), 5) for seed in range(10, 20)]
    kept = [lost(world, head) <= 5 for head, found in outcomes if found.base_photos_needed is None]
    assert sum(kept) >= 8


def test_many_images_of_one_class_do_not_vouch():
    world = crowded()
    assert limited(with_old(world, world.task([5] * 5), 500, [0]), 5)[1].base_photos_needed > 500


def test_no_number_of_images_vouches_for_losing_nothing():
    world = crowded()
    assert limited(with_old(world, world.task([5] * 5), 20), 0)[1].base_photos_needed > 600


def test_training_images_are_noticed_and_do_not_vouch():
    world = crowded(0.45)
    task = world.task([5] * 5)
    trained, unseen = (limited(with_old(each, task, 40, seed=1), 5)[1] for each in (make_world(), world))
    assert trained.base_photos_flatter and trained.base_photos_needed == 60
    assert not unseen.base_photos_flatter and unseen.base_photos_needed is None
