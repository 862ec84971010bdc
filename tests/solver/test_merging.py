"""One row in place of several original ones."""

import pytest
import torch
from synthetic import N_BASE, make_world

from mvcn_fast import MVCNError
from mvcn_fast._solver.merging import merged
from mvcn_fast._solver.solve import solve
from mvcn_fast._teaching.edits import _with_one_class
from mvcn_fast.recipes import Head

WORLD = make_world()


@pytest.mark.parametrize("rows", [[0, 1], [2, 9, 17], [4, N_BASE], [N_BASE + 1, N_BASE + 2]])
def test_a_merged_class_finds_the_photos_that_its_parts_found(rows):
    """One row cannot hold two unrelated added classes of five photos, so each is somewhat like its partner."""
    centers = WORLD.centers.clone()
    centers[[N_BASE, N_BASE + 2]] = 0.8 * centers[[N_BASE, N_BASE + 2]] + 0.6 * centers[[4, N_BASE + 1]]
    world = WORLD._replace(centers=centers)
    memory, (photos, labels) = world.memory([5] * 3), world.draw(range(N_BASE + 3), 60, 99)
    kept = [row for row in range(N_BASE + 3) if row not in rows[1:]]
    before = torch.isin(solve(memory).head.logits(photos).argmax(1), torch.tensor(rows))
    after = solve(_with_one_class(memory, rows).only_classes(kept)).head.logits(photos).argmax(1) == kept.index(rows[0])
    change, is_ours = after.float() - before.float(), torch.isin(labels, torch.tensor(rows))
    assert change[is_ours].mean() > -0.05 and change[~is_ours].mean() < 0.01


def test_neither_a_common_row_nor_the_features_unit_nor_the_order_matters():
    head, common, rows = WORLD.head, WORLD.head.weight[7], [3, 11]
    other = merged(Head((head.weight + common) / 16, head.bias - 3), rows[::-1])
    torch.testing.assert_close(Head(16 * other.weight - common, other.bias + 3), merged(head, rows), atol=5e-3, rtol=0)


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_degenerate_heads_give_a_finite_row(classes):
    for weight in (torch.zeros(classes, 4), torch.ones(classes, 4), torch.eye(classes, 4)):
        row = merged(Head(weight, torch.zeros(classes)), [0, 1])
        assert row.weight.shape == (1, 4) and row.bias.shape == (1,) and all(part.isfinite().all() for part in row)


@pytest.mark.parametrize("rows", [[], [1], [1, 1], [-1, 2], [0, N_BASE]])
def test_bad_rows_are_refused(rows):
    with pytest.raises(MVCNError, match="two or more different rows"):
        merged(WORLD.head, rows)
