"""The boxes of COCO and Pascal VOC, as the rows of a table: a place for messages, and the cells."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import truediv
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from mvcn_fast._common.errors import MVCNError, briefly

BOX_HEADER = ["file", "label", "xmin", "ymin", "xmax", "ymax"]


def is_coco(content: Any) -> bool:
    keys = ("images", "annotations", "categories")
    return isinstance(content, dict) and all(isinstance(content.get(key), list) for key in keys)


def coco_rows(content: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """A crowd's box holds many things, so it is no photo of one."""
    images = {str(image["id"]): image for image in content["images"]}
    names = {str(category["id"]): category["name"] for category in content["categories"]}
    for at, each in enumerate(content["annotations"], 1):
        if not each.get("iscrowd"):
            image, name = images.get(str(each["image_id"]), {}), names.get(str(each["category_id"]))
            edges: list[Any] = ["no bbox"] * bool(each.get("segmentation"))  # an outline is not the whole photo
            if each.get("bbox"):
                left, top, width, height = map(float, each["bbox"])
                edges = _as_shares([left, top, left + width, top + height], image.get("width"), image.get("height"))
            yield f"annotation {at}", [image.get("file_name"), name, *edges]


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
            edges = [each.findtext(f"bndbox/{edge}") or f"no {edge}" for edge in BOX_HEADER[2:]]
            edges = _as_shares(edges, annotation.findtext("size/width"), annotation.findtext("size/height"))
            yield f"object {at} of {file.name}", [str(photo), each.findtext("name", ""), *edges]


def _as_shares(edges: list[Any], width: Any, height: Any) -> list[Any]:
    """Relative to the size that the annotation states, so that they hold for photos that were resized since."""
    with suppress(TypeError, ValueError, ZeroDivisionError):  # no size is stated, or the table names the faulty number
        if max(numbers := list(map(float, edges))) > 1:
            shares = map(truediv, numbers, (float(width), float(height)) * 2)
            return [f"{min(max(share, 0), 1):.7f}" for share in shares]
    return edges
