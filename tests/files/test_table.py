import csv
import io
import unicodedata

import pandas as pd
import pytest
from odd_photos import write_photos

from mvcn_fast._errors import MVCNError
from mvcn_fast._files.listing import read_split

pytestmark = pytest.mark.filterwarnings("error")

ROWS = [
    ("007/a.jpg", "007"),
    ("NA/b.jpg", "NA"),
    ("big, red/c 1.JPG", "big, red"),
    ("big, red/d.png", "big, red"),
    ("crème/é.jpg", "crème"),
]
HEADER = ("file", "label")


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


CLEAN = as_csv([HEADER, *ROWS])
SEMICOLONS = as_csv([HEADER, *ROWS], delimiter=";")
SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "bom without header": "\ufeff" + as_csv(ROWS),
    "semicolons": SEMICOLONS,
    "tabs": as_csv([HEADER, *ROWS], delimiter="\t"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "all quoted": as_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "no header": as_csv(ROWS),
    "numbers for a header": as_csv([(0, 1), *ROWS]),
    "blank rows": "\n,\n" + CLEAN.replace("\n", "\n,\n\n"),
    "blank columns": CLEAN.replace("\n", ",,\n"),
    "title": "Garden photos\n\n" + CLEAN,
    "title without header": "Garden photos,\n" + as_csv(ROWS),
    "title with commas": "Garden, May, 2024;\n" + SEMICOLONS,
    "title of two cells": "Exported,01/02/2024\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "backslashes": CLEAN.replace("/", "\\"),
    "stray spaces": as_csv([(f" {name} ", f" {label}\xa0") for name, label in [HEADER, *ROWS]]),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "rows reversed": as_csv([HEADER, *ROWS[::-1]]),
    "joined twice": CLEAN + CLEAN,
    "dot paths": as_csv([HEADER, *((f"./{name}", label) for name, label in ROWS)]),
    "columns swapped": as_csv([row[::-1] for row in [HEADER, *ROWS]]),
    "index column": pd.DataFrame(ROWS, columns=HEADER).to_csv(),
}


@pytest.fixture
def root(tmp_path):
    write_photos(tmp_path, *(name for name, _ in ROWS))
    return tmp_path


def read_text(root, text, **options):
    (root / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_split(root / "labels.csv", **options)


def pairs(samples):
    return [(sample.image.name, sample.label) for sample in samples]


@pytest.mark.parametrize("form", SAVED)
def test_csv_gives_what_the_folders_give(form, root):
    split = read_text(root, SAVED[form])
    assert split == read_split(root)
    assert [sample.label for sample in split.train] == [label for _, label in ROWS]


@pytest.mark.parametrize(
    "columns", [("Photo Name", "species"), ("photo_name", " SPECIES"), (2, 1), ("2", "1"), (-1, 1)]
)
def test_columns_by_name_or_number(columns, root):
    text = as_csv([("id", "Species ", "PHOTO NAME"), *((i, label, name) for i, (name, label) in enumerate(ROWS))])
    assert read_text(root, text, fn_col=columns[0], label_col=columns[1]) == read_split(root)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (CLEAN.encode("cp1252"), {}, "CSV UTF-8"),
        (CLEAN.encode("utf-16"), {}, "CSV UTF-8"),
        ("\n,\n", {}, "is empty"),
        ("file,label\n", {}, "holds no image"),
        ("file\n007/a.jpg\n", {}, "one column"),
        (CLEAN, {"label_col": "kind"}, "no column label_col='kind': the columns are 'file', 'label'"),
        (CLEAN, {"label_col": 2}, "no column label_col=2"),
        (CLEAN, {"label_col": 0}, "holds no labels"),
        (as_csv(ROWS), {"fn_col": "file"}, "no header"),
        ("file,label,Label\n007/a.jpg,a,b\n", {"label_col": "label"}, r"matches columns \[1, 2\]"),
        ("id,file,kind\n1,007/a.jpg,a\n", {}, "names no image.*--fn-col"),
        ("file,label\n007/a,x\nNA/b,y\n", {}, "need their extension"),
        ("file,label\na.jpg,x\nb.jpg,y\n", {}, "None of the 2 files.*--folder"),
        ("007/a.jpg,\nNA/b.jpg, \ncrème/é.jpg,x\n", {}, "Empty label on line 1 .*, line 2"),
        (CLEAN + ",rose\n", {}, "No file name on line 7"),
        (CLEAN + "007/a.jpg,#N/A\n", {}, "formula error.*line 7"),
        (CLEAN + "007/a.jpg,\x1b[31mred\n", {}, "control code.*line 7"),
        (CLEAN + "x.jpg,NA\ny.jpg,NA\n", {}, r"x\.jpg, y\.jpg \(no such file"),
        (CLEAN + "007/a.jpg,NA\n", {}, r"two classes: 007/a\.jpg \(007\) = 007/a\.jpg \(NA\)"),
        ("file,label\n007/a.jpg,big, red\n", {}, "More cells than columns on line 2"),
        ('file,label\n007/a.jpg,"open\nNA/b.jpg,x\n', {}, "line 2.*quotes"),
        ("file,label,is_valid\n007/a.jpg,x,maybe\n", {}, "is_valid .* line 2"),
        ("typo.jgp,rose\n" + as_csv(ROWS), {}, r"typo\.jgp \(no such file"),
        ("file,label\ntypo,NA\n" + as_csv(ROWS), {}, r"typo \(no such file"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else ascii(value[:20]),
)
def test_mistake_is_named(text, options, cause, root):
    with pytest.raises(MVCNError, match=cause) as caught:
        read_text(root, text, **options)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("first", "second"), [("Rose", "rose"), ("rose", "rose."), ("1", "1.0"), ("1", "１")])
