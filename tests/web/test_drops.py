"""The page reads a drop as the command line reads the folder."""

import pytest
from layouts import LABELS, READ, REFUSED, write_layout
from PIL import Image

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._web.page import uploads
from mvcn_fast._web.page.uploads import Dropped


def dropped(folder):
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return [Dropped(file.relative_to(folder.parent).as_posix(), 1, file.read_bytes()) for file in files]


@pytest.mark.parametrize("layout", READ)
def test_the_labels_are_found(layout, tmp_path):
    write_layout(tmp_path / "download", *READ[layout])
    found = uploads._read("teach", dropped(tmp_path / "download"))
    assert {path[-9:-4]: place[:2] for path, place in found.items()} == {
        name: ("teach", label) for name, label in LABELS.items()
    }


@pytest.mark.parametrize("layout", REFUSED)
def test_a_label_file_that_is_not_used_is_named(layout, tmp_path):
    name = write_layout(tmp_path / "download", *REFUSED[layout])
    with pytest.raises(MVCNError) as caught:
        uploads._read("teach", dropped(tmp_path / "download"))
    assert f"labels of download from {name}" in str(caught.value)


@pytest.mark.parametrize(
    ("role", "paths", "expected"),
    [
        ("teach", "cat/a.jpg", "teach cat"),
        ("teach", "x/y/cat/a.jpg x/y/dog/2024/b.jpg", "teach cat,teach dog"),
        ("teach", "cat/a.jpg cat/b cat/more/c.jpg", "teach cat,teach cat,teach cat"),
        ("teach", "x/train/cat/a.jpg x/val/cat/b.jpg x/test/cat/c.jpg", "teach cat,test cat,test cat"),
        ("test", "x/train/cat/a.jpg x/test/cat/b.jpg", " ,test cat"),
        ("teach", "x/train/a.jpg x/bus/b.jpg x/no_label/c.jpg", "teach train,teach bus, "),
        ("teach", "cat/a.jpg ../dog/b.jpg c.jpg", "teach cat, , "),
    ],
)
def test_folders_give_the_classes(role, paths, expected):
    found = uploads._read(role, [Dropped(path, 1) for path in paths.split()])
    assert ",".join(f"{place.role} {place.label}" for place in found.values()) == expected


def test_a_table_of_boxes_teaches_the_boxes(serve, tmp_path):
    page = serve()
    table = b"file,label,xmin,ymin,xmax,ymax\na.png,pink,0,0,9,8\na.png,rose,2,2,9,8\n"
    assert page.drop("teach", {"x/a.png": page.png("pink"), "x/boxes.csv": table})[1] == {}
    assert page.photos() == {"pink": ["x/a.png#box=0,0,9,8.png"], "rose": ["x/a.png#box=2,2,9,8.png"]}
    assert sorted(Image.open(file).size for file in (tmp_path / "work/photos").iterdir()) == [(7, 6), (9, 8)]


def test_label_files_past_the_limit_are_refused_before_they_are_sent():
    with pytest.raises(MVCNError, match="up to 30 MB"):
        uploads._read("teach", [Dropped("a.csv", 30_000_001)])
