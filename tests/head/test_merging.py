"""One row in place of several."""

import pytest
import torch
from synthetic import N_BASE, make_world

from mvcn_fast import MVCNError
from mvcn_fast._head.batched import fit_episodes as solve
from mvcn_fast._head.memory import remember
from mvcn_fast._head.merging import merged
from mvcn_fast.recipes import Auto, Head

WORLD = make_world()


def extended():
    task = WORLD.task([5] * 3)
    photos = {"photos/features": task.features[0].half(), "photos/rows": task.labels + N_BASE}
    return solve(Auto(), [task])[0], remember(task) | photos


def with_added(*rows):
    return pytest.param(list(rows), marks=pytest.mark.xfail(strict=True, reason="unlike added classes lose recall"))


@pytest.mark.parametrize("rows", [[0, 1], [2, 9, 17], with_added(4, N_BASE), with_added(N_BASE, N_BASE + 2)])
def test_it_decides_nearly_as_the_highest_logit_would(rows):
    (head, memory), (photos, labels) = extended(), WORLD.draw(range(N_BASE + 3), 60, 99)
    logits, is_ours = head.logits(photos), torch.isin(labels, torch.tensor(rows))
    rival = logits.index_fill(1, torch.tensor(rows), -torch.inf).amax(1)
    row = merged(head, rows, memory).logits(photos)[:, 0]
    change = (row > rival).float() - (logits[:, rows].amax(1) > rival).float()
    assert change[is_ours].mean() > -0.05 and change[~is_ours].mean() < 0.01


def test_neither_a_common_row_nor_the_features_unit_nor_the_order_matters():
    head, memory = extended()
    common, rows = head.weight[7], [3, N_BASE]
    scaled = memory | {name: 16 * memory[name] for name in ("means", "norms", "photos/features")}
    other = merged(Head((head.weight + common) / 16, head.bias - 3), rows[::-1], scaled)
    expected = merged(head, rows, memory)
    torch.testing.assert_close(Head(16 * other.weight - common, other.bias + 3), expected, atol=5e-3, rtol=0)


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_degenerate_heads_give_a_finite_row(classes):
    for weight in (torch.zeros(classes, 4), torch.ones(classes, 4), torch.eye(classes, 4)):
        row = merged(Head(weight, torch.zeros(classes)), [0, 1], {})
        assert row.weight.shape == (1, 4) and row.bias.shape == (1,) and all(part.isfinite().all() for part in row)


@pytest.mark.parametrize("rows", [[], [1], [1, 1], [-1, 2], [0, N_BASE]])
def test_bad_rows_are_refused(rows):
    with pytest.raises(MVCNError, match="two or more different rows"):
        merged(WORLD.head, rows, {})
