"""Tell segmentation masks from the photos that they lie beside."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.images import open_image
from mvcn_fast._photos.samples import abridge
from mvcn_fast._photos.walking import names_no_class

_WORD = r"(masks?|seg|segmentations?|gt|ground[ _-]?truth|trimaps?)"
_NAMED = re.compile(rf"[ _.-]{_WORD}([ _-]?\d+)?$|^{_WORD}[ _.-]|(?<=\d){_WORD}$", re.IGNORECASE)
_HINT = re.compile(rf"(?<![a-z])({_WORD}|labels?|annotations?)(?![a-z])", re.IGNORECASE)
_LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm")


def without_masks(files: Iterable[Path]) -> list[Path]:
    """A mask shows two of three signs: a photo of its name beside it, a word such as "mask", and next to no colours."""
    files, beside = list(files), defaultdict(list)
    for file in files:
        beside[file.parent, file.stem].append(file)
        if names_no_class(file.parent.name):  # images/a.jpg is beside masks/a.png
            beside[file.parent.parent, file.stem].append(file)

    def is_mask(file: Path) -> bool:
        def twins(folder: Path, *stems: str) -> list[Path]:
            return [each for stem in stems for each in beside.get((folder, stem), ()) if each != file]

        plain, folder = _NAMED.sub("", file.stem), file.parent
        if plain != file.stem and twins(folder, plain):
            return True
        if re.fullmatch(_WORD, folder.name, re.IGNORECASE) and twins(folder.parent, plain, file.stem):
            return True
        stems = file.stem, re.sub(r"[ _.-][^ _.-]*$", "", file.stem)
        found = twins(folder, *stems) if file.suffix.lower() in _LOSSLESS else []
        return bool(found) and _is_flat(file) and not all(map(_is_flat, found))

    # Below the folder that all share, whose own name says nothing of any one file.
    shared = len(Path(os.path.commonpath([file.parent for file in files] or [Path()])).parts)
    hinted = [
        file for file in files if file.suffix.lower() in _LOSSLESS and _HINT.search("/".join(file.parts[shared:]))
    ]
    if masks := {*filter(is_mask, files), *filter(_is_flat, hinted)}:
        named = abridge(sorted(f"{mask.parent.name}/{mask.name}" for mask in masks), 3)
        warnings.warn(f"Left out the masks of other photos: {named}. Rename any that is a photo.", stacklevel=2)
    return [file for file in files if file not in masks]


def _is_flat(file: Path) -> bool:
    """Whether eight colours fill nearly all of it. The rest allows for soft edges."""
    try:
        image = open_image(file)
    except MVCNError:  # it is named with the other unreadable photos
        return False
    counts = sorted(count for count, _ in image.getcolors(1024) or ())
    return sum(counts[-8:]) > 0.95 * image.width * image.height
