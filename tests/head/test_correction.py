"""Corrections of original classes."""

import pytest
import torch
import torch.nn.functional as F
from synthetic import N_BASE, WIDTH, make_world

from mvcn_fast import MVCNError
from mvcn_fast._head.correction import corrected
from mvcn_fast.recipes import Head

WORLD, OTHERS = make_world(), range(3, N_BASE)


def weakened(rows=(0,)):
    """A head that misses many photos of those classes."""
    head = WORLD.head.clone()
    head.weight[list(rows)] *= 0.25
    head.bias[list(rows)] -= 1
    return head


def mistakes(head, classes, seed=3, most=3):
    photos, rows = WORLD.draw(classes, 40, seed)
    wrong = head.logits(photos).argmax(1) != rows
    chosen = torch.cat([(wrong & (rows == row)).nonzero()[:most, 0] for row in classes])
    return photos[chosen][None], rows[chosen]


def probabilities(head, features, rows):
    return head.logits(features[0]).double().log_softmax(1).gather(1, rows[:, None])


def test_recall_rises_and_the_other_rows_stay():
    head = weakened()
    before, result = head.clone(), corrected(head, *mistakes(head, [0]), {})
    assert WORLD.accuracy(result, [0]) > WORLD.accuracy(head, [0]) + 10
    assert WORLD.accuracy(result, OTHERS) >= WORLD.accuracy(head, OTHERS) - 1
    for part, old, given in zip(result, before, head, strict=True):
        assert torch.equal(part[1:], old[1:]) and torch.equal(given, old)


@pytest.mark.parametrize("seed", range(8))
def test_no_photos_class_becomes_less_probable(seed):
    """Even where like photos have different labels."""
    generator = torch.Generator().manual_seed(seed)
    photos, rows = WORLD.draw([0, 1, 5], 3, seed)[0][None], torch.randint(3, (9,), generator=generator)
    head = weakened([0, 1, 2])
    gains = probabilities(corrected(head, photos, rows, {}), photos, rows) - probabilities(head, photos, rows)
    assert gains.min() > -1e-5


def test_several_classes_gain_at_once():
    head = weakened([0, 1, 2])
    result = corrected(head, *mistakes(head, [0, 1, 2]), {})
    assert all(WORLD.accuracy(result, [row]) > WORLD.accuracy(head, [row]) for row in range(3))


def test_photos_that_are_clearly_right_change_nothing():
    result = corrected(WORLD.head, 2 * WORLD.centers[None, :1].relu(), torch.tensor([0]), {})
    assert all(map(torch.equal, result, WORLD.head))


def test_repeated_corrections_level_off_even_with_wrong_labels():
    head, lengths = WORLD.head, []
    for seed in range(60):
        head = corrected(head, WORLD.draw([3 + seed % 20], 2, seed)[0][None], torch.tensor([0, 0]), {})
        lengths.append(float(head.weight[0].norm()))
    assert lengths[-1] < 1.01 * lengths[30] < 1.5 * WORLD.head.weight.norm(dim=1).max()


def test_labelled_photos_vouch_for_a_bolder_step_or_a_shorter_one():
    head = weakened()
    head.bias[0] -= 4
    photos, rows = mistakes(head, [0])

    def gain(*base):
        return probabilities(corrected(head, photos, rows, {}, 0, *base), photos, rows).mean()

    assert gain(*WORLD.draw(range(N_BASE), 20, 8)) > gain() == gain(*WORLD.draw([4], 300, 8))
    head.bias[0] += 4
    assert gain(photos[0].repeat(5, 1), head.logits(photos[0]).argmax(1).repeat(5)) < gain()


def test_a_second_backbone_sets_the_photos_apart():
    head, generator = weakened(), torch.Generator().manual_seed(0)
    photos, rows = mistakes(head, [0])
    second = F.normalize(torch.randn(21, 16, generator=generator))
    photos = torch.cat([photos, second[0].expand(1, len(rows), -1)], 2)
    others = torch.cat([WORLD.draw(range(1, 21), 1)[0], second[1:]], 1)
    memory = {"photos/features": others.half(), "photos/rows": torch.full((20,), -1)}
    result = corrected(Head(F.pad(head.weight, (0, 16)), head.bias), photos, rows, memory, 16)
    assert result.weight[0, WIDTH:] @ second[0] > (second[1:] @ result.weight[0, WIDTH:]).max()


def test_neither_a_common_row_nor_the_features_unit_matters():
    head = weakened()
    photos, rows = mistakes(head, [0])
    other = corrected(Head((head.weight + head.weight[4]) / 50, head.bias - 3), 50 * photos, rows, {})
    expected = probabilities(corrected(head, photos, rows, {}), photos, rows)
    torch.testing.assert_close(probabilities(other, 50 * photos, rows), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("classes", [1, 2, 3])
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_degenerate_input_gives_a_finite_head(classes, value):
    for weight in (torch.zeros(classes, 4), torch.eye(classes, 4)):
        for rows in (torch.tensor([0]), torch.tensor([0, classes - 1])):
            result = corrected(
                Head(weight, torch.arange(classes) * 1.0), torch.full((2, len(rows), 4), value), rows, {}
            )
            assert all(part.isfinite().all() for part in result)


@pytest.mark.parametrize(
    "features, row, message",
    [
        (torch.ones(1, WIDTH), 0, "views"),
        (torch.ones(1, 1, WIDTH), N_BASE, "rows from"),
        (torch.full((1, 1, WIDTH), torch.nan), 0, "non-finite"),
    ],
)
def test_bad_input_is_refused(features, row, message):
    with pytest.raises(MVCNError, match=message):
        corrected(WORLD.head, features, torch.tensor([row]), {})
