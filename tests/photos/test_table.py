import csv
import io
import json
import sys
import unicodedata

import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest
from odd_photos import write_photos

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.listing import read_split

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


def one_hot(yes, no):
    classes = [*dict.fromkeys(label for _, label in ROWS), "unused"]
    rows = [(name, *(yes if label == each else no for each in classes)) for name, label in ROWS]
    return as_csv([("filename", *classes), *rows])


IDS = [(name.rpartition(".")[0], label) for name, label in ROWS]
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
    "index column and any header": pd.DataFrame(ROWS, columns=["x", "y"]).to_csv(),
    "sizes first": as_csv([("filename", "width", "height", "class"), *((name, 16, 16, label) for name, label in ROWS)]),
    "row numbers": as_csv([("id", "photo", "kind"), *((at, *row) for at, row in enumerate(ROWS))]),
    "notes first": as_csv([("file", "notes", "kind"), *((name, "blurred", label) for name, label in ROWS)]),
    "class ids first": as_csv([("file", "class_id", "Class Name"), *((name, 1, label) for name, label in ROWS)]),
    "all for training": as_csv([("file", "split", "label"), *((name, "train", label) for name, label in ROWS)]),
    "ids": as_csv([("id", "breed"), *IDS]),
    "ids without header": as_csv(IDS),
    "ids under a title": "Garden photos\n" + as_csv([("label", "image_id"), *(row[::-1] for row in IDS)]),
    "one-hot": one_hot("1", "0"),
    "one-hot with Roboflow's spaces": one_hot(" 1", " 0"),
    "one-hot floats": one_hot("1.0", "0.0"),
    "one-hot from numpy.savetxt": one_hot("1.000e+00", "0.000e+00"),
    "one-hot from get_dummies": one_hot("True", "False"),
    "one-hot crosses": one_hot("x", ""),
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
        (CLEAN.encode("cp1252"), {}, r"CSV UTF-8.*encoding= \(--encoding\).*cp1252"),
        (CLEAN.encode("utf-16"), {}, r"CSV UTF-8.*encoding= \(--encoding\).*utf-16"),
        ("\n,\n", {}, "is empty"),
        ("file,label\n", {}, "holds no image"),
        ("file\n007/a.jpg\n", {}, "one column"),
        (CLEAN, {"label_col": "kind"}, "no column label_col='kind': the columns are 'file', 'label'"),
        (CLEAN, {"label_col": 2}, "no column label_col=2"),
        (CLEAN, {"label_col": 0}, "holds no labels"),
        (as_csv(ROWS), {"fn_col": "file"}, "no header"),
        ("file,label,Label\n007/a.jpg,a,b\n", {"label_col": "label"}, r"matches columns \[1, 2\]"),
        ("id,file,kind\n1,007/a.jpg,a\n", {"fn_col": "id"}, "names no image.*--fn-col"),
        ("file,label\na,x\nb,y\n", {}, "names no image.*line 2 has 'a'.*--folder"),
        ("who,file,kind\nme,007/a.jpg,a\n", {}, "Cannot tell .* of 'who', 'kind'.*--label-col"),
        ("file,split,label\n007/a.jpg,train,a\nNA/b.jpg,tset,b\n", {}, r"train, valid or test on line 3 \('tset'"),
        ("file,cat,dog\n007/a.jpg,1,1\nNA/b.jpg,0,1\n", {}, r"Several labels on line 2 \('007/a.jpg': 'cat', 'dog'"),
        ("file,cat,dog\n007/a.jpg,0,0\nNA/b.jpg,0,1\n", {}, r"Empty label on line 2 \('007/a.jpg'"),
        ("file,a,b\n007/a.jpg,2,0\nNA/b.jpg,0,1\ncrème/é.jpg,1,0\n", {}, r"0 or 1 on line 2 \('2'"),
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, "is not utf-8 text"),
        (CLEAN.encode("utf-16"), {"encoding": "cp1252"}, "is not cp1252 text"),
        ("id,breed\ngone,pug\n007/a,collie\n", {}, r"gone \(no such file"),
        ("file,cat,dog\n-,-,-\n007/a.jpg,1,0\nNA/b.jpg,0,1\n", {}, r"0 or 1 on line 2"),
        (CLEAN, {"encoding": "ansi-8"}, "no encoding 'ansi-8'"),
        ("file,label\na.jpg,x\nb.jpg,y\n", {}, "None of the 2 files.*--folder"),
        ("007/a.jpg,\nNA/b.jpg, \ncrème/é.jpg,x\n", {}, "Empty label on line 1 .*, line 2"),
        (CLEAN + ",rose\n", {}, "No file name on line 7"),
        (CLEAN + "007/a.jpg,#N/A\n", {}, "formula error.*line 7"),
        (CLEAN + "007/a.jpg,\x1b[31mred\n", {}, "control code.*line 7"),
        (CLEAN + "x.jpg,NA\ny.jpg,NA\n", {}, r"x\.jpg, y\.jpg \(no such file"),
        (CLEAN + "007/a.jpg,NA\n", {}, r"two classes: 007/a\.jpg \(007\) = 007/a\.jpg \(NA\)"),
        ("file,label\n007/a.jpg,big, red\n", {}, "More cells than columns on line 2"),
        ('file,label\n007/a.jpg,"open\nNA/b.jpg,x\n', {}, "line 2.*quotes"),
        ('file,label\n007/a.jpg,"open\nNA/b.jpg,"x"\n', {}, "line 2.*quotes"),
        ('file,notes,label\n007/a.jpg,"two\nlines",a\nNA/b.jpg,,\n', {}, "Empty label on line 4"),
        ('image,choice\n007/a.jpg,"{""choices"":[""a"",""b""]}"\n', {}, "Several labels on line 2"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n", {}, "Git LFS pointer.*git lfs pull"),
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
def test_labels_that_look_alike_are_not_taught(first, second, root):
    with pytest.raises(MVCNError, match="look alike"):
        read_text(root, text := as_csv([("007/a.jpg", first), ("NA/b.jpg", second)]))
    with pytest.warns(UserWarning, match="look alike"):
        split = read_text(root, text, allow_conflicts=True)
    assert pairs(split.train) == [("a.jpg", first), ("b.jpg", second)]


def test_named_columns_overrule_the_header(root):
    for header, cells in [("width,class", "640,rose"), ("split,label", "test,rose"), ("cat,dog", "0,1")]:
        split = read_text(root, f"file,{header}\n007/a.jpg,{cells}\n", fn_col=0, label_col=1)
        assert (pairs(split.train), split.valid) == ([("a.jpg", cells.split(",")[0])], [])
    with pytest.raises(MVCNError, match="holds no labels"):
        read_text(root, SAVED["columns swapped"], fn_col=0, label_col=1)


@pytest.mark.parametrize("header", ["kind,who", "label,category", "species,site", "notes,date", "target,diagnosis"])
def test_a_label_column_is_never_guessed(header, root):
    with pytest.raises(MVCNError, match=r"Cannot tell which column .*--label-col"):
        read_text(root, f"file,{header}\n007/a.jpg,rose,me\nNA/b.jpg,iris,me\n")


@pytest.mark.parametrize("header", ["patient_id,target", "label,label_name", "class_id,species", "score,kind"])
def test_the_one_column_that_can_be_meant(header, root):
    split = read_text(root, f"file,{header}\n007/a.jpg,4,iris\nNA/b.jpg,7,rose\n")
    assert pairs(split.train) == [("a.jpg", "iris"), ("b.jpg", "rose")]


def test_minus_one_marks_a_row_without_a_label_unless_it_may_be_a_class(root):
    with pytest.warns(UserWarning, match="Left out 1 photos that '-1'"):
        assert pairs(read_text(root, "007/a.jpg,0\nNA/b.jpg,-1\n").train) == [("a.jpg", "0")]
    with pytest.raises(MVCNError, match="whether -1 is a class"):
        read_text(root, "007/a.jpg,1\nNA/b.jpg,-1\n")


def test_binary_labels_are_not_one_hot(root):
    for text in ("file,sick\n007/a.jpg,0\nNA/b.jpg,1\n", "file,label,hard\n007/a.jpg,0,1\nNA/b.jpg,1,0\n"):
        assert pairs(read_text(root, text).train) == [("a.jpg", "0"), ("b.jpg", "1")]


def test_one_hot_classes_called_0_and_1(root):
    assert pairs(read_text(root, "filename, 0, 1\n007/a.jpg, 0, 1\nNA/b.jpg, 1, 0\n").train) == [
        ("b.jpg", "0"),
        ("a.jpg", "1"),
    ]


@pytest.mark.parametrize(
    ("header", "parts", "valid"),
    [
        ("split", ("train", "valid", "test"), ["b.jpg"]),
        ("Split", ("", "TEST", "test"), ["b.jpg", "é.jpg"]),
        ("data set", ("Training", "Validation", "val"), ["b.jpg", "é.jpg"]),
        ("anything", ("train", "val", "test"), ["b.jpg"]),
        ("is_train", (1, 0, 0), ["b.jpg", "é.jpg"]),
        ("is_test", (False, True, True), ["b.jpg", "é.jpg"]),
    ],
)
def test_held_out_rows_are_not_trained_on(header, parts, valid, root):
    frame = pd.DataFrame({"file": ["007/a.jpg", "NA/b.jpg", "crème/é.jpg"], header: parts, "kind": "rose"})
    for split in (read_split(frame, folder=root), read_text(root, frame.to_csv(index=False), label_col="kind")):
        assert (pairs(split.train), pairs(split.valid)) == ([("a.jpg", "rose")], [(name, "rose") for name in valid])


def test_test_rows_without_labels_are_left_out(root):
    split = read_text(root, "file,label,split\n007/a.jpg,rose,train\nNA/b.jpg,,test\n")
    assert (pairs(split.train), split.valid) == ([("a.jpg", "rose")], [])


def test_classes_called_train_and_test(root):
    for header in HEADER, ("file", "kind"), ("file", "stage"):
        split = read_text(root, as_csv([header, ("007/a.jpg", "train"), ("NA/b.jpg", "test")]))
        assert (pairs(split.train), split.valid) == ([("b.jpg", "test"), ("a.jpg", "train")], [])


def test_split_column_of_numbers_gets_a_warning(root):
    with pytest.warns(UserWarning, match="'split' sets no row apart"):
        assert len(read_text(root, "file,split,label\n007/a.jpg,0,a\nNA/b.jpg,2,b\n").train) == 2


@pytest.mark.parametrize(("encoding", "separator"), [("cp1252", ";"), ("utf-16", "\t"), ("utf-8-sig", ",")])
def test_named_encoding(encoding, separator, root):
    text = as_csv([HEADER, *ROWS], delimiter=separator).replace("\n", "\r\n")
    assert read_text(root, text.encode(encoding), encoding=encoding) == read_split(root)


def test_ids_are_found_in_the_folder_that_goes_with_the_table(tmp_path):
    write_photos(tmp_path, "train_images/0.png", "train_images/1.JPG", "test_images/0.png", "test_images/1.png")
    for name in ("train", "test"):
        (tmp_path / f"{name}.csv").write_text("id,label\n0,1\n1,0\n")
        assert {sample.image.parent.name for sample in read_split(tmp_path / f"{name}.csv").train} == {f"{name}_images"}
    assert pairs(read_split(tmp_path / "train.csv").train) == [("1.JPG", "0"), ("0.png", "1")]
    write_photos(tmp_path, "images/0.png", "train_images/0.jpg")
    with pytest.raises(MVCNError, match=r"several folders.*--folder"):
        read_split(tmp_path / "train.csv")
    with pytest.raises(MVCNError, match=r"Several photos have the name on line 2 \(0.jpg, 0.png"):
        read_split(tmp_path / "train.csv", folder=tmp_path / "train_images")


def workbook(root, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book, root / "labels.xlsx"


def test_workbook_gives_what_the_folders_give(root):
    book, path = workbook(root, notes=[("Made by", "me")], photos=[("Garden",), (), HEADER, *ROWS], old=[("x.jpg", 1)])
    sheet = book["photos"]
    sheet["B4"], sheet["B4"].number_format = 7, "000"
    sheet.merge_cells("B6:B7")
    book["old"].sheet_state = "hidden"
    book.save(path)
    assert read_split(path) == read_split(root)


def test_workbook_with_photos_on_two_sheets(root):
    book, path = workbook(root, train=ROWS[:2], test=ROWS[2:])
    book.save(path)
    with pytest.raises(MVCNError, match=r"Several sheets.*'train', 'test'"):
        read_split(path)


def test_json_lines(root):
    def read(*records):
        (root / "labels.jsonl").write_text("".join(f"{json.dumps(record)}\n\n" for record in records))
        return read_split(root / "labels.jsonl")

    assert read(*({"text": "a photo", "labels": [label], "file_name": name} for name, label in ROWS)) == read_split(
        root
    )
    with pytest.raises(MVCNError, match=r"Several labels on line 1 \('007/a.jpg': cat, dog"):
        read({"file_name": "007/a.jpg", "labels": ["cat", "dog"]})
    with pytest.raises(MVCNError, match=r"Line 3 of .* is not a JSON object"):
        read({"file_name": "007/a.jpg", "label": "cat"}, "cat")


@pytest.mark.parametrize(
    ("row", "rest"),
    [("gone{}.jpg,NA", 1990), ("gone{}.jpg,", 1990), ("007/a.jpg,class {}", 1998), ("gone.jpg,a,{}", 1990)],
)
def test_thousands_of_mistakes_give_the_first_few_and_a_count(row, rest, root):
    with pytest.raises(MVCNError, match=f"and {rest} more") as caught:
        read_text(root, CLEAN + "\n".join(map(row.format, range(2000))))
    assert len(str(caught.value)) < 800


def test_joiners_stay_in_messages_but_not_what_reorders_a_line(root):
    with pytest.raises(MVCNError) as caught:
        read_text(root, CLEAN + "گل\u200cها.jpg,گل\u200cها\n\u202egpj.jpg,NA\n")
    assert "گل\u200cها.jpg" in str(caught.value) and r"\u202egpj.jpg" in str(caught.value)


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


def test_parquet_as_hugging_face_writes_it(root, monkeypatch):
    photos = [{"bytes": (root / name).read_bytes(), "path": name} for name, _ in ROWS[:3]]
    names = json.dumps({"info": {"features": {"label": {"names": ["cat", "dog"]}}}})
    (root / "data").mkdir()
    for part, labels in {"train": [1, 0], "validation": [1]}.items():
        table = pyarrow.table(
            {"image": [photos.pop(0) for _ in labels], "label": labels}, metadata={"huggingface": names}
        )
        pyarrow.parquet.write_table(table, root / f"data/{part}-00000-of-00001.parquet")
    split = read_split(root / "data")
    assert [(each.image, each.label) for each in split.train + split.valid] == [
        ((root / ROWS[at][0]).read_bytes(), label) for at, label in [(1, "cat"), (0, "dog"), (2, "dog")]
    ]
    pd.DataFrame(ROWS, columns=HEADER).to_parquet(root / "labels.parquet")
    assert read_split(root / "labels.parquet") == read_text(root, CLEAN)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(MVCNError, match="Parquet file, which needs pyarrow"):
        read_split(root / "labels.parquet")
