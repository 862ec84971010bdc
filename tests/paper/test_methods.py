"""The comparison methods do what their papers say, and users can add their own."""

from dataclasses import dataclass, replace

import pytest
import torch
import torch.nn.functional as F

from mvcn_fast import MVCNError, fit_head
from mvcn_fast._paper.registry import choose_methods, with_preset
from mvcn_fast._recipes.batched import fit_episodes, train
from mvcn_fast._training.presets import get_preset
from mvcn_fast.benchmark import METHODS
from mvcn_fast.recipes import Head, Paper, Recipe, Task

N_BASE = 6


@pytest.fixture(scope="module")
def task():
    torch.manual_seed(0)
    centres, labels = torch.randn(N_BASE + 2, 40), torch.arange(N_BASE + 2).repeat_interleave(3)
    features = (centres[labels] + 0.5 * torch.randn(2, len(labels), 40)).relu()
    base, old = Head(0.2 * centres[:N_BASE], torch.randn(N_BASE)), labels < N_BASE
    return Task(base, features[:, ~old], labels[~old] - N_BASE, base_features=features[0, old], base_labels=labels[old])


def fit(name, task, **options):
    return fit_episodes(replace(METHODS[name], **{"steps": 60, "lr": 0.02} | options), [task])[0]


def test_imprinting_is_the_unit_mean_of_unit_features(task):
    weight, bias = fit("imprinting", task, steps=0)
    mean = F.normalize(task.features[:, task.labels == 1].flatten(0, 1)).mean(0)
    torch.testing.assert_close(weight[N_BASE + 1], mean / mean.norm())
    torch.testing.assert_close(weight[:N_BASE], F.normalize(task.base.weight))
    assert not bias.any()


def test_teen_mixes_the_prototype_with_similar_base_rows(task):
    prototype, rows = F.normalize(task.features[:, task.labels == 1].mean((0, 1)), dim=0), F.normalize(task.base.weight)
    mix = sum(torch.exp(16 * row @ prototype) * row for row in rows)
    expected = F.normalize(prototype + mix / mix.norm(), dim=0)
    torch.testing.assert_close(fit("teen", task, steps=0).weight[N_BASE + 1], expected)


def all_images(task):
    features = torch.cat([task.base_features, task.features[0]])
    labels = torch.cat([task.base_labels, task.labels + N_BASE])
    return features, labels, torch.stack([features[labels == label].mean(0) for label in labels.unique()])


def test_the_nearest_class_mean_ranks_classes_by_distance(task):
    queries, (_, _, means) = task.features[1], all_images(task)
    logits = fit("ncm", task, steps=0).logits(queries)
    torch.testing.assert_close(queries.square().sum(1, True) - 2 * logits, torch.cdist(queries, means).square())


def mahalanobis(offsets, deviations, shrinkage):
    covariance, eye = deviations.T.cov(), torch.eye(deviations.shape[1])
    on, off = covariance[eye == 1].mean(), covariance[eye == 0].mean()
    shrunk = covariance + shrinkage * (on * eye + off * (1 - eye))
    correlation = shrunk / shrunk.diag().outer(shrunk.diag()).sqrt()
    return (offsets @ correlation.inverse() * offsets).sum(1)


@pytest.mark.parametrize("shrinkage", [1.0, 100.0])
def test_fecam_is_a_mahalanobis_distance_under_shrunk_correlations(task, shrinkage):
    queries, (features, labels, means) = task.features[1], all_images(task)
    shared = torch.stack([mahalanobis(queries - mean, features - means[labels], shrinkage) for mean in means], 1)
    logits = fit("fecam", task, steps=0, shrinkage=shrinkage).logits(queries)
    torch.testing.assert_close(logits.log_softmax(1), (-shared / 2).log_softmax(1), atol=1e-3, rtol=1e-3)

    roots = features[labels == 2].sqrt()
    own = mahalanobis(F.normalize(queries.sqrt()) - F.normalize(roots.mean(0), dim=0), roots, shrinkage)
    scores = replace(METHODS["fecam"], shrinkage=shrinkage).classifier(task)(queries)
    torch.testing.assert_close(scores[:, 2], -own, atol=1e-3, rtol=1e-3)


def test_ranpac_is_ridge_regression_that_its_projection_makes_non_linear(task):
    features, labels, _ = all_images(task)
    features, weight = features.double(), fit("ranpac", task, steps=0).weight.double()
    gram, sums = features.T @ features, features.T @ F.one_hot(labels).double()
    ridges = [torch.linalg.solve(gram + 10.0**power * torch.eye(40), sums).T for power in range(-8, 9)]
    assert any(torch.allclose(weight, rows, atol=1e-4) for rows in ridges)

    # Each class is a pair of opposite points, which no linear head without a bias can tell apart.
    points = torch.eye(2).repeat_interleave(20, 0) * torch.tensor([1.0, -1.0]).repeat(20)[:, None]
    zeros = torch.zeros(20, dtype=torch.long)
    crossed = Task(Head(torch.ones(1, 2), torch.ones(1)), points[None, 20:], zeros, 0, points[:20], zeros)
    assert METHODS["ranpac"].classifier(crossed)(points).argmax(1).tolist() == [0] * 20 + [1] * 20


@pytest.mark.parametrize("name", ["ncm", "fecam", "ranpac"])
def test_methods_from_class_statistics_need_every_base_class(task, name):
    with pytest.raises(MVCNError, match="images of every base class"):
        fit(name, replace(task, base_features=task.base_features[3:], base_labels=task.base_labels[3:]))
    with pytest.warns(UserWarning, match=f"Left out.*{name}"):
        assert name not in choose_methods("all", has_base_data=False)


