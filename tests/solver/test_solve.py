"""The solver and its estimates, on generated features."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from synthetic import N_BASE, WIDTH, make_world

from mvcn_fast._solver import estimates
from mvcn_fast._solver.memory import UNLABELLED, Memory, Settings
from mvcn_fast._solver.names import names_fit
from mvcn_fast._solver.solve import solve
from mvcn_fast.recipes import Head

OLD, NEW, ALL = range(N_BASE), range(N_BASE, N_BASE + 4), range(N_BASE + 4)


@pytest.fixture(scope="module")
def world():
    """Its classes lie so close that every head makes mistakes."""
    world = make_world()
    return world._replace(centers=0.55 * world.centers)


def with_unlabelled(memory, photos):
    return memory.with_photos(photos, torch.full((len(photos),), UNLABELLED))


def moved_rows(memory):
    head = solve(memory).head
    return [
        row
        for row in OLD
        if not all(torch.equal(now[row], then[row]) for now, then in zip(head, memory.original, strict=True))
    ]


def test_the_order_of_photos_and_classes_does_not_matter(world):
    memory = with_unlabelled(world.memory([3, 30, 5, 1]).with_photos(*world.draw(OLD, 2, 1)), world.draw(ALL, 3, 2)[0])
    rows = [*OLD, *reversed(NEW)]
    shuffled = memory.only_photos(torch.randperm(len(memory.labels), generator=torch.Generator().manual_seed(0)))
    torch.testing.assert_close(
        solve(shuffled.only_classes(rows)).head, solve(memory).head.rows(rows), atol=1e-4, rtol=0
    )


def test_original_rows_move_only_for_their_corrections_or_under_revise_old(world):
    new, (old, labels) = world.memory([5] * 4), world.draw(OLD, 2, 1)
    taught, revising = (
        with_unlabelled(new.with_photos(old, labels), world.draw(ALL, 3, 2)[0]),
        Settings(revise_old=True),
    )
    assert moved_rows(taught) == moved_rows(replace(new, settings=revising)) == []
    assert moved_rows(taught.with_photos(old[6:8], labels[6:8], corrects=True)) == [3]
    assert moved_rows(replace(taught, settings=revising)) == list(OLD)


def test_old_photos_teach_the_boundary_without_moving_the_original_rows(world):
    new = world.memory([5] * 4)
    alone, taught = (solve(each).head for each in (new, new.with_photos(*world.draw(OLD, 20, 1))))
    assert (
        world.accuracy(taught, OLD) + world.accuracy(taught, NEW)
        > world.accuracy(alone, OLD) + world.accuracy(alone, NEW) + 2
    )


@pytest.mark.parametrize("photos", [0, 20])
def test_corrected_photos_become_right_at_no_cost_to_others(world, photos):
    memory = world.memory([5] * 4).with_photos(*world.draw(ALL, photos, 1))
    (inbox, labels), before = world.draw(ALL, 10, 2), solve(memory).head
    wrong = (before.logits(inbox).argmax(1) != labels).nonzero()[:, 0]
    wrong = wrong[:: len(wrong) // 10]
    after = solve(memory.with_photos(inbox[wrong], labels[wrong], corrects=True)).head
    assert after.logits(inbox[wrong]).argmax(1).eq(labels[wrong]).float().mean() >= 0.9
    assert world.accuracy(after, ALL) > world.accuracy(before, ALL) - 1


@pytest.mark.parametrize("has_head", [True, False])
def test_a_class_of_500_photos_does_not_crowd_out_classes_of_two(has_head):
    world = make_world()

    def small_classes(largest):
        memory = world.memory([2, 2, 2, 2, largest])
        head = solve(memory if has_head else memory.only_classes(range(N_BASE, N_BASE + 5))).head
        photos, labels = world.draw(NEW, 60, 99)
        return (head.logits(photos).argmax(1) == labels - N_BASE * (not has_head)).float().mean()

    assert small_classes(500) > small_classes(2) - 0.05


def test_a_photo_that_comes_again_counts_once_under_its_latest_label(world):
    memory = world.memory([3, 3])
    again = memory.with_photos(memory.features[:1].float(), torch.tensor([N_BASE + 1]))
    assert again.counts[N_BASE:].tolist() == [2, 4]
    assert with_unlabelled(again, again.features.float()).counts.equal(again.counts)


def named(world, names):
    """A memory whose second backbone sees each photo near its class's direction, and photos to test it on."""
    directions = F.normalize((world.centers - world.centers.mean(0))[: len(ALL), :64])

    def seen(classes, count, seed):
        own, labels = world.draw(classes, count, seed)
        noise = torch.randn(len(labels), 64, generator=torch.Generator().manual_seed(seed + 50)) + own[:, :64]
        return torch.cat([own, F.normalize(0.1 * directions[labels] + 0.02 * noise + 0.1)], 1), labels

    memory = Memory.of(world.head).with_second_width(64).with_classes(len(ALL), NEW).with_photos(*seen(NEW, 5, 0))
    return replace(memory, names=names(directions - directions.mean(1, keepdim=True))), seen(OLD, 30, 1)


