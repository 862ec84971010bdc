"""The boxes of COCO and Pascal VOC, as the rows of a table: a place for messages, and the cells."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from mvcn_fast._common.errors import MVCNError, briefly

COCO_HEADER = ["file", "label", "left", "top", "width", "height"]
VOC_HEADER = ["file", "label", "xmin", "ymin", "xmax", "ymax"]


def is_coco(content: Any) -> bool:
    keys = ("images", "annotations", "categories")
    return isinstance(content, dict) and all(isinstance(content.get(key), list) for key in keys)


def coco_rows(content: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """A crowd's box holds many things, so it is no photo of one."""
    files = {str(image["id"]): image["file_name"] for image in content["images"]}
    names = {str(category["id"]): category["name"] for category in content["categories"]}
    for at, each in enumerate(content["annotations"], 1):
        if not each.get("iscrowd"):
            file, name = files.get(str(each["image_id"])), names.get(str(each["category_id"]))
            # An outline without a box must not pass for the whole photo.
            yield f"annotation {at}", [file, name, *(each.get("bbox") or ["no bbox"] * bool(each.get("segmentation")))]


def voc_rows(files: Iterable[Path], photos: Iterable[Path]) -> Iterator[tuple[str, list[str]]]:
    """A file speaks of the photo of its own name, since the name inside it is stale once photos are renamed."""
    by_stem = defaultdict(list)
    for photo in photos:
        by_stem[photo.stem].append(photo)
    for file in files:
        try:
            annotation = ElementTree.parse(file).getroot()
        except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
            raise MVCNError(f"{file} is damaged ({briefly(error)}): export it again.") from error
        stated = Path(annotation.findtext("filename", "").strip().replace("\\", "/"))
        found = by_stem.get(file.stem) or by_stem.get(Path(file.stem).stem) or by_stem.get(stated.stem, [])
        fits = {each: (len({*each.parent.parts} & {*file.parts}), each.suffix == stated.suffix) for each in found}
        photo, *others = [each for each in found if fits[each] == max(fits.values())] or [
            Path(stated.name or file.stem)
        ]
        if others:
            raise MVCNError(f"Cannot tell whether {file} speaks of {photo} or of {others[0]}: move one away.")
        for at, each in enumerate(annotation.findall("object"), 1):
            edges = [each.findtext(f"bndbox/{edge}") or f"no {edge}" for edge in VOC_HEADER[2:]]
            yield f"object {at} of {file.name}", [str(photo), each.findtext("name", ""), *edges]
