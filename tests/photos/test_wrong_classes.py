"""Inputs from which a reader could make classes that nobody meant, or teach photos that were set apart."""

import json

import pandas as pd
import pytest
from odd_photos import write_photos
from PIL import Image

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.class_lists import read_descriptions, read_names
from mvcn_fast._photos.listing import held_out, read_split

pytestmark = pytest.mark.filterwarnings("error")


def download(root, photos, files=None):
    write_photos(root, *photos.split())
    for name, text in (files or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def named(samples):
    return " ".join(f"{sample.label}:{sample.image.name}" for sample in samples)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'Our products\nlabel,description\nrose,"red, round"\ntulip,tall'),
        ("a.csv", "sep=;\nLabel;Description\nrose;red, round\ntulip;tall"),
        ("a.csv", 'id,name,description\n1,rose,"red, round"\n2,tulip,tall'),
        ("a.csv", ',description,product\n0,"red, round",rose\n,description,product\n1,tall,tulip'),
        ("a.txt", "Our products\nlabel\tdescription\nrose\tred, round\ntulip\ttall"),
        ("a.json", '{"rose": "red, round", "tulip": "tall"}'),
    ],
)
def test_descriptions(name, text, tmp_path):
    assert read_descriptions(download(tmp_path, "", {name: text}) / name) == {"rose": "red, round", "tulip": "tall"}


@pytest.mark.parametrize("text", ["product,details\nrose,red", "sku,product,description\n1,rose,red", ""])
def test_descriptions_whose_columns_are_unclear(text, tmp_path):
    with pytest.raises(MVCNError, match="one column label and one description"):
        read_descriptions(download(tmp_path, "", {"a.csv": text}) / "a.csv")


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize(
    "text",
    [
        '"cat"\n"lion, sea"\n',
        'cat,\n"lion, sea",\n',
        'label\ncat\n"lion, sea"',
        'Classes\nid,name,colour\n1,"lion, sea",grey\n0,cat,black',
        "sep=;\nlabel;name\n0;cat\n1;lion, sea",
        '0,cat,,\n1,"lion, sea",,',
        'cat,"lion, sea"',
    ],
)
def test_class_names(name, text, tmp_path):
    assert read_names(download(tmp_path, "", {name: text}) / name) == ["cat", "lion, sea"]


@pytest.mark.parametrize("names", ["2001 2002", "3001 3002", "20010101 20010102"])
def test_numbers_that_look_like_years_are_classes(names, tmp_path):
    write_photos(tmp_path, *(f"shelf/{name}/1.jpg" for name in names.split()))
    with pytest.warns(UserWarning, match="from depth 2"):
        assert [sample.label for sample in read_split(tmp_path).train] == names.split()


@pytest.mark.parametrize("photos", ["rose/may/1.jpg rose/june/1.jpg", "rose/2024-05-01/1.jpg rose/2024-05-02/1.jpg"])
def test_the_dates_of_a_lone_folder_need_a_depth(photos, tmp_path):
    with pytest.raises(MVCNError, match="class_depth=1"):
        read_split(download(tmp_path, photos))


@pytest.mark.parametrize(
    "labels", [("scab", "rust", "scab rust"), ("ok", "rust scab", "scab rust"), ("leaf spot", "rust", "rust|leaf spot")]
)
def test_several_labels_in_a_cell(labels, tmp_path):
    frame = pd.DataFrame({"file": ["a.jpg", "b.jpg", "c.jpg"], "label": labels})
    with pytest.raises(MVCNError, match="Several labels in one cell") as caught:
        read_split(frame, folder=download(tmp_path, "a.jpg b.jpg c.jpg"))
    assert labels[2] in str(caught.value)
    assert len(read_split(frame.assign(label=["apple", "red apple", "apple juice"]), folder=tmp_path).train) == 3


