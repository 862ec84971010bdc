"""The report's estimates, against the truth on generated features."""

from dataclasses import replace

import pytest
import torch
from synthetic import N_BASE, make_world

from mvcn_fast._tensors.estimates import estimate
from mvcn_fast._tensors.memory import remember
from mvcn_fast._tensors.solver import solve
from mvcn_fast.recipes import Auto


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
    world = make_world()
    features, labels = world.draw(range(N_BASE), 60, seed=99)
    task = world.task([5] * 5, base_features=features, base_labels=labels)
    (_, usual), (head, bold) = (fitted(task, balance=balance) for balance in (0, 3))
    assert usual.base_loss == pytest.approx(usual.measured_base_loss, abs=5)
    assert bold.base_loss > usual.base_loss + 10
    lost = world.accuracy(world.head, range(N_BASE)) - world.accuracy(head, range(N_BASE))
    assert bold.measured_base_loss == pytest.approx(lost, abs=1e-3)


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
