import re

import pytest
from layouts import LABELS, READ, REFUSED, write_layout
from odd_photos import write_photos

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.class_lists import read_names
from mvcn_fast._photos.listing import read_split

pytestmark = pytest.mark.filterwarnings("error")


def labels(samples):
    return [sample.label for sample in samples]


@pytest.mark.parametrize("layout", READ)
def test_the_labels_are_found(layout, tmp_path):
    write_layout(tmp_path, *READ[layout])
    assert {sample.image.stem[-5:]: sample.label for sample in read_split(tmp_path).train} == LABELS


@pytest.mark.parametrize("layout", REFUSED)
def test_a_label_file_that_is_not_used_is_named(layout, tmp_path):
    name = write_layout(tmp_path, *REFUSED[layout])
    with pytest.raises(MVCNError, match=re.escape(name)):
        read_split(tmp_path)


def test_the_user_chooses_between_the_folders_and_the_table(tmp_path):
    write_layout(tmp_path, *REFUSED["a column like the folders"])
    assert set(labels(read_split(tmp_path, class_depth=1).train)) == {"monday", "friday"}
    assert set(labels(read_split(tmp_path, label_col="animal").train)) == {"cat", "dog"}


def test_a_table_of_some_photos_does_not_outrank_class_folders(tmp_path):
    write_photos(tmp_path, "cat/a.jpg", "cat/b.jpg", "dog/c.jpg")
    (tmp_path / "faults.csv").write_text("file,category\ncat/a.jpg,blurred\ndog/c.jpg,dark\n")
    with pytest.raises(MVCNError, match=r"faults\.csv.*different classes"):
        read_split(tmp_path)


def test_photos_that_no_table_lists_are_named(tmp_path):
    write_photos(tmp_path, "images/a.jpg", "images/b.jpg", "images/c.jpg")
    (tmp_path / "train.csv").write_text("a.jpg,cat\n")
    (tmp_path / "val.csv").write_text("b.jpg,dog\n")
    with pytest.warns(UserWarning, match=r"in no table.*c\.jpg"):
        split = read_split(tmp_path)
    assert (labels(split.train), labels(split.valid)) == (["cat"], ["dog"])


def test_class_folders_to_train_on_and_a_table_to_validate(tmp_path):
    write_photos(tmp_path, "train/cat/a.jpg", "train/dog/b.jpg", "val/images/c.jpg")
    (tmp_path / "val/labels.csv").write_text("c.jpg,dog\n")
    split = read_split(tmp_path)
    assert (labels(split.train), labels(split.valid)) == (["cat", "dog"], ["dog"])


@pytest.mark.parametrize("name", ["no_label", "Unlabeled", "_unlabelled", "-1"])
def test_a_folder_of_unlabelled_photos_is_no_class(name, tmp_path):
    write_photos(tmp_path, "cat/a.jpg", f"{name}/b.jpg")
    with pytest.warns(UserWarning, match="marks as unlabelled"):
        assert labels(read_split(tmp_path).train) == ["cat"]


def test_bottles_without_a_label_are_a_class(tmp_path):
    write_photos(tmp_path, "torn_label/a.jpg", "no_label/b.jpg")
    assert labels(read_split(tmp_path).train) == ["no_label", "torn_label"]


@pytest.mark.parametrize(
    "text",
    [
        "0 cat\n1 sea lion\n2 7 up\n",
        "1 cat\r\n2 sea lion\r\n3 7 up",
        "2\t7 up\n0\tcat\n1\tsea lion",
        "0: cat\n1: sea lion\n2: 7 up",
        "1. cat\n2. sea lion\n3. 7 up",
        "id,name\n0,cat\n1,sea lion\n2,7 up",
        "cat,0\nsea lion,1\n7 up,2",
        "{0: 'cat',\n 1: 'sea lion',\n 2: '7 up'}",
        "cat\nsea lion\n7 up",
    ],
)
def test_numbers_before_a_models_class_names_are_dropped(text, tmp_path):
    (tmp_path / "labels.txt").write_text(text)
    assert read_names(tmp_path / "labels.txt") == ["cat", "sea lion", "7 up"]


@pytest.mark.parametrize("names", [["1 euro", "2 euro"], ["grade 0", "grade 1"], ["0", "1"], ["5 alive", "7 up"]])
def test_numbers_that_belong_to_the_names_stay(names, tmp_path):
    (tmp_path / "labels.txt").write_text("\n".join(names))
    assert read_names(tmp_path / "labels.txt") == names


def test_numbered_names_with_a_gap(tmp_path):
    (tmp_path / "labels.txt").write_text("0 cat\n2 dog\n")
    with pytest.raises(MVCNError, match="skip or repeat a number"):
        read_names(tmp_path / "labels.txt")


def test_prices_that_are_also_the_names_of_photos(tmp_path):
    write_photos(tmp_path, "cat/1.jpg", "dog/2.jpg")
    (tmp_path / "prices.csv").write_text("item,price\ntea,1\nmilk,2\n")
    assert labels(read_split(tmp_path).train) == ["cat", "dog"]
