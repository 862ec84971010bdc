"""The score that says "none of these"."""

from dataclasses import replace

import onnxruntime
import pytest
import torch
import torch.nn.functional as F

from mvcn_fast._solver.familiarity import CannotTell, familiarity_of
from mvcn_fast._solver.memory import UNLABELLED, Memory, Settings
from mvcn_fast._solver.solve import solve
from mvcn_fast._solver.typical import typical_of
from mvcn_fast.recipes import Head

OWN, SECOND, MIDDLE = 128, 256, 48
OLD, NEW, UNKNOWN, UNRELATED = range(8), range(8, 13), range(13, 40), range(200, 230)


def noise(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


# Classes below 200 are of one kind: they share a few own directions, and a part of the second backbone's features.
KIND = (torch.arange(230) >= 200).long()
OWN_CENTRES = noise(0, 230, OWN) * torch.where((torch.arange(OWN) < 12) == (KIND[:, None] == 0), 3, 0.3)
SECOND_CENTRES = noise(1, 2, SECOND)[KIND] + noise(2, 230, SECOND)
MIDDLE_CENTRES = 1.5 * noise(6, 2, MIDDLE)[KIND] + noise(7, 230, MIDDLE)


def photos(classes, count, seed=10):
    """Their middle stage, and their features."""
    labels = torch.tensor(classes).repeat_interleave(torch.tensor(count))
    second = F.normalize(SECOND_CENTRES[labels] + noise(seed, len(labels), SECOND))
    own = OWN_CENTRES[labels] + 0.5 * noise(seed + 1, len(labels), OWN)
    return MIDDLE_CENTRES[labels] + noise(seed + 2, len(labels), MIDDLE), torch.cat([own, second], 1)


def with_photos(memory, classes, count, rows=None, seed=30):
    middles, features = photos(classes, count, seed)
    labels = torch.tensor(rows or classes).repeat_interleave(torch.tensor(count))
    return memory.with_photos(features[:, : memory.features.shape[1]], labels, middles=middles)


def with_unlabelled(memory, count):
    return with_photos(memory, [at % 13 for at in range(count)], 1, [UNLABELLED] * count, seed=40)


def untaught(old=OLD):
    rows = OWN_CENTRES[list(old)] / 10
    return Memory.of(Head(rows, -5 * rows.square().sum(1)))


def taught(new=NEW, count=5, old=OLD, named=False, second=SECOND):
    added = range(len(old), len(old) + len(new))
    memory = with_photos(untaught(old).with_second_width(second).with_classes(added.stop, added), new, count, added, 20)
    names = F.normalize(SECOND_CENTRES[[*old, *new]] + 4 * noise(3, added.stop, SECOND))
    return replace(memory, names=names if named else None)


def summary():
    """What a model keeps that was distilled on photos of the old classes."""
    return typical_of(photos(OLD, 20, seed=50)[0], torch.full((160,), UNLABELLED))


def familiarity(memory, *rest, **options):
    return familiarity_of(solve(memory).head, memory, *rest, **options)


def flagged(score, photos, rate=0.05):
    return (score(*photos) < rate).float().mean()


COVERED = {
    "old photos": lambda second: with_photos(taught(count=12, second=second), OLD, 12),
    "unlabelled photos": lambda second: with_unlabelled(taught(second=second), 150),
}


@pytest.mark.parametrize("second", [0, SECOND])
@pytest.mark.parametrize("case", COVERED)
def test_covering_photos_calibrate_every_rate(case, second):
    score, known = familiarity(COVERED[case](second)), photos([*OLD, *NEW], 100)
    assert flagged(score, photos(UNRELATED, 5)) > 0.9
    # It errs towards sparing photos, since each fold's fit saw fewer of them than the last one.
    for rate, least in {0.01: 0, 0.05: 0, 0.2: 0.05, 0.5: 0.3, 0.8: 0.6}.items():
        assert least <= flagged(score, known, rate) <= 1.1 * rate


@pytest.mark.parametrize("second", [0, SECOND])
@pytest.mark.parametrize(("count", "old_photos"), [(1, 2), (5, 2), (5, 4)])
def test_a_few_covering_photos_flag_unrelated_ones_and_spare_known_ones(count, old_photos, second):
    score = familiarity(with_photos(taught(count=count, second=second), OLD, old_photos))
    assert flagged(score, photos(UNRELATED, 5)) > 0.9
    for rate in (0.05, 0.2, 0.5):
        assert flagged(score, photos([*OLD, *NEW], 30), rate) <= rate + 0.05


@pytest.mark.parametrize("second", [0, SECOND])
def test_the_second_backbone_decides_or_else_the_middle_stage(second):
    score = familiarity(COVERED["old photos"](second))
    (middles, features), (odd_middles, odd_features) = photos(OLD, 15), photos(UNRELATED, 4)
    spared, caught = (odd_middles, features), (middles, odd_features)
    assert flagged(score, caught if second else spared) > 0.9 and flagged(score, spared if second else caught) < 0.12


@pytest.mark.parametrize("second", [0, SECOND])
def test_large_classes_do_not_make_the_small_ones_unknown(second):
    score = familiarity(with_photos(taught(count=8, second=second), OLD, [400, 400, *[8] * 6]))
    assert flagged(score, photos([*OLD[2:], *NEW], 50)) < 0.1 and flagged(score, photos(OLD[:2], 50)) < 0.1
    assert flagged(score, photos(UNRELATED, 5)) > 0.9


@pytest.mark.parametrize("count", [1, 5])
def test_names_stand_for_the_old_classes(count):
    score = familiarity(taught(count=count, named=True))
    assert flagged(score, photos(UNRELATED, 5)) > 0.9
    for rate in (0.05, 0.2, 0.5):
        assert flagged(score, photos(OLD, 30), rate) <= rate + 0.05
        assert flagged(score, photos(NEW, 30), rate) <= rate


def test_the_original_rows_cannot_vouch_for_an_unrelated_photo():
    middles, features = photos(UNRELATED, 4)
    features[:, :OWN] = 3 * photos(OLD, 15)[1][:, :OWN]
    assert flagged(familiarity(taught(named=True)), (middles, features)) > 0.9


@pytest.mark.parametrize("memory", [taught(named=True), with_photos(taught(), OLD, 5)], ids=["names", "photos"])
def test_unknown_classes_of_the_same_kind_rank_lower(memory):
    score = familiarity(memory)
    assert (score(*photos([*OLD, *NEW], 20))[:, None] > score(*photos(UNKNOWN, 10))).float().mean() > 0.75


def test_a_general_backbone_tells_without_a_second_one():
    def general(*arguments):
        middles, features = photos(*arguments)
        return middles[:, :0], 7 * features[:, OWN:]

    empty = Memory.of(Head(torch.zeros(0, SECOND), torch.zeros(0))).with_classes(5, range(5))
    memory = empty.with_photos(general(NEW, 5, 20)[1], torch.arange(5).repeat_interleave(5))
    score = familiarity(memory, has_middle=False)
    assert flagged(score, general(UNRELATED, 5)) > 0.9 and flagged(score, general(NEW, 30)) <= 0.05


def with_names_dealt_out(memory):
    return replace(memory, names=memory.names.roll(3, 0))


def without_middles(memory):
    return replace(memory, middles=memory.middles[:, :0])


NONE_SHOWN, NO_STAND_IN = "show none of its old classes: give", "their names do not stand in"
CANNOT_TELL = {
    "no photos": (lambda: taught().only_classes(OLD), "remembers no photos"),
    "one backbone and new photos": (lambda: taught(second=0), NONE_SHOWN),
    "no names": (taught, NONE_SHOWN),
    "names turned off": (lambda: replace(taught(named=True), settings=Settings(use_names=False)), NONE_SHOWN),
    "names dealt out": (lambda: with_names_dealt_out(taught(named=True)), NO_STAND_IN),
    "an old class left out": (lambda: with_photos(taught(), OLD[1:], 5), "show too few of its old classes"),
    "59 unlabelled photos": (lambda: with_unlabelled(taught(), 59), "60 or more unsorted"),
    "four photos": (lambda: with_photos(taught(NEW[:2], 1, OLD[:2]), OLD[:2], 1), "fewer than 5 photos"),
    "photos of an earlier format": (
        lambda: without_middles(with_photos(taught(second=0), OLD, 5)),
        "with its middle stage: give them again",
    ),
    "photos from before the second backbone": (
        lambda: without_middles(with_photos(taught(second=0), OLD, 5)).with_second_width(SECOND),
        "with its second backbone: give them again",
    ),
    "one class": (lambda: taught(NEW[:1], named=True), "two such classes"),
    "two photos": (lambda: taught(NEW[:2], count=1, named=True), "a few photos of every added class"),
    "a class from its name alone": (lambda: taught(named=True).with_classes(14, [13]), "added class has no photo"),
    "new classes of another kind": (lambda: taught(UNRELATED[:5], named=True), NO_STAND_IN),
    "very many old classes": (lambda: taught(old=range(40, 200), named=True), NO_STAND_IN),
}


@pytest.mark.parametrize("case", CANNOT_TELL)
def test_a_model_that_cannot_tell_names_its_cause(case):
    memory, cause = CANNOT_TELL[case]
    with pytest.raises(CannotTell, match=cause):
        familiarity(memory())


@pytest.mark.parametrize("memory", [taught(second=0), COVERED["old photos"](0)], ids=["new photos", "covered"])
def test_a_network_without_a_middle_stage_needs_a_second_backbone(memory):
    with pytest.raises(CannotTell, match=r"no middle stage.*--second-backbone"):
        familiarity(without_middles(memory), has_middle=False)


def test_sixty_unlabelled_photos_cover_a_model_and_so_do_nineteen_classes_of_twenty():
    for memory in (with_unlabelled(taught(second=0), 60), with_photos(untaught(range(20)), range(19), 3)):
        assert flagged(familiarity(memory), photos(UNRELATED, 5)) > 0.9


def test_names_show_another_kind_where_the_original_rows_do_not():
    memory = taught(UNRELATED[:5])
    memory.features[:, :OWN] = taught().features[:, :OWN]
    with pytest.raises(CannotTell, match=NO_STAND_IN):
        familiarity(replace(memory, names=F.normalize(SECOND_CENTRES[[*OLD, *UNRELATED[:5]]])))


def test_photos_of_the_old_classes_let_a_model_of_two_kinds_tell():
    score = familiarity(with_photos(taught(UNRELATED[:5]), OLD, 3))
    assert flagged(score, photos([*OLD, *UNRELATED[:5]], 20)) <= 0.05


@pytest.mark.parametrize("second", [0, SECOND])
def test_a_distilled_model_knows_its_own_classes_and_a_later_one(second):
    later, old, new = taught([200], 20, second=second), photos(OLD, 30), photos([200], 60)
    alone, both = familiarity(untaught(), summary()), familiarity(later, summary())
    assert flagged(alone, old) < 0.1 and flagged(alone, new) > 0.9
    assert flagged(both, old) < 0.1 and flagged(both, new) < 0.1 and flagged(both, photos(UNRELATED[1:], 5)) > 0.9
    with pytest.raises(CannotTell, match="added class has no photo"):
        familiarity(later.with_classes(10, [9]), summary())


MEMORIES = {
    "names": lambda: with_photos(taught(named=True), OLD[:3], 2),
    "second backbone": lambda: with_unlabelled(with_photos(taught(), OLD, 2), 20),
    "middle stage, of more photos than it uses": lambda: with_photos(taught(second=0), OLD, [500, *range(2, 9)]),
}


@pytest.mark.parametrize("case", MEMORIES)
def test_neither_the_order_of_the_photos_nor_that_of_the_classes_matters(case):
    memory, given = MEMORIES[case](), photos(range(20), 3)
    head, expected = solve(memory).head, familiarity(memory)(*given)
    shuffled = memory.only_photos(noise(4, len(memory.labels)).argsort())
    assert torch.equal(familiarity_of(head, shuffled)(*given), expected)
    rows = noise(8, 13).argsort()
    renumbered = familiarity_of(Head(*(part[rows] for part in head)), memory.only_classes(rows.tolist()))
    torch.testing.assert_close(renumbered(*given), expected, atol=1e-4, rtol=0)


def test_too_few_unlabelled_photos_to_cover_a_model_change_nothing():
    memory, given = taught(named=True), photos(range(20), 3)
    other = with_photos(memory, UNRELATED, 1, [UNLABELLED] * 30)
    assert torch.equal(familiarity_of(solve(memory).head, other)(*given), familiarity(memory)(*given))


@pytest.mark.parametrize("old_photos", [0, 2])
@pytest.mark.parametrize("counts", [(5, 5, 5, 5, 5), (5, 3, 3, 3, 1), (5, 5, 5, 1, 1), (4, 2, 2, 1, 1), (1,) * 5])
def test_no_single_photo_can_be_read_from_the_module(counts, old_photos):
    memory = with_photos(taught(count=counts, named=True), OLD, old_photos)
    module = familiarity_of(Head(noise(5, 13, OWN + SECOND), torch.zeros(13)), memory)  # a head that knows no photo
    held = [*module.state_dict().values(), *filter(torch.is_tensor, vars(module).values())]
    vectors = torch.cat([torch.atleast_2d(each)[:, -SECOND:] for each in held if each.shape[-1:] >= (SECOND,)])
    assert sum(each.numel() for each in held if each.shape[-1:] < (SECOND,)) < OWN

    # Not even the best mixture of all that it holds comes near what sets a photo apart from its class.
    points, basis = memory.features[:, OWN:].float(), torch.linalg.qr(vectors.T).Q
    assert (points - points @ basis @ basis.T).norm(dim=1).min() > 0.35


@pytest.mark.parametrize("is_distilled", [False, True], ids=["names", "a summary and a second backbone"])
def test_onnx_gives_the_same(is_distilled):
    score = familiarity(taught(named=True), summary() if is_distilled else None).eval()
    given = dict(zip(["middles", "features"], photos([*range(20), 200], 2), strict=True))
    example, shapes = tuple(each[:2] for each in given.values()), ({0: torch.export.Dim.DYNAMIC},) * 2
    program = torch.onnx.export(score, example, input_names=[*given], dynamic_shapes=shapes, dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    (found,) = session.run(None, {each.name: given[each.name].numpy() for each in session.get_inputs()})
    torch.testing.assert_close(torch.from_numpy(found), score(*given.values()), atol=1e-4, rtol=0)
