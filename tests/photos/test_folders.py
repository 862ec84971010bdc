import os
import shutil
import unicodedata

import pytest
from odd_photos import KINDS, write_pair, write_photos

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.listing import Sample, Split, find_images, read_split

pytestmark = pytest.mark.filterwarnings("error")


def listed(samples, root):
    return [(sample.label, sample.image.relative_to(root).as_posix()) for sample in samples]


def labels(split):
    return [sample.label for sample in split.train], [sample.label for sample in split.valid]


def refusal(data, **options):
    with pytest.raises(MVCNError) as caught:
        read_split(data, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_class_folders_with_subfolders_and_any_name(tmp_path):
    decomposed = unicodedata.normalize("NFD", "crème")
    write_photos(tmp_path, "big, red/b.JPG", "big, red/2024/may/a.png", "007/a.jpg", f"{decomposed}/a.jpg")
    split = read_split(str(tmp_path))
    assert split.valid == []
    assert listed(split.train, tmp_path) == [
        ("007", "007/a.jpg"),
        ("big, red", "big, red/2024/may/a.png"),
        ("big, red", "big, red/b.JPG"),
        ("crème", f"{decomposed}/a.jpg"),
    ]


def test_every_kind_of_photo_is_listed(tmp_path):
    kinds = {os.path.splitext(kind)[1]: kind for kind in KINDS}.values()
    odd = sorted(write_pair(kind, tmp_path)[0] for kind in kinds)
    assert list(find_images([tmp_path / "odd"])) == odd


def test_clutter_is_neither_image_nor_class(tmp_path):
    write_photos(tmp_path, "rose/a.jpg", "__MACOSX/rose/a.jpg", ".ipynb_checkpoints/a.jpg", "rose/@eaDir/a.jpg")
    (tmp_path / "models").mkdir()
    for name in (".DS_Store", "Thumbs.db", "rose/._a.jpg", "rose/Thumbs.db", "rose/notes.txt", "models/tmp.pth"):
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    os.mkfifo(tmp_path / "rose/pipe")
    assert listed(read_split(tmp_path).train, tmp_path) == [("rose", "rose/a.jpg")]
    assert list(find_images([tmp_path])) == [tmp_path / "rose/a.jpg"]


@pytest.mark.parametrize(
    ("folders", "train", "valid"),
    [
        ("train/a valid/b", ["a"], ["b"]),
        ("Train/a VAL/a", ["a"], ["a"]),
        ("training/a validation/a test/a", ["a"], ["a"]),
        ("train/a test", ["a"], []),
        ("train/a", ["a"], []),
        ("val/a", [], ["a"]),
        ("train/models train/train valid/train", ["models", "train"], ["train"]),
        ("bus test train", ["bus", "test", "train"], []),
        ("bus/old car/old train/old", ["bus", "car", "train"], []),
        ("invalid valid", ["invalid", "valid"], []),
    ],
)
def test_layouts(folders, train, valid, tmp_path):
    write_photos(tmp_path, *(f"{folder}/1.jpg" for folder in folders.split()))
    assert labels(read_split(tmp_path)) == (train, valid)


def test_photos_beside_train_and_valid_get_a_warning(tmp_path):
    write_photos(tmp_path, "train/a/1.jpg", "valid/a/1.jpg", "extra/1.jpg", "cover.jpg")
    with pytest.warns(UserWarning, match=r"Not used.*extra, cover\.jpg"):
        assert labels(read_split(tmp_path)) == (["a"], ["a"])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ("1.jpg 2.jpg", "without a class folder: 1.jpg, 2.jpg"),
        ("a/1.jpg 2.jpg", "without a class folder: 2.jpg"),
        ("train/1.jpg valid/2.jpg", "without a class folder: train/1.jpg"),
        ("train/a/1.jpg unsorted/2.jpg", "a class or the training set"),
        ("unzipped/train/a/1.jpg unzipped/valid/a/2.jpg b/3.jpg", "unzipped holds a training folder"),
        ("a/train/1.jpg a/valid/2.jpg b/train/3.jpg b/valid/4.jpg", "a holds a training folder"),
        ("a/1.jpg a/2.CR2", "a/2.CR2 (.cr2 is not supported"),
        ("", "holds no image"),
    ],
)
def test_wrong_layouts(files, cause, tmp_path):
    write_photos(tmp_path, *files.split())
    assert cause in refusal(tmp_path)


@pytest.mark.parametrize("name", [" ", "bell\a"])
def test_class_name_that_cannot_be_shown(name, tmp_path):
    write_photos(tmp_path, f"{name}/1.jpg")
    assert "blank or garbled name" in refusal(tmp_path)


def test_empty_training_folder(tmp_path):
    write_photos(tmp_path, "valid/a/1.jpg")
    (tmp_path / "train").mkdir()
    assert "training folder is empty" in refusal(tmp_path)


def test_class_may_lack_validation_photos(tmp_path):
    write_photos(tmp_path, "train/a/1.jpg")
    (tmp_path / "valid/a").mkdir(parents=True)
    assert labels(read_split(tmp_path)) == (["a"], [])


