"""Photos that are not whole files."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from odd_photos import picture

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.images import open_image
from mvcn_fast._photos.listing import read_split, readable_images

pytestmark = pytest.mark.filterwarnings("error")


def pixels(photos):
    return [open_image(getattr(photo, "image", photo)).tobytes() for photo in photos]


@pytest.fixture
def table(tmp_path):
    def write(text):
        (tmp_path / "boxes.csv").write_text(text)
        return tmp_path / "boxes.csv"

    picture().save(tmp_path / "a.png")
    return write


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("width,height,xmin,ymin,xmax,ymax", "96,64,24,16,72,48"),
        ("XMin,XMax,YMin,YMax", "0.25,0.75,0.25,0.75"),
        ("Roi.X1,Roi.Y1,Roi.X2,Roi.Y2", "24,16,72,48"),
        ("bbox_x,bbox_y,bbox_width,bbox_height,width,height", "24,16,48,32,96,64"),
        ("left,top,width,height,confidence", "24,16,48,32,0.9"),
        ("x_center,y_center,w,h", "0.5,0.5,0.5,0.5"),
    ],
)
def test_each_box_is_a_photo(header, cells, table):
    path = table(f"file,kind,{header}\na.png,cat,{cells}\na.png,shelf\n")
    expected = pixels([picture().crop((24, 16, 72, 48)), picture()])
    assert pixels(read_split(path).train) == pixels(read_split(path.parent).train) == expected
    assert (
        pixels(readable_images(path, False))
        == pixels(readable_images(pd.read_csv(path).assign(file=path.with_name("a.png")), False))
        == expected
    )


def test_answers_for_boxes_can_be_corrected_and_taught(table):
    (box,) = readable_images(table("file,x1,y1,x2,y2\na.png,24,16,72,48\n"), False)
    assert read_split(table(f'file,label\n"{box}",cat\n')).train[0].image == box


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,label,x1,y1,x2,y2\na.png,cat,9,9,2,20", r"wrong box on line 2 \(9, 9, 2, 20"),
        ("file,label,x1,y1,x2,y2\na.png,cat,9,9,,20", "wrong box on line 2"),
        ("file,label,x1,y1,x2,y2\na.png,cat,100,9,120,20", "holds none of the photo's 96 x 64"),
        ("file,label,x1,y1,x2,y2\na.png,cat,1,1,9,9\na.png,dog,1,1,9,9", "two classes"),
        ("file,label,x,y,w,h\na.png,cat,9,9,9,9", "where the table's boxes begin"),
        ('file,label,bbox\na.png,cat,"[9, 9, 20, 20]"', "where the table's boxes begin"),
        ("a.png,9,9,20,20,cat", "no header to say what its numbers are"),
        ("file,x1,y1,x2,y2\na.png,1,1,9,9", "boxes, but no column of labels"),
    ],
)
def test_a_box_that_cannot_be_read(text, cause, table):
    with pytest.raises(MVCNError, match=cause):
        read_split(table(text))


def encoded(image):
    image.save(file := io.BytesIO(), "PNG")
    return file


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image,
        np.asarray,
        encoded,
        lambda image: encoded(image).getvalue(),
        lambda image: torch.tensor(np.asarray(image)).permute(2, 0, 1) / 255,
    ],
)
def test_photos_in_memory(convert):
    images = [picture(seed) for seed in range(3)]
    photos = list(map(convert, images))
    frame = pd.DataFrame({"kind": ["cat", "cat", 7], "photo": pd.Series(photos, dtype=object)})
    for data in (frame, {"cat": photos[:2], 7: photos[2]}):
        samples = read_split(data).train
        assert [sample.label for sample in samples] == ["7", "cat", "cat"]
        assert pixels(samples) == pixels([images[2], *images[:2]])


def test_a_dict_may_hold_batches_files_and_folders(table, tmp_path):
    split = read_split({"a": torch.zeros(2, 3, 8, 8), "b": tmp_path, "c": [picture(1)]})
    assert [sample.label for sample in split.train] == ["a", "a", "b", "c"]


def test_a_bad_photo_in_memory_is_named_or_skipped():
    data = {"cat": [picture(), b"text", np.full((8, 8), -2.0)], "dog": [picture(1)]}
    with pytest.raises(MVCNError, match=r"photo 2 of 'cat' \(not an image.*photo 3 of 'cat' \(its values"):
        read_split(data)
    with pytest.warns(UserWarning, match="Skipped"):
        assert len(read_split(data, skip_unreadable=True).train) == 2
    with pytest.raises(MVCNError, match="Empty classes: 'dog'"):
        read_split({"cat": [picture()], "dog": []})