def test_labels_that_look_alike_get_a_warning(first, second, root):
    with pytest.warns(UserWarning, match="look alike"):
        split = read_text(root, as_csv([("007/a.jpg", first), ("NA/b.jpg", second)]))
    assert pairs(split.train) == [("a.jpg", first), ("b.jpg", second)]


def test_unused_label_column_gets_a_warning(root):
    text = "file,width,class\n007/a.jpg,640,rose\n"
    with pytest.warns(UserWarning, match="from column 'width', not 'class'"):
        read_text(root, text)
    assert pairs(read_text(root, text, label_col="width").train) == [("a.jpg", "640")]


@pytest.mark.parametrize(("yes", "no"), [("TRUE", "FALSE"), (True, False), (1, 0), (1.0, None), ("yes", "")])
def test_is_valid(yes, no, root):
    frame = pd.DataFrame({"file": ["007/a.jpg", "NA/b.jpg"], "Is_Valid": [yes, no], "label": ["old", "new"]})
    for split in (read_split(frame, folder=root), read_text(root, frame.to_csv(index=False))):
        assert (pairs(split.train), pairs(split.valid)) == ([("b.jpg", "new")], [("a.jpg", "old")])


def test_where_names_start_from(root, tmp_path_factory, monkeypatch):
    expected, frame = read_split(root), pd.DataFrame(ROWS)
    assert read_text(tmp_path_factory.mktemp("sheets"), CLEAN, folder=root) == expected
    assert read_split(frame, folder=root) == expected
    assert read_split(pd.DataFrame([(root / name, label) for name, label in ROWS])) == expected
    monkeypatch.chdir(root)
    assert read_split(frame) == read_split(".") == expected


@pytest.mark.parametrize("dtype", [float, "Int64", "category"])
def test_numbers_in_a_frame_with_a_blank_row(dtype, root):
    frame = pd.DataFrame({"file": ["007/a.jpg", None, "NA/b.jpg"], "label": pd.Series([7, None, 12], dtype=dtype)})
    assert pairs(read_split(frame, folder=root).train) == [("b.jpg", "12"), ("a.jpg", "7")]


def test_label_that_pandas_took_for_missing(root):
    with pytest.raises(MVCNError, match=r"Empty label on row 1 .*keep_default_na=False"):
        read_split(pd.read_csv(io.StringIO(CLEAN)), folder=root)


def test_missing_file_can_be_skipped(root):
    with pytest.warns(UserWarning, match=r"gone\.jpg"):
        assert read_text(root, CLEAN + "gone.jpg,NA\n", skip_unreadable=True) == read_split(root)
