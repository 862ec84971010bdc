"""What a model remembers of its photos and of the user's choices, and which rows those may move."""

import numpy as np
import pytest
import torch

pytest.importorskip("fastai")

from colours import write_photos
from fastai.vision import all as vision
from tiny_models import OLD, TO_TENSOR, layers, loaders, vision_learner
from torch import nn
from torchvision import transforms

from mvcn_fast import MVCNError, add_classes, evaluate, load_classifier, remove_classes, save_classifier
from mvcn_fast._fastai.view import network_of
from mvcn_fast._photos.samples import Sample, Split

pytestmark = pytest.mark.filterwarnings("error:.*(no longer remembers|needs them again)")


@pytest.fixture(scope="module")
def base(colours, tmp_path_factory):
    """It knows the old colours."""
    torch.manual_seed(0)
    model = add_classes(layers()[:-1], colours / "old", vocab=[], transform=TO_TENSOR, device="cpu").model
    return save_classifier(load_classifier(model, vocab=OLD, transform=TO_TENSOR), tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    """It has a larger input than the base's. Each feature answers to the colours near one corner of the RGB cube."""
    network = nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3)
    network[0].load_state_dict({"weight": corners[..., None, None], "bias": -corners.sum(1) / 2})
    transform = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])
    model = load_classifier(network, vocab=OLD, transform=transform)
    return save_classifier(model, tmp_path_factory.mktemp("second"))


def opened(model):
    return network_of(load_classifier(model, device="cpu")).with_head_found()


def keeps_original_rows(model, base):
    now, before = opened(model).head.rows(slice(3)), opened(base).head
    padded = nn.functional.pad(before.weight, (0, now.weight.shape[1] - before.weight.shape[1]))
    return torch.equal(now.weight, padded) and torch.equal(now.bias, before.bias)


@pytest.mark.parametrize("has_second", [False, True], ids=["alone", "with a second backbone"])
@pytest.mark.parametrize("kind", ["base_data", "unlabelled"])
def test_further_photos_teach_and_move_the_original_rows_only_when_revising(base, second, colours, kind, has_second):
    def taught(**options):
        return add_classes(base, colours / "new", second_backbone=second if has_second else None, **options)

    plain, further = taught(), {kind: colours / "old"}
    default, on, off = (taught(revise_old=choice, **further) for choice in (None, True, False))
    assert [keeps_original_rows(each, base) for each in (plain, on, off)] == [True, False, True]
    assert torch.equal(opened(default).head.weight, opened(on if has_second else off).head.weight)
    assert not torch.allclose(opened(off).head.weight[3:], opened(plain).head.weight[3:])


@pytest.mark.parametrize("statistics", ["--statistics", "--no-statistics"])
def test_no_revise_old_lasts(base, second, colours, tmp_path, mvcn, statistics):
    old, in_place = ["--base-data", colours / "old"], ["-o", tmp_path, "--overwrite"]
    mvcn("add", base, colours / "new", "--second-backbone", second, *old, "--no-revise-old", statistics, *in_place)
    mvcn("add", tmp_path, colours / "later", *old, *in_place)
    assert keeps_original_rows(tmp_path, base)
    mvcn("add", tmp_path, colours / "later", *old, "--extend", "--revise-old", *in_place)
    assert not keeps_original_rows(tmp_path, base)


def test_no_statistics_lasts_until_they_are_asked_for(base, colours, tmp_path, mvcn):
    model, more = tmp_path / "model", write_photos(tmp_path / "more", ["café, au lait"])
    mvcn("add", base, colours / "new", "-o", model, "--no-statistics")
    for command, *arguments in [["add", colours / "later"], ["remove", "white"]]:
        mvcn(command, model, *arguments, "-o", model, "--overwrite")
        assert not (model / "statistics.tensors").exists()
    assert "--statistics" in mvcn("merge", model, "007", "pink", "--into", "pale", "-o", tmp_path / "no", fails=True)
    assert opened(add_classes(load_classifier(model), more)).memory is None
    mvcn("add", model, more, "-o", model, "--overwrite", "--statistics")
    assert opened(model).memory.counts.tolist() == [0] * 5 + [4]


def test_too_many_photos_are_refused_before_the_backbone_sees_one(base, colours, tmp_path, mvcn, monkeypatch):
    model = save_classifier(add_classes(base, colours / "new"), tmp_path / "model")
    monkeypatch.setattr("mvcn_fast._solver.memory.MOST_PHOTOS", 11)
    assert add_classes(model, colours / "new", extend=True).report.images == {"007": 4, "white": 4}
    monkeypatch.setattr(
        "mvcn_fast._backbones.backbone.Backbone.features", lambda *_: pytest.fail("features were computed")
    )
    with pytest.raises(MVCNError, match="up to 11 photos, and these would make 20"):
        add_classes(base, colours / "new", unlabelled=colours / "old")
    assert "would make 12" in mvcn("add", model, colours / "later", "-o", tmp_path / "more", fails=True)


