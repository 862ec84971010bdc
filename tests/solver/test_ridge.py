"""The ridge regression against its definition, with fewer and with more points than features."""

import pytest
import torch

from mvcn_fast._solver.ridge import Ridge


@pytest.fixture(params=[7, 40])
def problem(request):
    values = torch.randn(request.param, 16, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    points, targets, penalties = values.split([12, 3, 1], 1)
    return points, targets, penalties[:, 0].exp()


def by_definition(points, targets, penalties):
    return torch.linalg.solve(points.T / penalties @ points + torch.eye(12), points.T / penalties @ targets)


def test_the_fit_minimises_the_stated_loss(problem):
    torch.testing.assert_close(Ridge(problem[0], problem[2]).fit(problem[1]), by_definition(*problem))


def test_left_out_scores_are_those_of_a_fit_without_the_point(problem):
    points, targets, penalties = problem
    others = ~torch.eye(len(points), dtype=torch.bool)
    expected = [
        point @ by_definition(*(each[rest] for each in problem)) for point, rest in zip(points, others, strict=True)
    ]
    torch.testing.assert_close(Ridge(points, penalties).left_out(targets), torch.stack(expected))


def test_damping_is_the_inverse(problem):
    points = problem[0]
    torch.testing.assert_close(
        Ridge(points).damped(points[:3]), points[:3] @ (torch.eye(12) + points.T @ points).inverse()
    )
