"""Two cats and two dogs, as tools and sites hand them out. The reader and the page are both tested on them."""

import json

from odd_photos import write_photos

LABELS = {"img_0": "cat", "img_1": "dog", "img_2": "dog", "img_3": "cat"}


def lines(row, header=""):
    return lambda rows: "\n".join([header] * bool(header) + [row.format(**each) for each in rows])


def as_json(entry):
    return lambda rows: json.dumps([{key: value.format(**row) for key, value in entry.items()} for row in rows])


def coco(rows):
    images = [{"id": row["at"], "file_name": row["name"]} for row in rows]
    return json.dumps({"images": images, "annotations": [], "categories": [{"name": "cat"}, {"name": "dog"}]})


STUDIO = "annotation_id,annotator,created_at,id,image,lead_time,{},updated_at"
CVAT = lines('<image name="{name}"><tag label="{label}"/></image>')

# Where the photos lie, and the text of each other file.
READ = {
    "batches": ("batch{half}/{name}", {"labels.csv": lines("{path},{label}", "file,label")}),
    "batches, any header": ("batch_{half}/{name}", {"list.csv": lines("{name},{label}", "photo,animal")}),
    "days": ("{day}/{name}", {"labels.csv": lines("{path},{label}", "file,label")}),
    "days and ids": ("{day}/{name}", {"labels.tsv": lines("{stem}\t{label}\tme", "image_id\tclass\twho")}),
    "a table for each day": ("{day}/{name}", {"{day}/labels.csv": lines("{name},{label}", "file,label")}),
    "a table apart": ("images/default/{name}", {"annotations/default.csv": lines("{name},{label}")}),
    "a list with spaces": ("default/{name}", {"default.txt": lines("{name} {label}")}),
    "wrapped": ("pets/images/{name}", {"pets/labels.csv": lines("{stem},{label}", "id,animal")}),
    "Label Studio": (
        "images/ab12cd3{at}-{name}",
        {
            "project-1.csv": lines(
                "{at},1,x,{at},/data/upload/1/ab12cd3{at}-{name},2.{at},{label},y", STUDIO.format("choice")
            )
        },
    ),
    "Label Studio, the photos as uploaded": (
        "my photos/{name}",
        {
            "project-1.csv": lines(
                "{at},1,x,{at},/data/upload/1/ab12cd3{at}-{name},2.{at},{label},y", STUDIO.format("choice")
            )
        },
    ),
    "Label Studio, local files": (
        "my photos/{name}",
        {"p.csv": lines("{at},1,x,{at},/data/local-files/?d=my%20photos/{name},2,{label},y", STUDIO.format("label"))},
    ),
    "Label Studio, JSON too": (
        "images/{name}",
        {"p.csv": lines("{path},{label}", "image,choice"), "p.json": as_json({"image": "{path}", "choice": "{label}"})},
    ),
    "JSON": ("images/{name}", {"p.json": as_json({"image": "{path}", "choice": "{label}"})}),
    "a JSON map": ("{day}/{name}", {"l.json": lambda rows: json.dumps({row["path"]: row["label"] for row in rows})}),
    "Roboflow": ("train/{name}", {"train/_classes.csv": lines("{name}, {cat}, {dog}", "filename, cat, dog")}),
    "class folders and their numbers": ("{label}/{name}", {"train.txt": lines("{path} {dog}")}),
    "class folders and checksums": ("{label}/{name}", {"md5.txt": lines("0123456789abcdef{at}  {path}")}),
    "class folders and a list": ("{label}/{name}", {"files.txt": lines("{path}")}),
    "class folders and captions": ("{label}/{name}", {"{label}/{stem}.txt": lines("A {label} on a mat")}),
    "class folders and CVAT's tags": ("{label}/{name}", {"annotations.xml": CVAT}),
    "class folders and a log": ("{label}/{name}", {"history.csv": lines("{at},0.5", "epoch,loss")}),
}
REFUSED = {
    "an unusual header": (
        "images_part_{half}/{name}",
        {"metadata.csv": lines("L{at},{stem},{label},30", "lesion_id,image_id,dx,age")},
    ),
    "two possible columns": ("images/{name}", {"labels.csv": lines("{path},{day},{label}", "file,site,animal")}),
    "a column like the folders": ("{day}/{name}", {"labels.csv": lines("{path},{day},{label}", "file,day,animal")}),
    "a list without labels": ("images/{name}", {"files.txt": lines("{path}")}),
    "CVAT": ("images/{name}", {"annotations.xml": CVAT}),
    "CVAT by days": ("{day}/{name}", {"annotations.xml": CVAT}),
    "COCO": ("train/{name}", {"train/_annotations.coco.json": coco}),
    "Label Studio's full JSON": (
        "images/{name}",
        {
            "p.json": lambda rows: json.dumps(
                [{"data": {"image": f"/data/upload/1/ab12cd34-{row['name']}"}} for row in rows]
            )
        },
    ),
    "YOLO": ("{day}/{name}", {"labels/{stem}.txt": lines("{dog} 0.5 0.5 0.2 0.2")}),
    "a label file for each photo": ("images/{name}", {"images/{stem}.txt": lines("{label}")}),
    "a table that swaps the folders": ("{label}/{name}", {"old.csv": lines("{path},cat", "file,label")}),
    "a model's answers": ("{label}/{name}", {"out.csv": lines("{path},{day},0.9", "file,label,probability")}),
}


def write_layout(root, place, files):
    """Returns the path of the first file that is no photo."""
    rows = [
        {
            "at": at,
            "stem": stem,
            "name": f"{stem}.jpg",
            "label": label,
            "half": at % 2,
            "day": ("monday", "friday")[at // 2],
        }
        | {"cat": int(label == "cat"), "dog": int(label == "dog")}
        for at, (stem, label) in enumerate(LABELS.items())
    ]
    rows = [row | {"path": place.format(**row)} for row in rows]
    write_photos(root, *(row["path"] for row in rows))
    for pattern, text in files.items():
        for name in {pattern.format(**row) for row in rows}:
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(text([row for row in rows if pattern.format(**row) == name]))
    return next(iter(files)).format(**rows[0])