def test_all_mistakes_are_named_at_once(tmp_path):
    write_photos(tmp_path, "a/1.jpg", "b/2.jpg", "loose.jpg")
    shutil.copy(tmp_path / "a/1.jpg", tmp_path / "b/copy.jpg")
    (tmp_path / "hollow").mkdir()
    broken = [f"a/broken{number}.jpg" for number in range(9)]
    for name in [*broken, "b/line\nbreak.jpg"]:
        (tmp_path / name).write_text("text")
    message = refusal(tmp_path)
    causes = ["loose.jpg", "Empty classes: 'hollow'", "a/1.jpg (a) = b/copy.jpg (b)", r"line\nbreak.jpg"]
    for part in [*broken, *causes, "skip_unreadable=True", "--skip-unreadable"]:
        assert part in message


def test_skipping_warns_once_and_cannot_empty_a_class(tmp_path):
    write_photos(tmp_path, "a/1.jpg", "b/1.jpg")
    (tmp_path / "a/bad.jpg").touch()
    (tmp_path / "b/bad.jpg").touch()
    with pytest.warns(UserWarning, match=r"a/bad\.jpg, b/bad\.jpg") as caught:
        assert labels(read_split(tmp_path, skip_unreadable=True)) == (["a", "b"], [])
    assert len(caught) == 1
    (tmp_path / "b/1.jpg").unlink()
    assert "(the file is empty): 'b'" in refusal(tmp_path, skip_unreadable=True)


def test_only_the_same_bytes_under_two_labels_conflict(tmp_path):
    write_photos(tmp_path, "train/a/1.bmp", "train/b/same_size.bmp", "valid/b/2.bmp")
    shutil.copy(tmp_path / "train/a/1.bmp", tmp_path / "train/a/twice.bmp")
    assert labels(read_split(tmp_path)) == (["a", "a", "b"], ["b"])
    (tmp_path / "valid/b/link.bmp").symlink_to(tmp_path / "train/a/1.bmp")
    assert "valid/b/link.bmp (b)" in refusal(tmp_path)
    assert labels(read_split(tmp_path, allow_conflicts=True)) == (["a", "a", "b"], ["b", "b"])


def test_split_is_returned_as_it_is():
    split = Split([Sample(b"not checked", "a")], [])
    assert read_split(split) is split


def test_data_of_the_wrong_kind(tmp_path):
    write_photos(tmp_path, "a.jpg", "a.zip", "a.xlsx", "a.xls", "a.tar")
    assert "No such file or folder" in refusal(tmp_path / "typo")
    assert "No such file or folder" in refusal("")
    assert "No such file or folder" in refusal("~$labels.csv")
    assert "is one image" in refusal(tmp_path / "a.jpg")
    assert "unpack" in refusal(tmp_path / "a.zip")
    assert "unpack" in refusal(tmp_path / "a.tar")
    assert "damaged" in refusal(tmp_path / "a.xlsx")
    assert "Save it as .xlsx" in refusal(tmp_path / "a.xls")
    assert "not a list" in refusal([tmp_path])


def test_links_are_followed_without_looping(tmp_path):
    write_photos(tmp_path, "data/a/1.jpg", "elsewhere/2.jpg")
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/a/up").symlink_to(tmp_path / "data")
    (tmp_path / "data/a/self").symlink_to("self")
    assert [path.name for path in find_images([tmp_path / "data"])] == ["1.jpg", "2.jpg"]
    assert listed(read_split(tmp_path / "data").train, tmp_path) == [("a", "data/a/1.jpg"), ("b", "data/b/2.jpg")]


def test_find_images_keeps_the_given_order_and_named_files(tmp_path):
    write_photos(tmp_path, "z/b.jpg", "z/a.NEF")
    (tmp_path / "notes.txt").touch()
    found = find_images([str(tmp_path / "z"), tmp_path / "notes.txt"])
    assert [path.name for path in found] == ["a.NEF", "b.jpg", "notes.txt"]


def test_find_images_is_lazy(tmp_path):
    write_photos(tmp_path, "a/1.jpg", "b/2.jpg")
    found = find_images([tmp_path])
    next(found)
    write_photos(tmp_path, "b/late.jpg")
    assert [path.name for path in found] == ["2.jpg", "late.jpg"]


@pytest.mark.parametrize(
    ("name", "cause"), [("typo", "No such file or folder: .*typo"), ("bare", "No image in .*bare")]
)
def test_find_images_names_a_bad_path_before_the_first_image(name, cause, tmp_path):
    write_photos(tmp_path, "good/1.jpg", "bare/._1.jpg")
    with pytest.raises(MVCNError, match=cause):
        next(find_images([tmp_path / "good", tmp_path / name]))


def test_real_photos(shared_data):
    split = read_split(shared_data / "images/five_flowers")
    assert (len(split.train), len(split.valid)) == (25, 150)


def test_validation_label_that_looks_like_a_training_label(tmp_path):
    write_photos(tmp_path, "train/wild_rose/1.jpg", "valid/Wild Rose/2.jpg")
    with pytest.warns(UserWarning, match="'Wild Rose' and 'wild_rose'"):
        read_split(tmp_path)