def test_the_cosine_classifier_ignores_the_length_of_features(task):
    head = fit("cosine", task)
    torch.testing.assert_close(fit("cosine", replace(task, features=7 * task.features)), head)
    torch.testing.assert_close(head.weight.norm(dim=1), torch.ones(N_BASE + 2))
    assert torch.equal(head.logits(task.features[0]).argmax(1), task.labels + N_BASE)


@pytest.mark.parametrize(("name", "power"), [("l1", 1), ("l2", 2)])
def test_a_penalty_pulls_on_the_novel_rows_alone(task, name, power):
    start, plain, penalized = fit("plain", task, steps=0), fit("plain", task, steps=1), fit(name, task, steps=1)
    slope = start.weight.sign() if power == 1 else 2 * start.weight
    slope[:N_BASE] = 0
    torch.testing.assert_close(penalized.weight, plain.weight - 0.02 * METHODS[name].strength * slope)


def test_the_subspace_regulariser_holds_both_sides(task):
    def distances(head):
        old, new = head.weight.split([N_BASE, 2])
        inside = torch.linalg.lstsq(task.base.weight.T, new.T).solution.T @ task.base.weight
        return (new - inside).norm() / new.norm(), (old - task.base.weight).norm()

    (outside, drift), (plain_outside, _) = distances(fit("subspace", task)), distances(fit("plain", task))
    assert outside < plain_outside / 2 and drift < distances(fit("subspace", task, anchor=0))[1]


def test_balancing_in_training_needs_no_finish(task):
    weight = train(replace(METHODS["vb-in-training"], steps=5), [task, task]).weight[1]
    torch.testing.assert_close(weight[:N_BASE].std(1), weight[N_BASE:].std(1).mean().expand(N_BASE))
    assert weight[N_BASE:].mean(1).abs().max() < 1e-6


def test_balanced_fine_tuning_learns_from_the_base_images(task):
    losses = [
        F.cross_entropy(fit(name, task).logits(task.base_features), task.base_labels)
        for name in ("plain+base", "plain")
    ]
    assert losses[0] < losses[1] / 2
    with pytest.raises(MVCNError, match="needs images of the base classes"):
        fit_head(*task.base, task.features, task.labels, METHODS["paper+base"])


def test_base_images_do_not_weaken_the_pull_of_the_novel_ones(task):
    # The base images are classified beyond doubt, so they add nothing to the gradient but their number.
    weight = torch.cat([task.base.weight, 50 * torch.eye(N_BASE)], 1)
    features, marks = F.pad(task.features, (0, N_BASE)), F.pad(F.one_hot(task.base_labels).float(), (40, 0))
    sure = replace(task, base=Head(weight, task.base.bias), features=features, base_features=marks)
    for options in ({}, {"linear_lr": 0.05}):
        options |= {"variance_balancing": False}
        torch.testing.assert_close(fit("paper+base", sure, **options), fit("paper", sure, **options))


def test_a_preset_fills_what_a_method_leaves_at_the_papers_default():
    tiered, cub = get_preset("tiered-imagenet"), get_preset("cub")
    assert with_preset(Paper(), tiered, 1) == Paper(lr=0.003, linear_steps=500, linear_lr=0.01)
    assert with_preset(Recipe(lr=0.5), cub, 5) == Recipe(lr=0.5, steps=800, momentum=0.1)
    assert not with_preset(METHODS["mc"], tiered, 1).linear_optimization
    assert not with_preset(Paper(), cub, 1).linear_optimization
    assert with_preset(METHODS["paper+base"], tiered, 1).lr == 0.003
    assert with_preset(METHODS["teen"], cub, 1).steps == 0
    assert with_preset(METHODS["auto"], cub, 1) == METHODS["auto"]


@dataclass(frozen=True, kw_only=True)
class Mine(Recipe):
    steps: int = 3


def test_methods_are_names_groups_classes_instances_or_paths():
    chosen = choose_methods(["paper", "ablation", Mine, Paper(steps=1), "mvcn_fast.recipes:Auto"], False)
    assert list(chosen) == ["paper", "plain", "mc", "mc+vb", "Mine", "Paper", "mvcn_fast.recipes:Auto"]
    assert choose_methods({"a": Mine, "b": "teen"}, False) == {"a": Mine(), "b": METHODS["teen"]}
    assert choose_methods("all", True) == dict(METHODS)
    with pytest.warns(UserWarning, match=r"Left out.*paper\+base, center-both\+base"):
        assert list(choose_methods("table-a3", False)) == ["paper", "center-both"]


class Undecorated(Recipe):
    steps: int = 3


@dataclass(frozen=True, kw_only=True)
class Unannotated(Recipe):
    steps = 3


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ("papers", "no method 'papers': choose from auto"),
        ("mvcn_fast.recipes:Nothing", "cannot import"),
        ("./mine.py:Mine", "give module:Class, without .py"),
        ("mvcn_fast.recipes:Task", "is not a method"),
        ("paper+base", "trains on base images"),
        ([Mine(), Mine(steps=4)], "two methods are named 'Mine'"),
        (Undecorated, "sets steps to no effect"),
        (Unannotated, "sets steps to no effect"),
        ([], "no method to run"),
    ],
)
def test_a_mistake_in_the_methods_is_named(methods, message):
    with pytest.raises(MVCNError, match=message):
        choose_methods(methods, has_base_data=False)
