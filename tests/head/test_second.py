"""Additions with a second backbone, on a model whose own features barely tell the new classes from the old."""

from dataclasses import replace
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from synthetic import make_world

from mvcn_fast import MVCNError
from mvcn_fast._head.second import memory
from mvcn_fast._head.second.estimates import estimate
from mvcn_fast._head.second.memory import remember
from mvcn_fast._head.second.recipe import TwoBackbones
from mvcn_fast._head.second.ridge import _whitened
from mvcn_fast._head.solver import solve, train
from mvcn_fast.recipes import Auto, Head, Task

N_OLD, SECOND = 10, 64
OLD, NEW, LATER, UNRELATED = range(N_OLD), range(10, 14), range(14, 18), range(40, 50)


@cache
def centers():
    """To its own backbone, a new class looks much like an old one. To the second, all but the unrelated are kin."""
    own = make_world(n_base=N_OLD).centers[:50].clone()
    own[N_OLD:] = own[torch.arange(N_OLD, 50) % N_OLD].lerp(own[N_OLD:], 0.3)
    second = torch.randn(52, SECOND, generator=torch.Generator().manual_seed(7))
    return own, second[:50] + 0.7 * second[50 + (torch.arange(50) >= UNRELATED.start)]


def draw(classes, count, seed, relu=False):
    labels, generator = torch.tensor(classes).repeat_interleave(count), torch.Generator().manual_seed(seed)
    own, second = (part[labels] for part in centers())
    own = (own + 2.5 * torch.randn(own.shape, generator=generator)).relu()
    second = second + 1.1 * torch.randn(second.shape, generator=generator)
    return torch.cat([own, F.normalize(second.relu() if relu else second)], 1), labels


def make_task(classes=NEW, shots=5, old=(), unlabelled=(), relu=False, **fields):
    weight, bias = make_world(n_base=N_OLD).head
    features, labels = draw(classes, shots, 1, relu)
    if old:
        fields["base_features"], fields["base_labels"] = draw(old, fields.pop("old_shots", 3), 2, relu)
    if unlabelled:
        fields["unlabelled"] = draw(unlabelled, 20, 3, relu)[0]
    fields = {"base": Head(F.pad(weight, (0, SECOND)), bias), "second_width": SECOND} | fields
    return Task(features=features[None], labels=labels - classes[0], **fields)


def fit(task, **options):
    task.check()
    return solve(TwoBackbones(**options), [task])[0]


def accuracy(head, classes, relu=False):
    features, labels = draw(classes, 150, 99, relu)
    return 100 * float((head.logits(features[:, : head.weight.shape[1]]).argmax(1) == labels).float().mean())


def score(head, new=NEW, relu=False):
    return (accuracy(head, new, relu) + accuracy(head, OLD, relu)) / 2


def without_second(task):
    own = {name: getattr(task, name) for name in ("features", "base_features", "unlabelled")}
    own = {name: values[..., :-SECOND] for name, values in own.items() if values is not None}
    return replace(task, base=Head(task.base.weight[:, :-SECOND], task.base.bias), second_width=0, **own)


def next_round(task, head, classes=LATER):
    return make_task(classes, base=head, memory=remember(task, head), added=range(N_OLD, len(head.bias)))


def keeps_old_rows(head, task):
    return all(torch.equal(after[: task.n_base], before) for after, before in zip(head, task.base, strict=True))


EVERYTHING = {"old": OLD, "unlabelled": [*OLD, *NEW]}


@pytest.mark.parametrize(
    ("classes", "shots", "relu"), [(NEW, 5, False), (NEW, 1, False), ([10], 5, False), (NEW, 5, True)]
)
def test_a_second_backbone_beats_the_models_own_features(classes, shots, relu):
    task = make_task(classes, shots, relu=relu)
    head = fit(task)
    assert keeps_old_rows(head, task)
    assert score(head, classes, relu) > score(solve(Auto(), [without_second(task)])[0], classes) + 3


@pytest.mark.parametrize("given", [{"old": OLD}, {"unlabelled": [*OLD, *NEW]}])
def test_other_photos_help_and_leave_the_old_rows_alone(given):
    task = make_task(**given)
    assert keeps_old_rows(fit(task), task) and score(fit(task)) > score(fit(make_task())) + 1


