"""Removing, keeping, renaming, merging and extending classes."""

import shutil

import pytest
import torch

pytest.importorskip("fastai")
pytest.importorskip("transformers")

from colours import COLOURS, photo, write_photos
from learnable import flat, with_trained_head
from PIL import Image
from tiny_models import KINDS, OLD, timm_model
from torch import nn
from torchvision.transforms import ToTensor

from mvcn_fast import (
    Classifier,
    MVCNCallback,
    MVCNError,
    add_classes,
    classify,
    evaluate,
    keep_classes,
    load_classifier,
    merge_classes,
    novel_learner,
    remove_classes,
    rename_classes,
    save_classifier,
)
from mvcn_fast._fastai.view import carried, network_of
from mvcn_fast._teaching import edits

PHOTOS = [photo(name, 99) for name in COLOURS]


@torch.no_grad()
def logits(learn):
    images = learn.dls.test_dl(PHOTOS, num_workers=0).one_batch()[0]
    return learn.model.eval()(images).as_subclass(torch.Tensor).cpu()


def head(learn):
    return network_of(learn).with_head_found().head


@pytest.fixture(scope="module")
def digits(digit_model, digit_folders):
    return add_classes(digit_model, digit_folders / "novel/train", views=1, device="cpu")


@pytest.mark.parametrize(
    ("kind", "second"),
    [("timm", False), ("transformers folder", True), ("vision_learner on timm", False), ("layers", True)],
)
def test_removing_what_was_added_gives_back_the_original_head(kind, second, colours, tmp_path):
    torch.manual_seed(0)
    base, options = KINDS[kind](colours / "old", tmp_path)
    more = {"second_backbone": timm_model(0), "base_data": colours / "old", "revise_old": True} if second else {}
    grown = add_classes(base, colours / "new", device="cpu", **options, **more)
    before = logits(grown)
    folder = save_classifier(remove_classes(grown, ["007", "white"]), tmp_path / "model")
    original, back = load_classifier(base, device="cpu", **options), load_classifier(folder, device="cpu")
    assert all(map(torch.equal, head(back), head(original))) and list(back.dls.vocab) == OLD
    assert torch.equal(logits(grown), before) and not network_of(back).second_width
    assert carried(back).memory.counts.tolist() == [4] * 3 if second else not list(folder.rglob("statistics.tensors"))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "torchvision"])
def test_every_edit_works_on_every_kind_and_survives_saving(kind, colours, tmp_path, mvcn):
    torch.manual_seed(0)
    base, options = KINDS[kind](colours / "old", tmp_path)
    data = {name: [flat(name, index) for index in (0, 2, 4, 6)] for name in ("007", "white", "pink", "café, au lait")}
    start, options = (base, options) if "backbone" in kind else (with_trained_head(base, options), {})
    grown = add_classes(start, data, device="cpu", views=1, **options)
    model = save_classifier(grown, tmp_path / "model")
    text_half = ["--second-backbone", base] if "image-text" in kind else []
    for command in (
        ["rename", model, "pink", "rose", *text_half],
        ["merge", model, "007", "white", "--into", "pale", *text_half],
        ["remove", model, "café, au lait"],
    ):
        mvcn(*command, "-o", model, "--overwrite")
    edited, old = load_classifier(model, device="cpu"), list(grown.dls.vocab)[:-4]
    assert list(edited.dls.vocab) == [*old, "pale", "rose"]
    torch.testing.assert_close(logits(edited)[:, : len(old)], logits(grown)[:, : len(old)], atol=1e-3, rtol=1e-4)
    listed = [(each["label"], each["added"], each["photos"]) for each in mvcn("info", model, "--json")["classes"]]
    assert listed[-2:] == [("pale", True, 8), ("rose", True, 4)]
    assert classify(edited, [flat("white", 3), flat("pink", 3)]).label.tolist() == ["pale", "rose"]


def test_keeping(digits, digit_model, digit_folders, tmp_path, mvcn):
    kept = keep_classes(digits, ["9", "2"])
    assert list(kept.dls.vocab) == ["2", "9"] and carried(kept).classes.added == [1]
    assert all(map(torch.equal, head(kept).rows(0), head(digits).rows(2)))
    assert list(classify(kept, digit_folders / "novel/train/9").label) == ["9"] * 5
    mvcn("keep", save_classifier(digits, tmp_path / "model"), "--added", "-o", tmp_path / "added.pkl")
    assert list(load_classifier(tmp_path / "added.pkl", trust_pickle=True).dls.vocab) == ["7", "8", "9"]
    assert "no added classes" in mvcn("keep", digit_model, "--added", "-o", tmp_path / "none", fails=True)