@pytest.mark.parametrize("depth", [None, 1])
@pytest.mark.parametrize(
    "files",
    [
        {"train_list.txt": "cat/a.jpg 0\ndog/c.jpg 1", "val_list.txt": "cat/b.jpg 0\ndog/d.jpg 1"},
        {"meta/test.txt": "cat/b\ndog/d"},
        {"testlist.txt": "cat/b.jpg\ndog/d.jpg"},
        {"valid.csv": "file\nb.jpg\nd.jpg"},
        {"parts.csv": "file,split\ncat/a.jpg,train\ncat/b.jpg,test\ndog/d.jpg,test"},
        {"all.csv": "TRAIN,cat/a.jpg,cat\nTEST,cat/b.jpg,cat\nUNASSIGNED,dog/c.jpg,dog\nTEST,dog/d.jpg,dog"},
    ],
)
def test_lists_set_photos_of_class_folders_apart(files, depth, tmp_path):
    split = read_split(download(tmp_path, "cat/a.jpg cat/b.jpg dog/c.jpg dog/d.jpg", files), class_depth=depth)
    assert (named(split.train), named(held_out([split]))) == ("cat:a.jpg dog:c.jpg", "cat:b.jpg dog:d.jpg")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"val.yaml": "photos: [cat/b.jpg, dog/a.jpg]"}, r"which photos val\.yaml sets apart"),
        ({"val.txt": "a.jpg"}, r"which photos val\.txt sets apart"),
        ({"val1.txt": "cat/a.jpg", "val2.txt": "cat/b.jpg"}, r"No photo of 'cat' .* val1\.txt, val2\.txt"),
    ],
)
def test_lists_that_cannot_be_followed(files, cause, tmp_path):
    with pytest.raises(MVCNError, match=cause):
        read_split(download(tmp_path, "cat/a.jpg cat/b.jpg dog/a.jpg", files))


@pytest.mark.parametrize("mask", ["a_mask.png", "mask_a.png", "a_mask_1.png", "masks/a.png", "a.png", "a_label.bmp"])
def test_masks_are_not_taught(mask, tmp_path):
    download(tmp_path, "cat/a.jpg cat/a_2.png masks/a.jpg masks/b_mask.jpg")
    (tmp_path / "cat" / mask).parent.mkdir(exist_ok=True)
    Image.new("L", (16, 16)).save(tmp_path / "cat" / mask)
    with pytest.warns(UserWarning, match="Left out the masks"):
        assert named(read_split(tmp_path).train) == "cat:a.jpg cat:a_2.png masks:a.jpg masks:b_mask.jpg"


@pytest.mark.parametrize("mask", ["cat/mask_0.png", "cat/labels/a.png", "cat_masks/a.png", "ground_truth/cat/0.png"])
def test_a_flat_picture_that_is_called_a_mask_needs_no_twin(mask, tmp_path):
    (download(tmp_path, "cat/a.jpg dog/b.jpg") / mask).parent.mkdir(exist_ok=True, parents=True)
    Image.new("L", (16, 16)).save(tmp_path / mask)
    with pytest.warns(UserWarning, match="Left out the masks"):
        assert named(read_split(tmp_path).train) == "cat:a.jpg dog:b.jpg"


def test_years_above_the_classes_are_refused(tmp_path):
    with pytest.raises(MVCNError, match="Cannot tell which folders"):
        read_split(download(tmp_path, "2023/cat/a.jpg 2023/dog/b.jpg 2024/cat/c.jpg 2024/dog/d.jpg"))


def test_descriptions_belong_to_the_column_headed_label(tmp_path):
    (table := tmp_path / "words.csv").write_text("Label,Name,Description\n1182,Oat milk,a carton")
    assert read_descriptions(table) == {"1182": "a carton"}
    table.write_text("SKU,Category,Description\nS1,dairy,a carton")
    with pytest.raises(MVCNError, match="heads one column label"):
        read_descriptions(table)


def test_boxes_follow_photos_that_were_resized(tmp_path):
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 1000, "height": 500}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [500, 0, 600, 250]}],
        "categories": [{"id": 1, "name": "dent"}],
    }
    (sample,) = read_split(download(tmp_path, "a.jpg", {"boxes.json": json.dumps(content)})).train
    assert tuple(sample.image.box) == (0.5, 0, 1, 0.5)


