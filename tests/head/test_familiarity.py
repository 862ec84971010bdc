"""The score that says "none of these"."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from synthetic import N_BASE, WIDTH, make_world

from mvcn_fast._head.batched import fit_episodes as solve
from mvcn_fast._head.familiarity import Familiarity, _Likeness
from mvcn_fast._head.memory import remember
from mvcn_fast.recipes import Auto, Head

KNOWN, UNKNOWN, SECOND = range(N_BASE + 5), range(100, 120), 48
SETTINGS = ["nothing", "statistics", "added photos", "all photos", "second", "unlabelled"]


def draw(classes, count, seed, second_width):
    own, labels = make_world().draw(classes, count, seed)
    if not second_width:
        return own, labels
    centers = torch.randn(300, SECOND, generator=torch.Generator().manual_seed(5))
    centers[:200, :12] += 2  # the classes from 200 on are unrelated
    noise = torch.randn(len(labels), SECOND, generator=torch.Generator().manual_seed(seed + 50))
    return torch.cat([own, F.normalize(centers[labels] + 0.5 * noise)], 1), labels


def model(setting, pool=KNOWN):
    world, width = make_world(), SECOND * (setting in ("second", "unlabelled"))
    if setting == "nothing":
        return world.head, {}, 0
    task = world.task([5] * 5)
    (head,), memory = solve(Auto(), [task]), remember(task)
    if setting != "statistics":
        photos, rows = draw(KNOWN if setting == "all photos" else KNOWN[N_BASE:], 5, 0, width)
        if setting == "unlabelled":
            more = draw(pool, 10, 7, width)[0]
            photos, rows = torch.cat([photos, more]), F.pad(rows, (0, len(more)), value=-1)
        memory |= {"photos/features": photos.half(), "photos/rows": rows}
    return Head(F.pad(head.weight, (0, width)), head.bias), memory, width


def scores(given, classes):
    return Familiarity(*given)(draw(classes, 30, 99, given[2])[0])


def flagged(given, classes, rate=0.05):
    return float((scores(given, classes) < rate).float().mean())


@pytest.mark.parametrize("setting", SETTINGS)
def test_unknown_photos_score_lower_and_few_known_ones_are_flagged(setting):
    given = model(setting)
    known, unknown = scores(given, range(len(given[0].bias))), scores(given, UNKNOWN)
    assert (known[:, None] > unknown).float().mean() > 0.9
    assert (known < 0.05).float().mean() < 0.08
    both = torch.cat([known, unknown])
    assert both.min() > 0 and both.max() < 1 and len(both.unique()) > 0.98 * len(both)


@pytest.mark.parametrize("rate", [0.05, 0.2, 0.5])
def test_unlabelled_photos_calibrate_it(rate):
    assert flagged(model("unlabelled"), KNOWN, rate) == pytest.approx(rate, rel=0.5)


def test_unrelated_photos_in_the_folder_do_not_become_familiar():
    assert flagged(model("unlabelled", [*KNOWN, *range(200, 210)]), range(200, 210)) > 0.9


def test_a_folder_without_the_old_classes_does_not_flag_them():
    assert flagged(model("unlabelled", KNOWN[N_BASE:]), range(N_BASE)) < 0.08


@pytest.mark.parametrize("setting", ["nothing", "added photos", "unlabelled"])
def test_a_row_common_to_all_classes_changes_nothing(setting):
    head, *rest = model(setting)
    shifted = Head(head.weight + 0.3 * head.weight[0], head.bias - 4)
    torch.testing.assert_close(scores((shifted, *rest), UNKNOWN), scores((head, *rest), UNKNOWN), atol=1e-3, rtol=0)


def test_held_out_cosines_are_those_of_a_refit(monkeypatch):
    points = F.normalize(torch.randn(12, 20, generator=torch.Generator().manual_seed(0)) + 1)
    rows = torch.arange(12) % 3
    monkeypatch.setattr("mvcn_fast._head.familiarity._WHITENING", 24.0)
    held_out = _Likeness(points, rows, with_photos=True).held_out[0]
    monkeypatch.setattr("mvcn_fast._head.familiarity._WHITENING", 22.0)
    refit = _Likeness(points[1:], rows[1:], with_photos=True)(points[:1])[0]
    torch.testing.assert_close(torch.cat([held_out[:3], held_out[4:]]), refit, atol=1e-4, rtol=0)


@pytest.mark.parametrize("value", [0.0, 1.0])
@pytest.mark.parametrize("second_width", [0, 3])
@pytest.mark.parametrize("classes, rows", [(1, []), (1, [0]), (2, []), (2, [1]), (2, [0, 1]), (3, [2, -1]), (2, [-1])])
def test_degenerate_input_gives_finite_scores(classes, rows, second_width, value):
    photos = torch.full((len(rows), 8), value).half()
    memory = {"photos/features": photos, "photos/rows": torch.tensor(rows, dtype=torch.long)}
    for weight in (torch.zeros(classes, 8), torch.eye(classes, 8)):
        found = Familiarity(Head(weight, torch.zeros(classes)), memory, second_width)(torch.eye(9, 8))
        assert found.shape == (9,) and ((found >= 0) & (found <= 1)).all()


@pytest.mark.parametrize("setting", ["nothing", "added photos", "unlabelled"])
def test_it_exports_with_a_free_batch_size(setting):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    given = model(setting)
    module, photos = Familiarity(*given).eval(), draw([0, N_BASE, 100], 3, 4, given[2])[0]
    assert photos.shape[1] == WIDTH + given[2]
    shapes = ({0: torch.export.Dim("photos")},)
    program = torch.onnx.export(module, (photos[:2],), input_names=["x"], dynamic_shapes=shapes, dynamo=True)
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    for batch in (photos, photos[:1]):
        np.testing.assert_allclose(session.run(None, {"x": batch.numpy()})[0], module(batch).numpy(), atol=1e-3)
