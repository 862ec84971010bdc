"""The default recipe, on generated heads and on the stored ones."""

import subprocess
import sys
from dataclasses import replace
from statistics import fmean
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file
from synthetic import N_BASE, WIDTH, make_world

from mvcn_fast import MVCNError, fit_head, ops
from mvcn_fast._recipes.batched import fit_episodes
from mvcn_fast._solver import mvcn
from mvcn_fast.recipes import Auto, Head, Task

OLD, NEW = range(N_BASE), range(N_BASE, N_BASE + 5)


def placed(task):
    """MVCN's rows alone."""
    return fit_episodes(Auto(), [task])[0]


def fit(task, **options):
    old = None if task.base_features is None else (task.base_features, task.base_labels)
    return Head(*fit_head(*task.base, task.features, task.labels, base_data=old, **options))


@pytest.fixture(scope="module")
def world():
    return make_world()


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize("loss", ["CE", "BCE"])
def test_any_kind_of_head_learns_and_does_not_forget(loss, signed, bias):
    world = make_world(loss, signed, bias)
    head = fit(world.task([5] * 5))
    assert world.accuracy(head, NEW) > 80
    assert world.accuracy(head, OLD) > world.accuracy(world.head, OLD) - 5
    assert all(torch.equal(part[:N_BASE], old) for part, old in zip(head, world.head, strict=True))


@pytest.mark.parametrize(
    ("counts", "least"), [([5], 83), ([1], 40), ([1, 2, 30], 81), ([500] * 2, 90), ([3] * 200, 70)]
)
def test_any_shape_of_request(world, counts, least):
    heads = [fit(world.task(counts, seed=seed)) for seed in range(10, 15)]
    assert fmean(world.accuracy(head, range(N_BASE, N_BASE + len(counts))) for head in heads) > least
    assert min(world.accuracy(head, OLD) for head in heads) > world.accuracy(world.head, OLD) - 2


def test_a_head_of_two_classes():
    world = make_world(n_base=2)
    head = fit(world.task([5] * 3, first=2))
    assert world.accuracy(head, range(2)) > 95 and world.accuracy(head, range(2, 5)) > 75


def test_a_head_of_21843_classes(world):
    unused = torch.randn(21_843 - N_BASE, WIDTH, generator=torch.Generator().manual_seed(7)) * world.head.weight.std()
    large = world.head.extended(Head(unused / 2, torch.zeros(len(unused))))
    head = fit(world.task([5] * 5, base=large))
    features, labels = world.draw(NEW, 20, seed=3)
    assert head.logits(features).argmax(1).eq(labels - N_BASE + 21_843).float().mean() > 0.8
    assert world.accuracy(head, OLD) > world.accuracy(large, OLD) - 3


def test_more_images_help(world):
    centers = world.centers.clone()
    centers[N_BASE:] = centers[N_BASE:].lerp(centers[-1], 0.6)  # so alike that one image does not tell them apart
    world = world._replace(centers=centers)

    def mean(shots):
        heads = [fit(world.task([shots] * 5, seed=seed)) for seed in range(4)]
        return sum(world.accuracy(head, OLD) + world.accuracy(head, NEW) for head in heads) / 8

    means = torch.tensor([mean(shots) for shots in (1, 2, 5, 20, 200)])
    assert (means >= means.cummax(0).values - 1).all() and means[-1] > means[0] + 10