def test_a_renamed_class_keeps_its_statistics_and_history(digits, digit_folders, tmp_path, mvcn):
    swapped = rename_classes(digits, {"7": "8", "8": "7", "9": "nine"})
    assert list(swapped.dls.vocab)[7:] == ["8", "7", "nine"] and list(digits.dls.vocab)[7:] == ["7", "8", "9"]
    model = save_classifier(swapped, tmp_path / "model")
    shutil.copytree(digit_folders / "novel/valid/9", tmp_path / "more/nine")
    report = mvcn("add", model, tmp_path / "more", "-o", model, "--overwrite", "--extend", "--json")
    total = 5 + len(list((tmp_path / "more/nine").iterdir())) - sum(len(group) - 1 for group in report["duplicates"])
    assert report["images"] == {"nine": total}
    lines = [line.split() for line in mvcn("info", model).splitlines()]
    assert ["nine", "yes", str(total)] in lines and ["7", "yes", "5"] in lines and ["0"] in lines
    assert [line[1] for line in lines if len(line) > 3 and line[0].isdecimal()][1:3] == ["add", "rename"]


def test_wordnet_ids_follow_their_classes(colours):
    kept = keep_classes("test_resnet", ["tench", "n01443537", "crane (n02012849)"], pretrained=False)
    merged = edits.merge(Classifier.load(kept), ["goldfish", "tench"], "fish", is_checked=False)
    classes = merged.rename({"crane": "bird"}).classes
    assert classes.names == ["fish", "bird"]
    assert classes.row_of(["n01440764", "n01443537", "n02012849"]) == {"n01440764": 0, "n01443537": 0, "n02012849": 1}


@pytest.mark.parametrize("is_grown", [False, True])
def test_a_merged_class_takes_the_photos_of_its_parts(digit_model, digit_folders, tmp_path, is_grown):
    model, after = add_classes(digit_model, digit_folders / "base/train", extend=True), []
    if is_grown:
        model = add_classes(model, digit_folders / "novel/train")
    for part, into in ["53", "01", "23", "46"]:
        merged = merge_classes(model, [part, into], into=into)
        assert list(merged.dls.vocab) == [name for name in model.dls.vocab if name != part]
        data = shutil.copytree(digit_folders / "base/valid", tmp_path / part)
        (data / part).rename(data / into / "part")
        after.append(evaluate(merged, data).base)
    assert min(after) > evaluate(model, digit_folders / "base/valid").base - 5  # one row only approximates two


def test_an_added_class_merged_into_an_original_one_corrects_it(digits, digit_folders):
    merged = merge_classes(digits, ["9"], into="3")
    assert list(merged.dls.vocab) == [*"012345678"] and carried(merged).classes.added == [7, 8]
    others = [0, 1, 2, 4, 5, 6]
    assert all(map(torch.equal, head(merged).rows(others), head(digits).rows(others)))
    nines, threes = (classify(merged, digit_folders / part).label == "3" for part in ("novel/train/9", "base/valid/3"))
    assert nines.all() and threes.mean() > 0.8


def test_a_merge_of_original_classes_lasts_through_later_changes(digit_model, digit_folders):
    shown, new = (
        Classifier.load(digit_model).add(digit_folders / "base/train", extend=True),
        digit_folders / "novel/train",
    )
    before, after = shown.merge(["5", "3"], into="odd").add(new), shown.add(new).merge(["5", "3"], into="odd")
    assert before.classes == after.classes
    torch.testing.assert_close(tuple(before.head), tuple(after.head), atol=1e-3, rtol=1e-3)


def test_a_merge_of_original_classes_is_refused_without_photos_of_each(digit_model, digit_folders):
    model = Classifier.load(digit_model).add({"3": sorted((digit_folders / "base/train/3").iterdir())}, extend=True)
    with pytest.raises(MVCNError, match="first add photos of 5 with"):
        model.merge(["5", "3"], into="odd")


def test_a_merge_that_one_row_cannot_hold_is_refused():
    """Dark and light photos lie on either side of the grey ones."""
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))
    network[2].weight.data, network[2].bias.data = (
        torch.tensor([[-9.0], [0], [9]]).repeat(1, 3),
        torch.tensor([9.0, 0, -18]),
    )
    photos = {
        name: [Image.new("RGB", (4, 4), (level + step,) * 3) for step in range(8)]
        for name, level in {"dark": 30, "grey": 124, "light": 220}.items()
    }
    model = Classifier.load(network, vocab=list(photos), transform=ToTensor()).add(photos, extend=True)
    with pytest.raises(MVCNError, match="where its parts get 100%"):
        model.merge(["dark", "light"], into="not grey")