def test_google_takeout(tmp_path):
    files = {
        f"{name}.supplemental-metadata.json": json.dumps({"title": name[4:]}) for name in ("cat/a.JPG", "dog/b.JPG")
    }
    files["cat/metadata.json"] = json.dumps({"title": "cat"})
    assert named(read_split(download(tmp_path, "cat/a.JPG dog/b.JPG", files)).train) == "cat:a.JPG dog:b.JPG"


@pytest.mark.parametrize("depth", [None, 1])
def test_tiny_imagenet(depth, tmp_path):
    files = {f"train/n{at}/n{at}_boxes.txt": f"n{at}_0.JPEG\t0\t1\t9\t9" for at in (1, 2)}
    files |= {"val/val_annotations.txt": "val_0.JPEG\tn2\t0\t1\t9\t9", "wnids.txt": "n1\nn2", "words.txt": "n1\tcat"}
    photos = "train/n1/images/n1_0.JPEG train/n2/images/n2_0.JPEG val/images/val_0.JPEG test/images/test_0.JPEG"
    split = read_split(download(tmp_path, photos, files), class_depth=depth)
    assert (named(split.train), named(split.valid)) == ("n1:n1_0.JPEG n2:n2_0.JPEG", "n2:val_0.JPEG")


@pytest.mark.parametrize("label_col", [None, 2])
def test_automl(label_col, tmp_path):
    text = "TRAIN,gs://x/img/a.jpg,cat\nUNASSIGNED,gs://x/img/b.jpg,dog\nTEST,gs://x/img/c.jpg,dog"
    split = read_split(download(tmp_path, "img/a.jpg img/b.jpg img/c.jpg", {"data.csv": text}), label_col=label_col)
    assert (named(split.train), named(split.valid)) == ("cat:a.jpg dog:b.jpg", "dog:c.jpg")


@pytest.mark.parametrize("label_col", [None, "ClassId"])
def test_gtsrb(label_col, tmp_path):
    header = "Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId,Path\n"
    files = {
        "Meta.csv": "Path,ClassId,ShapeId,ColorId,SignId\nMeta/0.png,0,1,0,3.29\nMeta/1.png,1,1,0,3.29",
        "Train.csv": header + "16,16,1,1,9,9,0,Train/0/a.png\n16,16,1,1,9,9,1,Train/1/b.png",
        "Test.csv": header + "16,16,1,1,9,9,1,Test/00000.png",
        "Test/GT-final_test.csv": "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2\n00000.ppm;16;16;1;1;9;9",
    }
    download(tmp_path, "Meta/0.png Meta/1.png Train/0/a.png Train/1/b.png Test/00000.png", files)
    with pytest.warns(UserWarning, match=r"Not used.*Meta\.csv"):
        split = read_split(tmp_path, label_col=label_col)
        assert named(held_out([split])) == "1:00000.png#box=1,1,9,9"
    assert named(split.train) == "0:a.png#box=1,1,9,9 1:b.png#box=1,1,9,9"
    with pytest.warns(UserWarning, match="Not used.*Meta"):
        assert named(held_out([split := read_split(tmp_path, class_depth=1)])) == "1:00000.png#box=1,1,9,9"
    assert named(split.train) == "0:a.png 1:b.png"


@pytest.mark.parametrize("name", [None, "file"])
def test_file_names_in_the_index(name, tmp_path):
    frame = pd.DataFrame({"kind": ["cat", "dog"]}, pd.Index(["a.jpg", "b.jpg"], name=name))
    frame.to_parquet(download(tmp_path, "a.jpg b.jpg") / "labels.parquet")
    for data in (frame, tmp_path / "labels.parquet"):
        assert named(read_split(data, folder=tmp_path).train) == "cat:a.jpg dog:b.jpg"


def voc(*labels):
    box = "<bndbox><xmin>{}</xmin><ymin>2</ymin><xmax>9</xmax><ymax>8</ymax></bndbox>"
    objects = [f"<object><name>{label}</name>{box.format(at)}</object>" for at, label in enumerate(labels)]
    return f"<annotation><filename>stale.jpg</filename>{''.join(objects)}</annotation>"


