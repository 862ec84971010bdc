import re
from dataclasses import replace

import pytest

timm = pytest.importorskip("timm")

from mvcn_fast import MVCNError  # noqa: E402
from mvcn_fast._backbones.adapters.from_timm import timm_classes  # noqa: E402
from mvcn_fast._backbones.classes import Classes, named_classes  # noqa: E402
from mvcn_fast._storage.card import write_card  # noqa: E402
from mvcn_fast._storage.opening import open_network  # noqa: E402


@pytest.fixture(scope="module")
def imagenet():
    return timm_classes(timm.create_model("test_resnet"))


@pytest.mark.parametrize("count", [1000, 11821, 21843])
def test_imagenet_names_are_readable_and_distinct(count):
    names = timm_classes(timm.create_model("test_resnet", num_classes=count)).names
    assert len(set(names)) == count
    assert not any(re.fullmatch(r"n\d+", name) for name in names)


def test_a_class_is_found_by_label_or_wordnet_id(imagenet):
    labels = ["tench", "n01440764", "Great_White_Shark", "Cardigan", "cardigan", "n03126707", "crane (n02012849)"]
    assert list(imagenet.row_of(labels).values()) == [0, 0, 2, 264, 474, 517, 134]


@pytest.mark.parametrize(
    ("label", "message"), [("crane", "could mean"), ("CARDIGAN", "could mean"), ("yeti", "no class")]
)
def test_an_unclear_label_is_named(imagenet, label, message):
    with pytest.raises(MVCNError, match=message):
        imagenet.row_of([label])


@pytest.mark.parametrize("label", ["daisy", "Daisy", "n11939491", "crane"])
def test_a_known_class_is_not_added_again(imagenet, label):
    with pytest.raises(MVCNError, match="already has"):
        imagenet.with_novel({label, "bluebell"}, replacing=False)


def test_replacing_keeps_the_row(imagenet):
    classes, rows = imagenet.with_novel({"Daisy", "crocus", "bluebell"}, replacing=["daisy"])
    assert [classes.names[row] for row in rows] == ["daisy", "bluebell", "crocus"]
    assert rows == [985, 1000, 1001] == classes.added
    with pytest.raises(MVCNError, match="cannot replace 'rose'"):
        imagenet.with_novel({"daisy"}, replacing=["daisy", "rose"])


def test_a_vocabulary_may_repeat_and_need_not_be_text():
    assert named_classes([True, 7, "a", "a"]).names == ["True", "7", "a (2)", "a (3)"]


def test_the_model_card_shows_names_as_text(tmp_path):
    classes = Classes(["old", "<b>[x](y)\n# z"], added=[1])
    (tmp_path / "config.json").write_text('{"architecture": "resnet18"}')
    write_card(replace(open_network("test_resnet", pretrained=False), classes=classes), tmp_path, tmp_path)
    assert "- &#60;b&#62;&#91;x&#93;&#40;y&#41; &#35; z\n" in (tmp_path / "README.md").read_text()