def test_a_removed_class_leaves_no_feature_in_a_folder_or_an_export(base, colours, tmp_path):
    others = write_photos(tmp_path / "unsorted", ["white", "007"], count=6)  # four of each are the labelled ones
    grown = add_classes(base, colours / "new", unlabelled=others)
    memory = opened(grown).memory
    is_white = opened(grown).head.logits(memory.features.float()).argmax(1) == 4
    assert is_white.sum() == 6 and len(is_white) == 12
    save_classifier(grown, tmp_path / "model")
    save_classifier(left := remove_classes(grown, "white"), tmp_path / "model", overwrite=True)
    left.export(tmp_path / "model.pkl")
    for files in (tmp_path.glob("model/*"), [tmp_path / "model.pkl"]):
        stored = b"".join(file.read_bytes() for file in files)
        assert [each.numpy().tobytes() in stored for each in memory.features] == (~is_white).tolist()


def test_many_megabytes_of_features_lose_no_photo(colours, tmp_path):
    torch.manual_seed(0)
    wide = nn.Sequential(nn.Conv2d(3, 64, 1), nn.Flatten(), nn.Linear(64 * 16 * 16, 3))
    photos = np.random.default_rng(0).integers(0, 256, (160, 16, 16, 3), dtype=np.uint8)
    data = Split([Sample(photo, "rare" if index < 2 else "usual") for index, photo in enumerate(photos)], [])
    model = save_classifier(add_classes(wide, data, vocab=OLD, transform=TO_TENSOR), tmp_path)
    memory = opened(add_classes(model, colours / "later")).memory
    assert memory.features.nbytes > 5e6 and memory.counts.tolist() == [0, 0, 0, 2, 158, 4]


@pytest.mark.parametrize("has_head", [True, False], ids=["head", "no head"])
def test_a_later_second_backbone_names_the_photos_that_it_needs_again(base, second, colours, tmp_path, has_head):
    torch.manual_seed(0)
    model, options = (base, {}) if has_head else (layers()[:-1], {"vocab": [], "transform": TO_TENSOR})
    first = add_classes(model, colours / "new", unlabelled=colours / "old", **options)
    with pytest.warns(UserWarning, match="needs them again: 4 of 007, 4 of white, 12 unlabelled"):
        later = add_classes(first, colours / "later", second_backbone=second)
    assert later.report.photos_needed_again == {"007": 4, "white": 4}
    unseen = write_photos(tmp_path / "unseen", ["007", "white", "pink"], count=8)
    # Beside original rows the second backbone counts at once, and it may favour the class that it has seen.
    assert {row["accuracy"] for row in evaluate(later, unseen).classes if row["label"] == "pink" or not has_head} == {
        100
    }

    again = add_classes(later, colours / "new", extend=True, unlabelled=colours / "old")
    everything = write_photos(tmp_path / "all", ["007", "white", "pink"])
    at_once = add_classes(model, everything, second_backbone=second, unlabelled=colours / "old", **options)
    assert not again.report.photos_needed_again and evaluate(again, unseen).novel == 100
    stepwise = opened(again).head.rows([list(again.dls.vocab).index(name) for name in at_once.dls.vocab])
    torch.testing.assert_close(tuple(stepwise), tuple(opened(at_once).head), atol=2e-2, rtol=2e-2)


def test_a_save_never_undoes_another_programs(base, colours, tmp_path, mvcn):
    model = save_classifier(load_classifier(base), tmp_path / "model")
    ours = add_classes(model, colours / "new")
    mvcn("add", model, colours / "later", "-o", model, "--overwrite")
    with pytest.raises(MVCNError, match="has changed since this model was loaded"):
        save_classifier(ours, model, overwrite=True)
    again = add_classes(model, colours / "new")
    for learn in (again, remove_classes(again, "007"), again):  # its own saves are no other program's
        save_classifier(learn, model, overwrite=True)
    assert opened(model).classes.names == [*OLD, "pink", "007", "white"]


def test_evaluate_leaves_out_the_photos_that_it_remembers(base, colours, tmp_path, mvcn):
    data = write_photos(tmp_path / "data", ["red", "white"], count=7)
    learn = add_classes(base, colours / "new", base_data=colours / "old", unlabelled=sorted(data.glob("*/6.png")))
    model = save_classifier(learn, tmp_path / "model")
    for result in (evaluate(learn, data).details(), mvcn("evaluate", model, data, "--json")):
        assert result["remembered"] == 10 and [row["photos"] for row in result["classes"]] == [2, 2]
    assert "learnt from all 8" in mvcn("evaluate", model, colours / "new", fails=True)


def test_features_from_another_transform_are_never_mixed_in(base, colours, tmp_path):
    model = save_classifier(add_classes(base, colours / "new"), tmp_path)
    assert opened(add_classes(model, colours / "later", transform=TO_TENSOR)).memory.counts.sum() == 12
    other = transforms.Compose([TO_TENSOR, transforms.Normalize(0.5, 0.5)])
    with pytest.warns(UserWarning, match="prepared otherwise.*no longer remembers"):
        later = opened(add_classes(model, colours / "later", transform=other))
    assert later.memory.counts.tolist() == [0] * 5 + [4]
    assert torch.equal(later.head.weight[:5], opened(model).head.weight)


def test_nor_those_of_a_learner_that_was_given_other_loaders(colours, tmp_path):
    learn = add_classes(vision_learner(colours / "old"), colours / "new")
    vocab, learn.dls = learn.dls.vocab, loaders(colours / "old", vision.Resize(48))
    learn.dls.vocab = vocab
    with pytest.warns(UserWarning, match="prepared otherwise"):
        assert opened(add_classes(learn, colours / "later")).memory.counts.sum() == 4