@pytest.mark.parametrize("revise_old", [False, True])
@pytest.mark.parametrize("folder", [OLD, NEW, UNRELATED, [*OLD, *UNRELATED], [*NEW, *UNRELATED], [0, 1, *NEW]])
def test_no_unlabelled_folder_costs_a_point(folder, revise_old):
    assert score(fit(make_task(unlabelled=folder), revise_old=revise_old)) > score(fit(make_task())) - 1


def test_a_revision_needs_photos_of_most_old_classes():
    task = make_task(**EVERYTHING)
    assert accuracy(fit(task, revise_old=True), OLD) > accuracy(task.base, OLD) + 3
    for task in (make_task(), make_task(old=[0, 1, 2])):
        assert keeps_old_rows(fit(task, revise_old=True), task)
    head = fit(task := make_task(old=range(9)), revise_old=True)
    assert [torch.equal(*rows) for rows in zip(head.weight, task.base.weight, strict=False)] == [False] * 9 + [True]


def test_without_a_second_backbone_it_is_auto():
    task = without_second(make_task(**EVERYTHING))
    head = fit(task, revise_old=True, balance=0.3)
    torch.testing.assert_close(head, solve(Auto(balance=0.3), [task])[0], rtol=0, atol=0)
    assert torch.equal(remember(task, head)["photos/rows"], task.labels + task.n_base)  # and no old or unlabelled photo


def test_finishing_is_pure_and_does_not_depend_on_the_training():
    task, recipe = make_task(**EVERYTHING), TwoBackbones(balance=0.5)
    raw = Head(*(part[0] for part in train(recipe, [task])))
    expected = recipe.finish(raw, task).clone()
    raw.weight[N_OLD:] += 5
    recipe.finish(raw, task).bias.zero_()
    torch.testing.assert_close(recipe.finish(raw, task), expected, rtol=0, atol=0)


def test_the_scale_of_the_old_logits_does_not_matter():
    task = make_task(**EVERYTHING)
    louder = replace(task, base=Head(3 * task.base.weight, 3 * task.base.bias))
    assert score(fit(louder)) == pytest.approx(score(fit(task)), abs=1)


def test_balance_trades_old_accuracy_for_new():
    heads = [fit(make_task(), balance=balance) for balance in (-1, 0, 1)]
    new, old = ([accuracy(head, classes) for head in heads] for classes in (NEW, OLD))
    assert new[0] < new[1] < new[2] and old[0] > old[1] > old[2]


@pytest.mark.parametrize("revise_old", [False, True])
def test_max_forgetting_holds_on_unseen_photos(revise_old):
    task = make_task(old=OLD, old_shots=30)
    before, options = accuracy(task.base, OLD), {"balance": 4, "revise_old": revise_old}
    assert before - accuracy(fit(task, **options), OLD) > 10
    assert before - accuracy(fit(task, max_forgetting=3, **options), OLD) <= 3
    with pytest.raises(MVCNError, match="needs images of the old classes"):
        fit(make_task(), max_forgetting=3)


def test_too_few_or_one_sided_old_photos_do_not_vouch_for_max_forgetting():
    tasks = make_task(old=OLD), make_task(old=[0, 1], old_shots=75), make_task(old=OLD, old_shots=15)
    needed = [estimate(fit(task, max_forgetting=3), task, max_forgetting=3).base_photos_needed for task in tasks]
    assert 30 < needed[0] == needed[1] <= 150 and needed[2] is None


@pytest.mark.parametrize("revise_old", [False, True])
def test_a_later_round_profits_from_the_first_ones_photos(revise_old):
    given, both = {"old": OLD, "unlabelled": [*OLD, *NEW, *LATER]}, [*NEW, *LATER]
    first = make_task(**given)
    later = next_round(first, fit(first, revise_old=revise_old))
    head = fit(later)
    assert keeps_old_rows(head, later)
    assert score(head, both) > score(fit(make_task(both, **given), revise_old=revise_old), both) - 2
    assert accuracy(head, LATER) > accuracy(fit(replace(later, memory={})), LATER) + 2