def coco(name, *labels):
    boxes = [{"image_id": 7, "category_id": 5 + at, "bbox": [at, 2, 9 - at, 6.0]} for at in range(len(labels))]
    crowd = {"image_id": 7, "category_id": 5, "bbox": [0, 0, 16, 16], "iscrowd": 1}
    categories = [{"id": 5 + at, "name": label} for at, label in enumerate(labels)]
    return json.dumps(
        {"images": [{"id": 7, "file_name": name}], "annotations": [*boxes, crowd], "categories": categories}
    )


@pytest.mark.parametrize(
    ("photos", "files"),
    [
        ("train/a.jpg valid/b.jpg", {"train/a.xml": voc("dent", "rust"), "valid/b.xml": voc("rust")}),
        ("train/dent/a.jpg val/rust/b.jpg", {"train/a.xml": voc("dent", "rust"), "val/b.xml": voc("rust")}),
        ("train/a.jpg test/b.jpg", {"train/a.xml": voc("dent", "rust"), "test/b.xml": voc("rust")}),
        (
            "VOC/JPEGImages/a.jpg VOC/JPEGImages/b.jpg",
            {"VOC/Annotations/a.xml": voc("dent", "rust"), "VOC/Annotations/b.xml": voc("rust")}
            | {"VOC/ImageSets/Main/val.txt": "b", "VOC/ImageSets/Main/dent_train.txt": "a 1"},
        ),
        (
            "train/a.jpg valid/b.jpg",
            {"train/_annotations.coco.json": coco("a.jpg", "dent", "rust")}
            | {"valid/_annotations.coco.json": coco("b.jpg", "rust")},
        ),
        (
            "train2017/a.jpg val2017/b.jpg",
            {"annotations/instances_train2017.json": coco("a.jpg", "dent", "rust")}
            | {"annotations/instances_val2017.json": coco("b.jpg", "rust")},
        ),
        (
            "images/a.jpg images/b.jpg",
            {"train.json": coco("a.jpg", "dent", "rust"), "test.json": coco("b.jpg", "rust")},
        ),
    ],
)
def test_boxes_of_voc_and_coco(photos, files, tmp_path):
    split = read_split(download(tmp_path, photos, files))
    assert named(split.train) == "dent:a.jpg#box=0,2,9,8 rust:a.jpg#box=1,2,9,8"
    assert named(held_out([split])) == "rust:b.jpg#box=0,2,9,8"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (voc("dent")[:-9], r"a\.xml is damaged"),
        (voc("dent").replace("bndbox", "polygon"), r"box on object 1 of a\.xml"),
    ],
)
def test_a_faulty_voc_file_is_named(text, cause, tmp_path):
    with pytest.raises(MVCNError, match=cause):
        read_split(download(tmp_path, "a.jpg", {"a.xml": text}))


def test_ids_of_absent_test_photos_take_no_training_photo(tmp_path):
    files = {"train.csv": "id,label\n0,cat\n1,cat\n2,dog", "test.csv": "id\n0"}
    assert len(read_split(download(tmp_path, "train/0.jpg train/1.jpg train/2.jpg", files)).train) == 3


@pytest.mark.parametrize("text", ["cap\nlabel\nname", "0,cap\n1,label\n2,name"])
def test_a_class_may_be_named_like_a_heading(text, tmp_path):
    assert read_names(download(tmp_path, "", {"a.txt": text}) / "a.txt") == ["cap", "label", "name"]


def test_a_class_folder_without_boxes_is_not_dropped(tmp_path):
    download(tmp_path, "dent/a.jpg good/b.jpg", {"dent/a.xml": voc("dent")})
    with pytest.raises(MVCNError, match="different classes"):
        read_split(tmp_path)
    assert named(read_split(tmp_path, class_depth=1).train) == "dent:a.jpg good:b.jpg"
    with pytest.warns(UserWarning, match=r"Not used.*b\.jpg"):
        assert named(read_split(tmp_path, label_col="label").train) == "dent:a.jpg#box=0,2,9,8"