def test_heads_that_predict_alike_are_extended_alike(world):
    """A row or a bias common to all classes, and the features' unit, say nothing about a head."""
    task, (queries, _) = world.task([5] * 5), world.draw(range(N_BASE + 5), 5, seed=4)
    expected = fit(task).logits(queries).softmax(1)
    shifted = replace(task, base=Head(task.base.weight - torch.linspace(0, 1, WIDTH), task.base.bias - 3.5))
    scaled = replace(task, base=Head(task.base.weight / 40, task.base.bias), features=40 * task.features)
    torch.testing.assert_close(fit(shifted).logits(queries).softmax(1), expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(fit(scaled).logits(40 * queries).softmax(1), expected, atol=1e-2, rtol=0)


def test_one_image_a_class_is_as_sure_as_it_is_right(world):
    centers = world.centers.clone()
    centers[N_BASE:] = centers[N_BASE:].lerp(centers[-1], 0.5)
    world = world._replace(centers=centers, head=Head(*(3 * part for part in world.head)))
    features, labels = world.draw(NEW, 60, seed=99)

    def overconfidence():
        tops = [placed(world.task([1] * 5, seed=seed)).logits(features).softmax(1).max(1) for seed in range(8)]
        return fmean(float(top.values.mean() - top.indices.eq(labels).float().mean()) for top in tops)

    assert abs(overconfidence()) < 0.1
    with mock.patch.object(mvcn, "_LEAD", 1e9):
        assert overconfidence() > 0.15


def test_the_op_centres_and_balances_the_new_rows(world):
    with mock.patch.object(ops, "normalize_", wraps=ops.normalize_) as normalize_:
        rows = placed(world.task([5] * 5)).weight[N_BASE:] - world.head.weight.mean(0)
    assert normalize_.call_args.kwargs == {"rescale": "novel"}
    assert rows.mean(1).abs().max() < 1e-6 and rows.std(1).max() < 1.02 * rows.std(1).min()


@pytest.mark.parametrize(
    ("weight", "features"),
    [
        (torch.eye(3, 8), torch.zeros(4, 8)),
        (torch.eye(3, 8), torch.ones(4, 8)),
        (torch.zeros(3, 8), torch.eye(4, 8)),
        (torch.eye(1, 8), torch.eye(4, 8)),
        (torch.tensor([[1.0], [-1.0]]), torch.arange(4.0)[:, None]),
    ],
    ids=["no features", "equal features", "no weights", "one old class", "one feature"],
)
def test_degenerate_input_gives_a_finite_head(weight, features):
    assert all(part.isfinite().all() for part in fit_head(weight, None, features, torch.tensor([0, 0, 1, 1])))


def test_balance_trades_one_side_for_the_other(world):
    timid, usual, bold = (fit(world.task([2] * 5), balance=balance) for balance in (-1, 0, 2))
    assert world.accuracy(timid, NEW) < world.accuracy(usual, NEW) < world.accuracy(bold, NEW)
    assert world.accuracy(timid, OLD) >= world.accuracy(usual, OLD) > world.accuracy(bold, OLD)


@pytest.mark.parametrize(("points", "used"), [(0, 0), (0.5, 0.2), (3, 2.3)])
def test_max_forgetting_is_held_and_used(world, points, used):
    """The images lose less than the limit by what chance could hide among 1,800 of them."""
    features, labels = world.draw(OLD, 60, seed=99)
    head = fit(world.task([2] * 5, base_features=features, base_labels=labels), balance=4, max_forgetting=points)
    assert used - 0.1 < world.accuracy(world.head, OLD) - world.accuracy(head, OLD) <= used + 0.05


@pytest.mark.parametrize(("images", "raised"), [(20, True), (1, False)])
def test_enough_base_images_raise_a_timid_balance(world, images, raised):
    world = world._replace(centers=0.6 * world.centers)  # or all its photos would look like training photos
    features, labels = world.draw(OLD, images, seed=5)
    task = world.task([2] * 5, base_features=features, base_labels=labels)
    usual, informed = fit(task, balance=-2), fit(task, balance=-2, max_forgetting=2)
    assert (world.accuracy(informed, NEW) > world.accuracy(usual, NEW)) == raised
    assert world.accuracy(informed, OLD) > world.accuracy(world.head, OLD) - 3


def test_a_subclass_of_auto_goes_through_the_solver(world):
    class Bolder(Auto):
        def finish(self, raw, task):
            weight, bias = super().finish(raw, task)
            return Head(weight, bias + 10 * (torch.arange(len(bias)) >= task.n_base))

    features, labels = world.draw(OLD, 60, seed=99)
    task, before = world.task([2] * 5, base_features=features, base_labels=labels), world.accuracy(world.head, OLD)
    torch.testing.assert_close(fit(task, recipe=type("Same", (Auto,), {})()), fit(task))
    assert not torch.equal(fit(task, recipe=Bolder()).bias, fit(task).bias)
    assert world.accuracy(fit(task, recipe=Bolder(balance=4)), OLD) < before - 5
    assert world.accuracy(fit(task, recipe=Bolder(balance=4, max_forgetting=0)), OLD) >= before


def test_max_forgetting_needs_base_images(world):
    with pytest.raises(MVCNError, match="base_data"):
        fit(world.task([2]), max_forgetting=1)


@pytest.mark.cuda
def test_a_gpu_gives_the_same_head(world):
    task = world.task([1, 5, 5])
    weight, bias = fit_head(*(part.cuda() for part in task.base), task.features.cuda(), task.labels.cuda())
    torch.testing.assert_close(Head(weight.cpu(), bias.cpu()), fit(task), atol=1e-3, rtol=1e-3)


def test_the_stored_heads_pass_their_own_scoring(shared_data):
    result = subprocess.run([sys.executable, shared_data / "heads/score.py"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def flowers(shared_data, name):
    case = load_file(shared_data / f"heads/{name}.safetensors")
    by_class = case["novel.flowers.x"].float()[case["novel.flowers.y"].argsort(stable=True)].unflatten(0, (16, -1))

    def accuracies(head, classes):
        answers = len(case["weight"]) + torch.arange(len(classes))[:, None]
        novel = head.logits(by_class[classes, 5:]).argmax(-1) == answers
        base = head.logits(case["base.x"].float()).argmax(1) == case["base.y"]
        return 100 * torch.stack([novel.float().mean(), base.float().mean()])

    def task(classes):
        labels = torch.arange(len(classes)).repeat_interleave(5)
        return Task(Head(case["weight"], case["bias"]), by_class[classes, :5].flatten(0, 1)[None], labels)

    return task, accuracies


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "vit_base"])
def test_one_flower_is_found_and_costs_little(shared_data, name):
    task, accuracies = flowers(shared_data, name)
    found, kept = torch.stack([accuracies(fit(task([flower])), [flower]) for flower in range(16)]).mean(0)
    assert found >= 92 and kept >= accuracies(task([0]).base, [0])[1] - 1