def test_the_seed_lasts_and_remembered_old_photos_serve_a_limit(digit_model, digit_folders, mvcn, tmp_path):
    photos = {name: sorted((digit_folders / "novel/train" / name).iterdir()) for name in "789"}
    model = Classifier.load(digit_model).add({"7": photos["7"]}, base_data=digit_folders / "base/valid", seed=5)
    shutil.copytree(digit_folders / "novel/train/8", tmp_path / "more/8")
    mvcn("add", model.save(tmp_path / "first"), tmp_path / "more", "-o", tmp_path / "second", "--max-forgetting", 1)
    later = Classifier.load(add_classes(tmp_path / "second", {"9": photos["9"]}, max_forgetting=2))
    assert (later.memory.settings.seed, later.memory.settings.max_forgetting) == (5, 2)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda model: remove_classes(model, ["gren"]), "no class 'gren': did you mean 'green'"),
        (lambda model: remove_classes(model, OLD), "no class$"),
        (lambda model: keep_classes(model, []), "at least one"),
        (lambda model: rename_classes(model, {"red": "Blue"}), "merge them"),
        (lambda model: rename_classes(model, {"red": "x", "blue": "x"}), "merge them"),
        (lambda model: rename_classes(model, {"red": " "}), "blank"),
        (lambda model: merge_classes(model, ["red"], into="rose"), "two classes or more"),
    ],
)
def test_a_mistake_is_named(edit, message):
    with pytest.raises(MVCNError, match=message):
        edit(load_classifier(timm_model(), vocab=OLD))


def test_a_name_that_looks_like_another_gets_a_warning(colours, tmp_path):
    shutil.copytree(colours / "later/pink", tmp_path / "Granny-Smith")
    with pytest.warns(UserWarning, match="'Granny-Smith' beside 'Granny Smith'"):
        add_classes(timm_model(), tmp_path, vocab=["Granny Smith", "lime", "plum"])


def test_a_folder_in_another_case_works_in_test_dl(colours, tmp_path):
    shutil.copytree(colours / "old/red", tmp_path / "Red")
    learn = add_classes(timm_model(), tmp_path, vocab=OLD, extend=True)
    assert learn.dls.test_dl(sorted(tmp_path.glob("*/*")), with_labels=True).one_batch()[1].tolist() == [2] * 4


@pytest.fixture
def halves(digit_folders, tmp_path):
    """Folders with five photos of each new digit, five more, and all ten."""
    for digit in "789":
        for index, file in enumerate(sorted((digit_folders / "novel/valid" / digit).iterdir())[:10]):
            for name in ("all", "second" if index >= 5 else "first"):
                (tmp_path / name / digit).mkdir(parents=True, exist_ok=True)
                shutil.copy(file, tmp_path / name / digit)
    return tmp_path


def test_a_photo_that_it_has_learnt_from_counts_once(digit_model, halves):
    first = add_classes(digit_model, halves / "first", views=1)
    again = add_classes(first, halves / "first", extend=True, views=1)
    assert all(map(torch.equal, head(again), head(first))) and "7 has 0 more photos" in str(again.report)
    assert add_classes(first, halves / "all", extend=True).report.images == dict.fromkeys("789", 10)


def test_a_class_of_format_1_whose_photos_were_not_kept_is_corrected_as_an_original_one(tmp_path, request):
    stored = request.config.rootpath / "tests/stored/format_1/two_rounds"
    learn = add_classes(stored, write_photos(tmp_path, ["white"]), extend=True, device="cpu")
    assert learn.report.changes == ["white: 4 of its 4 photos are now right"]
    changed = (head(learn).weight != head(load_classifier(stored)).weight).any(1)
    assert changed.tolist() == [name == "white" for name in learn.dls.vocab]


def test_replacing_says_what_it_drops(digits, halves):
    with pytest.warns(UserWarning, match="drops all that 7 learnt from 5 earlier photos"):
        assert "Replacing drops" in str(add_classes(digits, halves / "first", replace=True).report)
    with pytest.raises(MVCNError, match="--extend"):
        add_classes(digits, halves / "first")
    with pytest.raises(MVCNError, match="either extended or replaced"):
        add_classes(digits, halves / "first", extend=True, replace=True)


@pytest.mark.parametrize("names", [["3"], ["3", "8", "new"]], ids=["a correction alone", "every kind of class"])
def test_one_folder_may_mix_known_and_new_classes(digits, digit_folders, tmp_path, names):
    sources = {"3": "base/train/3", "8": "novel/valid/8", "new": "base/train/0"}
    for name in names:
        (tmp_path / name).mkdir()
        for file in sorted((digit_folders / sources[name]).iterdir())[:4]:
            shutil.copy(file, tmp_path / name)
    (tmp_path / "3/nine.png").symlink_to(min((digit_folders / "novel/valid/9").iterdir()))  # which it gets wrong
    options = {"extend": True, "views": 1, "device": "cpu"}
    solved, looped = add_classes(digits, tmp_path, **options), novel_learner(digits, tmp_path, **options)
    looped.fit_one_cycle(2, cbs=MVCNCallback())
    for learn in (solved, looped):
        changed = (head(learn).weight[:7] != head(digits).weight[:7]).any(1).nonzero().flatten().tolist()
        assert changed == [3] and "3: 5 of its 5 photos are now right" in str(learn.report)
        assert carried(learn).history[-1].photos == {name: 4 + (name == "3") for name in names if name != "new"}
        assert 3 not in carried(learn).classes.added
    both = [digit_folders / "novel", digit_folders / "base"]
    assert evaluate(looped, both).mean == pytest.approx(evaluate(solved, both).mean, abs=5)