def test_revising_twice_starts_from_the_original_rows():
    first = make_task(old=OLD)
    later = next_round(first, fit(first, revise_old=True))
    features = torch.cat([first.features, later.features], 1)
    at_once = replace(first, features=features, labels=torch.cat([first.labels, later.labels + len(NEW)]))
    twice, once = fit(later, revise_old=True), fit(at_once, revise_old=True)
    torch.testing.assert_close(twice.bias[:N_OLD], once.bias[:N_OLD], atol=0.02, rtol=0)
    assert torch.equal(twice.weight[:N_OLD, :-SECOND], first.base.weight[:, :-SECOND])


def test_the_second_backbone_may_come_in_a_later_round():
    first = without_second(make_task())
    own = fit(first)
    later = replace(next_round(first, own), base=Head(F.pad(own.weight, (0, SECOND)), own.bias))
    head = fit(later)
    assert keeps_old_rows(head, later)
    assert accuracy(head, LATER) > accuracy(fit(without_second(later)), LATER) + 10
    assert remember(later, head)["classes"].tolist() == [*NEW, *LATER]


def test_the_memory_is_bounded_and_keeps_its_layout(monkeypatch):
    task = make_task(**EVERYTHING)
    monkeypatch.setattr(memory, "_BYTES", budget := 40 * 2 * task.features.shape[2])
    later = next_round(task, fit(task, revise_old=True))
    kept = remember(later, fit(later))
    for name, values in kept.items():
        assert len(values) == len(kept[name.partition("/")[0] + "/rows" if "/" in name else "classes"])
    assert kept["photos/features"].nbytes == budget
    assert kept["photos/rows"].unique().tolist() == [-1, *OLD, *NEW, *LATER]
    assert kept["unrevised/rows"].tolist() == list(OLD) and torch.equal(kept["unrevised/bias"], task.base.bias)


@pytest.mark.parametrize(("given", "revise_old"), [({}, False), ({"old": OLD}, False), (EVERYTHING, True)])
def test_the_ranges_do_not_flatter(given, revise_old):
    task = make_task(**given)
    head = fit(task, revise_old=revise_old)
    report = estimate(head, task)
    (low, high), (least, most) = report.accuracy_range, report.base_loss_range
    assert low <= accuracy(head, NEW) <= high < low + 45
    assert least - 3 <= accuracy(task.base, OLD) - accuracy(head, OLD) <= most < least + 30
    assert estimate(fit(task, revise_old=revise_old, balance=2), task).base_loss > report.base_loss + 2


def test_degenerate_photos_give_a_finite_head_and_report():
    one = make_task([10], 1, old=[0], old_shots=1, unlabelled=OLD)
    alike = replace(make_task(), features=make_task().features[:, :1].expand(4, 20, -1))
    for task in (one, replace(one, unlabelled=one.unlabelled[:0]), replace(alike, unlabelled=alike.features[0])):
        head = fit(task, revise_old=True)
        report = estimate(head, task)
        assert all(part.isfinite().all() for part in head)
        assert report.base_loss_range[0] <= report.base_loss <= report.base_loss_range[1]
    assert estimate(fit(one), one).novel_accuracy == [None]


@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
def test_whitening_is_the_same_through_either_gram_matrix(shape):
    points = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    expected = points @ torch.linalg.inv(torch.eye(shape[1]) + 0.5 * points.T @ points)
    torch.testing.assert_close(_whitened(points, 0.5), expected)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"second_width": 500}, "second_width must be"),
        ({"unlabelled": torch.zeros(3, 7)}, "unlabelled needs"),
        ({"unlabelled": torch.full((3, 96 + SECOND), torch.nan)}, "non-finite"),
    ],
)
def test_a_task_that_does_not_fit_together_is_named(fields, message):
    with pytest.raises(MVCNError, match=message):
        replace(make_task(), **fields).check()


@pytest.mark.cuda
def test_a_gpu_gives_the_same_head():
    task = make_task(**EVERYTHING)
    tensors = {name: value.cuda() for name, value in vars(task).items() if isinstance(value, torch.Tensor)}
    moved = replace(task, base=Head(*(part.cuda() for part in task.base)), **tensors)
    head = fit(moved, revise_old=True)
    torch.testing.assert_close(head.weight.cpu(), fit(task, revise_old=True).weight, atol=1e-2, rtol=1e-2)
    assert estimate(head, moved).base_loss < 0 and not remember(moved, head)["photos/rows"].is_cuda