def test_names_count_only_where_they_fit(world):
    def old_accuracy(names):
        memory, (photos, labels) = named(world, names)
        return names_fit(memory), float(solve(memory).head.logits(photos).argmax(1).eq(labels).float().mean())

    none, true, rolled = (
        old_accuracy(lambda _: None),
        old_accuracy(lambda names: names),
        old_accuracy(lambda names: names.roll(7, 0)),
    )
    numbered = old_accuracy(lambda names: torch.cat([names[:1].expand(N_BASE, -1), names[N_BASE:]]))
    assert true[0] > 0.3 and true[1] > none[1] + 0.03
    assert rolled[0] < 0.1 and min(rolled[1], numbered[1]) > none[1] - 0.01


def test_a_name_that_scores_high_on_every_photo_does_not_overrule_the_model(world):
    def old_accuracy(bias):
        memory, (photos, labels) = named(
            world, lambda names: names + bias * F.one_hot(torch.tensor(0), len(ALL))[:, None]
        )
        return float(solve(memory).head.logits(photos).argmax(1).eq(labels).float().mean())

    assert old_accuracy(0.02) > old_accuracy(0) - 0.02


@pytest.mark.parametrize("new_classes", [1, 4])
def test_the_old_classes_survive_many_new_photos(new_classes):
    """All classes are of one kind, so a regression on the new ones alone comes to claim every photo."""
    world, kind = make_world(), torch.randn(64, generator=torch.Generator().manual_seed(3))
    world, new = world._replace(centers=0.5 * world.centers), NEW[:new_classes]

    def seen(classes, count, seed):
        own, labels = world.draw(classes, count, seed)
        noise = torch.randn(len(labels), 64, generator=torch.Generator().manual_seed(seed + 50))
        return torch.cat([own, F.normalize(2 * kind + 0.8 * world.centers[labels, :64] + noise)], 1), labels

    def accuracies(photos):
        memory = Memory.of(world.head).with_second_width(64).with_classes(new.stop, new)
        head = solve(memory.with_photos(*seen(new, photos, 0))).head
        return [100 * head.logits(x).argmax(1).eq(y).float().mean() for x, y in (seen(OLD, 30, 1), seen(new, 200, 2))]

    for photos in (20, 80, 500):
        old, added = accuracies(photos)
        assert old > world.accuracy(world.head, OLD) - 3 and added > 65, photos


def test_old_photos_give_one_model_and_one_report_by_either_route(world):
    new, old = replace(world.memory([5] * 4), settings=Settings(revise_old=True)), world.draw(OLD, 6, 1)
    given, extended = new.with_photos(*old), new.with_photos(*old, corrects=True)
    torch.testing.assert_close(solve(extended).head, solve(given).head, atol=0, rtol=0)
    loss = estimates.loss_of(extended, solve(extended).left_out)
    assert loss.measured is not None and loss == estimates.loss_of(given, solve(given).left_out)


