"""The score that says "none of these"."""

from dataclasses import replace

import onnxruntime
import pytest
import torch
import torch.nn.functional as F

from mvcn_fast._solver.familiarity import familiarity_of
from mvcn_fast._solver.memory import UNLABELLED, Memory, Settings
from mvcn_fast._solver.solve import solve
from mvcn_fast.recipes import Head

OWN, SECOND = 128, 256
OLD, NEW, UNKNOWN, UNRELATED = range(8), range(8, 13), range(13, 40), range(200, 230)


def noise(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


# Classes below 200 are of one kind: they share a few own directions, and a part of the second backbone's features.
KIND = (torch.arange(230) >= 200).long()
OWN_CENTRES = noise(0, 230, OWN) * torch.where((torch.arange(OWN) < 12) == (KIND[:, None] == 0), 3, 0.3)
SECOND_CENTRES = noise(1, 2, SECOND)[KIND] + noise(2, 230, SECOND)


def photos(classes, count, seed=10):
    labels = torch.tensor(classes).repeat_interleave(count)
    second = F.normalize(SECOND_CENTRES[labels] + noise(seed, len(labels), SECOND))
    return torch.cat([OWN_CENTRES[labels] + 0.5 * noise(seed + 1, len(labels), OWN), second], 1)


def taught(new=NEW, count=5, old=OLD, named=False):
    rows = OWN_CENTRES[list(old)] / 10
    memory = Memory.of(Head(rows, -5 * rows.square().sum(1))).with_second_width(SECOND)
    added = range(len(old), len(old) + len(new))
    memory = memory.with_classes(added.stop, added)
    memory = memory.with_photos(photos(new, count, seed=20), torch.tensor(added).repeat_interleave(count))
    names = F.normalize(SECOND_CENTRES[[*old, *new]] + 8 * noise(3, added.stop, SECOND))
    return replace(memory, names=names if named else None)


def with_old_photos(memory, count):
    return memory.with_photos(photos(OLD, count, seed=30), torch.tensor(OLD).repeat_interleave(count))


def familiarity(memory):
    return familiarity_of(solve(memory).head, memory)


def flagged(score, features, rate=0.05):
    return (score(features) < rate).float().mean()


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("old_photos", [0, 2, 4])
@pytest.mark.parametrize("named", [False, True])
def test_unrelated_photos_are_flagged_and_known_ones_are_not(count, old_photos, named):
    memory = taught(count=count, named=named)
    score = familiarity(with_old_photos(memory, old_photos) if old_photos else memory)
    assert flagged(score, photos(UNRELATED, 5)) > 0.9
    for rate in (0.05, 0.2, 0.5):
        assert flagged(score, photos(OLD, 30), rate) <= rate + 0.05
        assert flagged(score, photos(NEW, 30), rate) <= rate


def test_the_original_rows_cannot_vouch_for_an_unrelated_photo():
    features = photos(UNRELATED, 4)
    features[:, :OWN] = 3 * photos(OLD, 15)[:, :OWN]
    assert flagged(familiarity(taught()), features) > 0.9


def test_unknown_classes_of_the_same_kind_rank_lower():
    score = familiarity(taught())
    assert (score(photos([*OLD, *NEW], 20))[:, None] > score(photos(UNKNOWN, 10))).float().mean() > 0.75


def test_a_general_backbone_tells_without_a_second_one():
    empty = Memory.of(Head(torch.zeros(0, SECOND), torch.zeros(0))).with_classes(5, range(5))
    memory = empty.with_photos(7 * photos(NEW, 5, seed=20)[:, OWN:], torch.arange(5).repeat_interleave(5))
    score = familiarity(memory)
    assert flagged(score, 7 * photos(UNRELATED, 5)[:, OWN:]) > 0.9
    assert flagged(score, 7 * photos(NEW, 30)[:, OWN:]) <= 0.05


CANNOT_TELL = {
    "no second backbone": lambda: with_old_photos(taught(), 5).with_second_width(0),
    "photos from before the second backbone": lambda: taught().with_second_width(0).with_second_width(SECOND),
    "no photos": lambda: taught().only_classes(OLD),
    "one class": lambda: taught(NEW[:1]),
    "two photos": lambda: taught(NEW[:2], count=1),
    "a class from its name alone": lambda: taught(named=True).with_classes(14, [13]),
    "new classes of another kind": lambda: taught(UNRELATED[:5]),
    "very many old classes": lambda: taught(old=range(40, 200)),
}


@pytest.mark.parametrize("case", CANNOT_TELL)
def test_a_model_that_cannot_tell_has_none(case):
    assert familiarity(CANNOT_TELL[case]()) is None


def test_names_show_another_kind_where_the_original_rows_do_not():
    memory = taught(UNRELATED[:5])
    memory.features[:, :OWN] = taught().features[:, :OWN]
    memory = replace(memory, names=F.normalize(SECOND_CENTRES[[*OLD, *UNRELATED[:5]]]))
    assert familiarity(memory) is None
    assert familiarity(replace(memory, settings=Settings(use_names=False))) is not None


def test_photos_of_the_old_classes_let_a_model_of_two_kinds_tell():
    score = familiarity(with_old_photos(taught(UNRELATED[:5]), 3))
    assert flagged(score, photos([*OLD, *UNRELATED[:5]], 20)) <= 0.05


def test_neither_the_order_nor_unlabelled_photos_matter():
    memory, features = with_old_photos(taught(named=True), 2), photos(range(20), 3)
    head, expected = solve(memory).head, familiarity(memory)(features)
    other = memory.with_photos(photos(UNRELATED, 2), torch.full((60,), UNLABELLED))
    other = other.only_photos(noise(4, len(other.labels)).argsort())
    assert torch.equal(familiarity_of(head, other)(features), expected)


@pytest.mark.parametrize("counts", [(5, 5, 5, 5, 5), (5, 3, 3, 3, 1), (5, 5, 5, 1, 1), (4, 2, 2, 1, 1), (1,) * 5])
def test_no_single_photo_can_be_read_from_the_module(counts):
    memory = taught()
    memory = memory.only_photos(torch.tensor([5 * row + at for row, count in enumerate(counts) for at in range(count)]))
    module = familiarity_of(Head(noise(5, 13, OWN + SECOND), torch.zeros(13)), memory)  # a head that knows no photo
    held = [*module.state_dict().values(), *filter(torch.is_tensor, vars(module).values())]
    vectors = torch.cat([each[:, -SECOND:] for each in held if each.shape[-1] >= SECOND])
    assert sum(each.numel() for each in held if each.shape[-1] < SECOND) < OWN

    # Not even the best mixture of all that it holds comes near what sets a photo apart from its class.
    points, basis = memory.features[:, OWN:].float(), torch.linalg.qr(vectors.T).Q
    assert (points - points @ basis @ basis.T).norm(dim=1).min() > 0.35


def test_onnx_gives_the_same():
    score, features = familiarity(with_old_photos(taught(named=True), 1)).eval(), photos([*range(20), 200], 2)
    program = torch.onnx.export(score, (features[:2],), dynamic_shapes=({0: "batch"},), dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    (found,) = session.run(None, {"features": features.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), score(features), atol=1e-4, rtol=0)
