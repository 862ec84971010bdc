"""Data sets as people download them: wrapped, nested, zipped, or with a table inside."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from odd_photos import write_photos

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos import archive
from mvcn_fast._photos.listing import held_out, old_photos, read_split

pytestmark = pytest.mark.filterwarnings("error")


def folders(root, names):
    write_photos(root, *(f"{name}/1.jpg" for name in names.split()))
    return root


def labels(split):
    return tuple(" ".join(sample.label for sample in part) for part in (split.train, split.valid))


def named(samples):
    return {sample.image.stem: sample.label for sample in samples}


@pytest.mark.parametrize(
    ("layout", "train", "valid"),
    [
        ("archive/photos/cat archive/photos/dog", "cat dog", ""),
        ("PetImages/cat PetImages/dog", "cat dog", ""),
        ("pets/pets/cat pets/pets/dog", "cat dog", ""),
        ("images/0 images/1", "0 1", ""),
        ("photos/cat", "cat", ""),
        ("unzipped/train/cat unzipped/valid/dog", "cat", "dog"),
        ("seg_train/seg_train/cat seg_train/seg_train/dog seg_test/seg_test/cat", "cat dog", ""),
        ("x/seg_train/seg_train/cat x/seg_val/seg_val/dog", "cat", "dog"),
        ("seg_train/seg_train/cat seg_train/seg_train/dog", "cat dog", ""),
        ("training_set/training_set/cat training_set/training_set/dog test_set/test_set/cat", "cat dog", ""),
        ("train/images/cat train/images/dog val/images/cat", "cat dog", "cat"),
        ("train/train/cat train/train/dog valid/valid/dog", "cat dog", "dog"),
        # Neither wrappers nor splits:
        ("rose/images tulip/images", "rose tulip", ""),
        ("rose/rose", "rose", ""),
        ("photos", "photos", ""),
        ("bullet_train test_tube", "bullet_train test_tube", ""),
        ("crash_train crash_test", "crash_test crash_train", ""),
    ],
)
def test_layouts(layout, train, valid, tmp_path):
    assert labels(read_split(folders(tmp_path, layout))) == (train, valid)


@pytest.mark.parametrize(
    ("layout", "taken", "other", "depth"),
    [
        ("pets/cat pets/dog", "cat dog", "pets pets", 1),
        ("pets/cat", "pets", "cat", 2),
        ("rose/2022 rose/2023 tulip/2024", "rose rose tulip", "2022 2023 2024", 2),
        ("rose/a1 rose/a2 tulip/b1", "rose rose tulip", "a1 a2 b1", 2),
        ("apple/gala apple/fuji pear", "apple apple pear", "fuji gala pear", 2),
    ],
)
def test_a_likely_depth_is_taken_with_a_warning(layout, taken, other, depth, tmp_path):
    with pytest.warns(UserWarning, match=rf"class_depth={depth} \(--class-depth {depth}\) gives '{other.split()[0]}'"):
        assert labels(read_split(folders(tmp_path, layout))) == (taken, "")
    assert labels(read_split(tmp_path, class_depth=depth)) == (other, "")


def test_folders_that_resemble_the_plain_parts_are_not_used(tmp_path):
    with pytest.warns(UserWarning, match=r"Not used.*seg_pred, trainval"):
        assert labels(read_split(folders(tmp_path, "train/a val/b trainval/c seg_pred"))) == ("a", "b")


def test_nested_classes_need_a_depth(tmp_path):
    folders(tmp_path / "data/train", "Fruit/Apple/Gala Fruit/Apple/Fuji Fruit/Kiwi Veg/Leek")
    folders(tmp_path / "data/val", "Fruit/Apple/Gala")
    with pytest.raises(MVCNError, match=r"1\) gives 'Fruit', 'Veg'; .*2\) gives 'Apple', .*3\) gives 'Fuji', 'Gala'"):
        read_split(tmp_path)
    assert [labels(read_split(tmp_path, class_depth=depth)) for depth in (1, 2, 3)] == [
        ("Fruit Fruit Fruit Veg", "Fruit"),
        ("Apple Apple Kiwi Leek", "Apple"),
        ("Fuji Gala Kiwi Leek", "Gala"),
    ]
    (tmp_path / "data/train/Veg/Kale").mkdir()
    with pytest.raises(MVCNError, match="Empty classes: 'Kale'"):
        read_split(tmp_path, class_depth=2)
    with pytest.raises(MVCNError, match="cannot be 0"):
        read_split(tmp_path, class_depth=0)


def test_folders_of_one_name_are_one_class_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="apple/red = pepper/red"):
        split = read_split(folders(tmp_path, "apple/red apple/green pepper/red"), class_depth=2)
    assert labels(split) == ("green red red", "")


def test_a_test_folder_is_scored_and_never_taught(tmp_path):
    split = read_split(folders(tmp_path, "seg_train/cat seg_test/dog"))
    assert (named(held_out([split])), named(old_photos([split]))) == ({"1": "dog"}, {"1": "cat"})
    (tmp_path / "seg_test/dog/cut.jpg").touch()
    split = read_split(tmp_path)
    with pytest.raises(MVCNError, match=r"cut\.jpg"):
        held_out([split])


@pytest.mark.parametrize("test", ["test", "test/test", "test/unknown", "test/images"])
def test_test_photos_without_labels_are_no_class(test, tmp_path):
    split = read_split(folders(tmp_path, f"train/cat train/dog {test}"))
    with pytest.warns(UserWarning, match="test photos have no labels"):
        assert held_out([split]) == split.train


@pytest.mark.parametrize(
    "tables",
    [
        {"train.csv": "id,label\na,cat", "test.csv": "id,label\nb,dog"},
        {"train/_classes.csv": "filename,cat\na.jpg,1", "test/_classes.csv": "filename,dog\nb.jpg,1"},
        {"labels.csv": "train/a.jpg,cat\ntest/b.jpg,dog"},
        {"labels.csv": "file,label,split\ntrain/a.jpg,cat,train\ntest/b.jpg,dog,test"},
    ],
)
def test_test_rows_are_scored_and_never_taught(tables, tmp_path):
    write_photos(tmp_path, "train/a.jpg", "test/b.jpg")
    for name, text in tables.items():
        (tmp_path / name).write_text(text)
    split = read_split(tmp_path)
    assert named(held_out([split])) == {"b": "dog"}
    assert named(split.train) == named(old_photos([split])) == {"a": "cat"}


@pytest.mark.parametrize(
    ("photos", "tables"),
    [
        ("cat/a.jpg dog/b.jpg", {"train.csv": "cat/a.jpg,cat", "test.csv": "dog/b.jpg,dog"}),
        (
            "seg_train/a.jpg seg_test/b.jpg",
            {"seg_train/metadata.csv": "a.jpg,cat", "seg_test/metadata.csv": "b.jpg,dog"},
        ),
    ],
)
def test_other_places_for_a_test_table(photos, tables, tmp_path):
    write_photos(tmp_path, *photos.split())
    for name, row in tables.items():
        (tmp_path / name).write_text(f"file,label\n{row}")
    split = read_split(tmp_path)
    assert (named(split.train), named(held_out([split]))) == ({"a": "cat"}, {"b": "dog"})


@pytest.mark.parametrize("text", ["id\nb", "id,age\nb,30", "id,label\nb,-1"])
def test_a_test_table_without_labels(text, tmp_path):
    write_photos(tmp_path, "images/a.jpg", "images/b.jpg")
    (tmp_path / "train.csv").write_text("id,label\na,cat")
    (tmp_path / "test.csv").write_text(text)
    with pytest.warns(UserWarning, match="have no labels|marks as unlabelled"):
        assert named(held_out([read_split(tmp_path)])) == {"a": "cat"}


def write_metadata(path, rows, column="label"):
    if path.suffix == ".jsonl":
        path.write_text("\n".join(json.dumps({"file_name": name, column: label}) for name, label in rows))
    else:
        path.write_text("\n".join(",".join(map(str, row)) for row in [("file_name", column), *rows]))
    write_photos(path.parent, *(name for name, _ in rows))


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
@pytest.mark.parametrize("inside", ["", "images/", "shard/"])
def test_hugging_face_folder(name, inside, tmp_path):
    for part, rows in {"train": ["a cat", "b dog"], "validation": ["c cat"], "test": ["d dog"]}.items():
        (tmp_path / "data" / part).mkdir(parents=True)
        write_metadata(tmp_path / "data" / part / name, [(f"{inside}{row[0]}.jpg", row[2:]) for row in rows])
    split = read_split(tmp_path)
    assert (named(split.train), named(split.valid)) == ({"a": "cat", "b": "dog"}, {"c": "cat"})
    assert named(read_split(tmp_path / "data/test").train) == {"d": "dog"}


def test_metadata_above_the_parts(tmp_path):
    write_metadata(tmp_path / "metadata.csv", [("train/a.jpg", "cat"), ("test/b.jpg", "dog")])
    split = read_split(tmp_path)
    assert (named(split.train), named(split.valid)) == ({"a": "cat"}, {"b": "dog"})


def test_metadata_beside_class_folders_counts_if_it_groups_the_photos_otherwise(tmp_path):
    def read(column, *values, **options):
        names = ["cat/a.jpg", "cat/b.jpg", "dog/c.jpg"]
        write_metadata(tmp_path / "metadata.jsonl", list(zip(names, values, strict=True)), column)
        return labels(read_split(tmp_path, **options))[0]

    with pytest.warns(UserWarning, match=r"did not use .*metadata\.jsonl"):
        assert read("text", "x", "y", "z") == "cat cat dog"
    assert read("label", 0, 0, 1) == "cat cat dog"
    assert read("label", "old", "young", "old") == "old old young"
    assert read("label", "old", "young", "old", class_depth=1) == "cat cat dog"
    assert read("text", "x", "y", "z", label_col="text") == "x y z"


def test_captions_are_not_labels(tmp_path):
    write_metadata(tmp_path / "metadata.csv", [("a.jpg", "a cat on a mat"), ("b.jpg", "a dog")], "text")
    with pytest.raises(MVCNError, match=r"metadata\.csv.*'text'.*--label-col"):
        read_split(tmp_path)


def test_a_lone_folder_is_a_class_unless_its_table_has_labels(tmp_path):
    (tmp_path / "rose").mkdir()
    write_metadata(tmp_path / "rose/photos.csv", [("a.jpg", "red"), ("b.jpg", "white")])
    assert labels(read_split(tmp_path)) == ("red white", "")
    write_metadata(tmp_path / "rose/photos.csv", [("a.jpg", "blurred"), ("b.jpg", "dark")], "remark")
    with pytest.warns(UserWarning, match=r"did not use .*photos\.csv"):
        assert labels(read_split(tmp_path)) == ("rose rose", "")


def test_roboflow_download(tmp_path):
    write_photos(tmp_path, "train/a.jpg", "train/b.jpg", "valid/c.jpg")
    (tmp_path / "train/_classes.csv").write_text("filename, cat, dog\na.jpg, 1, 0\nb.jpg, 0, 1\n")
    (tmp_path / "valid/_classes.csv").write_text("filename, dog\nc.jpg, 1\n")
    split = read_split(tmp_path)
    assert (named(split.train), named(split.valid)) == ({"a": "cat", "b": "dog"}, {"c": "dog"})


def zipped(folder):
    return shutil.make_archive(folder, "zip", folder.parent, folder.name)


def test_kaggle_download(tmp_path):
    write_photos(root := tmp_path / "breeds", "train/train/a.jpg", "train/train/b.jpg", "test/test/c.jpg")
    (root / "labels.csv").write_text("id,breed\na,pug\nb,collie\n")
    (root / "sample_submission.csv").write_text("id,breed\nc,pug\n")
    for data in (root, root / "labels.csv", zipped(root)):
        assert named(read_split(data).train) == {"a": "pug", "b": "collie"}
    (root / "breeds.csv").write_text("pug\ncollie\n")
    assert named(read_split(root).train) == {"a": "pug", "b": "collie"}
    shutil.copy(root / "labels.csv", root / "mended.csv")
    with pytest.raises(MVCNError, match=r"which table .* labels\.csv, mended\.csv"):
        read_split(root)


def test_a_table_that_names_no_photo_leaves_the_folders_alone(tmp_path):
    (folders(tmp_path, "train/images valid/images") / "prices.csv").write_text("item,price\ntea,3\n")
    assert labels(read_split(tmp_path)) == ("images", "images")


def write_zip(path, *names):
    write_photos(path.parent, "photo")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for index, name in enumerate(names):
            file.writestr(name, (path.parent / "photo").read_bytes() + bytes(index))
    return path


def test_zip_gives_what_its_folder_gives(tmp_path):
    root = folders(tmp_path / "pets", "train/cat train/crème valid/cat __MACOSX/train/cat")
    clean, split = read_split(root), read_split(zipped(root))
    assert labels(split) == labels(clean) == ("cat crème", "cat")
    assert [sample.image.read_bytes() for sample in split.train] == [each.image.read_bytes() for each in clean.train]
    assert read_split(tmp_path / "pets.zip") == split  # unpacked once
    assert labels(read_split(write_zip(tmp_path / "pets.zip", r"emu\1.jpg", "./yak/1.jpg"))) == ("emu yak", "")


def test_zip_from_dropbox(tmp_path):
    with zipfile.ZipFile(write_zip(tmp_path / "a.zip", "cat/1.jpg", "dog/1.jpg"), "a") as file:
        file.writestr(zipfile.ZipInfo("/"), b"")
    assert labels(read_split(tmp_path / "a.zip")) == ("cat dog", "")


@pytest.mark.parametrize("name", ["a.zip", "a.xlsx", "a.parquet", "all/cat/2.jpg", "all/labels.csv"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"), ("<!DOCTYPE html>", "web page")],
)
def test_a_file_that_was_never_downloaded(name, text, cause, tmp_path):
    (folders(tmp_path, "all/cat") / name).write_text(text)
    with pytest.raises(MVCNError, match=cause):
        read_split(tmp_path / name.split("/")[0])


def test_zip_whose_names_have_no_stated_encoding(tmp_path):
    def with_name(name):
        path = write_zip(tmp_path / f"{len(name)}.zip", "?" * len(name) + "/1.jpg")
        path.write_bytes(path.read_bytes().replace(b"?" * len(name), name))
        return path

    assert labels(read_split(with_name("crème".encode()))) == ("crème", "")
    with pytest.raises(MVCNError, match=r"not UTF-8.*--encoding"):
        read_split(path := with_name("søren".encode("cp850")))
    assert labels(read_split(path, encoding="cp850")) == ("søren", "")


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return folder


@pytest.mark.parametrize("name", ["../../out.jpg", r"cat\..\..\..\out.jpg", "{}/out.jpg", "C:out.jpg"])
def test_zip_with_a_name_that_leads_out(name, tmp_path, temporary):
    with pytest.raises(MVCNError, match="leads out of the archive"):
        read_split(write_zip(tmp_path / "a.zip", "cat/1.jpg", name.format(temporary)))
    assert os.listdir(temporary) == []


def test_zip_over_the_limit_or_damaged_leaves_nothing(tmp_path, temporary, monkeypatch):
    path = write_zip(tmp_path / "a.zip", "cat/1.jpg", "dog/1.jpg")
    with monkeypatch.context() as patch, pytest.raises(MVCNError, match=r"over the limit of .* GB, so unpack it"):
        patch.setattr(archive, "MAX_UNPACKED", 16_000)
        read_split(path)
    path.write_bytes(path.read_bytes()[:100] + bytes(50) + path.read_bytes()[150:])
    with pytest.raises(MVCNError, match=r"Cannot unpack .*Download it again"):
        read_split(path)
    with pytest.raises(MVCNError, match=r"holds '1\.jpg' twice"):
        read_split(write_zip(path, "cat/1.jpg", r"cat\1.jpg"))
    assert os.listdir(temporary) == []


def test_unpacked_photos_last_until_the_program_ends(tmp_path, temporary):
    code = (
        "import gc, sys; from mvcn_fast._photos.listing import read_split\n"
        "photo = read_split(sys.argv[1]).train[0].image; gc.collect(); print(photo.is_file(), photo)"
    )
    command = [sys.executable, "-c", code, write_zip(tmp_path / "a.zip", "cat/1.jpg")]
    printed = subprocess.check_output(command, text=True, env={**os.environ, "TMPDIR": str(temporary)})
    assert printed.startswith(f"True {temporary}")
    assert os.listdir(temporary) == []