def test_unlabelled_photos_check_the_old_classes_only_where_they_show_them():
    world = make_world()

    def unchecked(memory):
        return estimates.unchecked_classes(memory, solve(memory).left_out)

    new = world.memory([5] * 4)
    assert unchecked(new) == unchecked(with_unlabelled(new, world.draw(NEW, 25, 2)[0])) == N_BASE
    assert unchecked(with_unlabelled(new, world.draw(ALL, 3, 2)[0])) == 0
    assert unchecked(new.with_photos(*world.draw(range(4), 2, 1))) == N_BASE - 4


def test_five_right_of_five_is_a_high_estimate_without_any_added_class():
    world = make_world()
    memory = Memory.of(world.head).with_photos(*world.draw([3], 5, 1), corrects=True)
    assert 90 < estimates.class_accuracies(memory, solve(memory).left_out)[3] < 100


@pytest.mark.parametrize("photos", [5, 8])
def test_a_stray_photo_among_a_few_of_two_classes_is_suspect(photos):
    features, labels = make_world().draw([40, 41], [photos, photos + 1])
    labels[photos] = 40
    memory = Memory.of(Head(features[:0], torch.zeros(0))).with_classes(2, range(2)).with_photos(features, labels - 40)
    assert [each[:2] for each in estimates.suspects(memory, solve(memory).left_out)] == [(photos, 1)]


def test_left_out_scores_foretell_unseen_photos_where_seen_ones_flatter(world):
    memories = [world.memory([8] * 4, seed) for seed in range(12)]
    found = []
    for memory in memories:
        head, left_out, _ = solve(memory)
        seen, estimated = (
            100 * each.argmax(1).eq(memory.labels).float().mean()
            for each in (head.logits(memory.features.float()), left_out)
        )
        found.append(
            [seen, estimated, world.accuracy(head, NEW), *estimates.accuracy_range(memory, left_out, list(NEW))]
        )
    seen, estimated, truth, low, high = torch.tensor(found).T
    assert abs(estimated.mean() - truth.mean()) < 10 < seen.mean() - truth.mean()
    assert ((low <= truth) & (truth <= high)).sum() >= 10 and (high - low).mean() < 45


def test_the_loss_is_given_only_where_photos_narrow_it_and_then_holds(world):
    new, held = world.memory([5] * 4), 0
    for memory in (new, new.with_photos(*world.draw(range(3), 2, 1))):
        assert estimates.loss_of(memory, solve(memory).left_out).range is None
    for seed in range(1, 11):
        memory = replace(new.with_photos(*world.draw(OLD, 6, seed)), settings=Settings(balance=1.5))
        head, left_out, _ = solve(memory)
        (low, high), truth = (
            estimates.loss_of(memory, left_out).range,
            world.accuracy(world.head, OLD) - world.accuracy(head, OLD),
        )
        held += 0 < low <= truth <= high
    assert held >= 8


def test_swapped_labels_are_the_suspects():
    memory = make_world().memory([10] * 4)
    labels = memory.labels.clone()
    labels[[0, 15]] = torch.tensor([N_BASE + 2, N_BASE + 3])
    swapped = replace(memory, labels=labels)
    assert {(at, row) for at, row, _ in estimates.suspects(swapped, solve(swapped).left_out)} == {
        (0, N_BASE),
        (15, N_BASE + 1),
    }


def test_a_backbone_without_a_head_is_as_sure_as_it_is_right(world):
    memory = Memory.of(Head(torch.zeros(0, WIDTH), torch.zeros(0))).with_classes(20, range(20))
    (photos, labels), head = world.draw(range(20), 40, 99), solve(memory.with_photos(*world.draw(range(20), 5))).head
    top = head.logits(photos).softmax(1).max(1)
    assert abs(top.values.mean() - top.indices.eq(labels).float().mean()) < 0.1
