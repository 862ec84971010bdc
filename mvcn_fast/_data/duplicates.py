"""Find the copies of a photo, also where one was resized or saved again.

A photo is a copy only where its every pixel is that of another photo, as it is or as resizing and compressing leave it.
No tolerance would do: a fine scratch changes less than compression does.
"""

import hashlib
import io
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from mvcn_fast._data.images import ahead, open_image, plain_photo, stored_as
from mvcn_fast._data.pixels import LEAST_SIDE
from mvcn_fast._data.samples import Crop, Sample
from mvcn_fast._errors import MVCNError
from mvcn_fast._progress import progress

_SIDE, _LEVELS = 24, 5  # two photos are worth comparing where such thumbnails differ by no more on average
_NEIGHBOURS = 8  # bounds the work for each photo, however alike they all are
_FILTERS = (Image.Resampling.BICUBIC, Image.Resampling.LANCZOS, Image.Resampling.BILINEAR, Image.Resampling.BOX)


class Copies(NamedTuple):
    """Groups of names, each of one photo."""

    duplicates: list[list[str]]
    """Under one label. The first of each group is the one that counts."""
    conflicts: list[list[str]]
    """Under several."""


class _Print(NamedTuple):
    quality: tuple[int, int]  # the number of pixels, and minus the coarseness of the compression
    thumbnail: bytes
    digest: bytes  # of the photo at a size that is quick to decode


def without_duplicates(samples: Sequence[Sample]) -> tuple[list[int], Copies]:
    """The positions of the samples that count. A photo under two labels counts once for each.

    What is learnt of a file is kept until it changes, so a second call decodes nothing.
    """
    groups: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, photo in enumerate(_originals([sample.image for sample in samples])):
        groups[photo][samples[position].label].append(position)

    def names(positions: Sequence[int]) -> list[str]:
        return [f"{samples[at].label}/{_name(samples[at], at)}" for at in positions]

    alike = [positions for by_label in groups.values() for positions in by_label.values()]
    disputed = [[positions[0] for positions in by_label.values()] for by_label in groups.values() if len(by_label) > 1]
    copies = Copies([names(positions) for positions in alike if len(positions) > 1], list(map(names, disputed)))
    return sorted(positions[0] for positions in alike), copies


def _originals(photos: Sequence[Any]) -> list[int]:
    """For each photo the position of the one that it is a copy of, or its own."""
    found = progress(ahead(lambda photo: _once(_print, photo), photos), "Looking for duplicates", len(photos))
    prints = {at: each for at, each in enumerate(found) if each}
    originals, digests = list(range(len(photos))), Counter(each.digest for each in prints.values())
    firsts: dict[bytes, int] = {}
    for at, each in prints.items():
        if digests[each.digest] > 1 and (pixels := _once(_digest_in_full, photos[at])):
            originals[at] = firsts.setdefault(pixels, at)
    for copy, better in _likely_pairs({at: each for at, each in prints.items() if originals[at] == at}):
        if _once(_are_copies, photos[copy], photos[better]):
            originals[copy] = originals[better]
    return [originals[at] for at in originals]


def _likely_pairs(prints: dict[int, _Print]) -> Iterator[tuple[int, int]]:
    """Pair each photo with the most alike of those of a higher quality. A fixed camera's are all of one quality."""
    if len({each.quality for each in prints.values()}) < 2:
        return
    positions = sorted(prints, key=lambda at: prints[at].quality, reverse=True)
    thumbnails = np.stack([np.frombuffer(prints[at].thumbnail, np.uint8) for at in positions])
    quarters = thumbnails.reshape(-1, 2, _SIDE // 2, 2, _SIDE // 2, 3).mean((2, 4), np.float32).reshape(-1, 12)
    nearest = KDTree(quarters).query(quarters, _NEIGHBOURS, eps=1, distance_upper_bound=2 * _LEVELS)[1]
    for row, (at, others) in enumerate(zip(positions, nearest.tolist(), strict=True)):
        if better := [
            other for other in others if other < row and prints[positions[other]].quality > prints[at].quality
        ]:
            gaps = np.abs(thumbnails[better].astype(np.int16) - thumbnails[row])
            if gaps[closest := gaps.sum(1).argmin()].mean() <= _LEVELS:
                yield at, positions[better[closest]]


def _print(photo: Any) -> _Print:
    image = open_image(photo, LEAST_SIDE)
    (width, height), compression = _storage(photo)
    coarseness = sum(map(sum, compression.get("qtables", {}).values()))
    thumbnail = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=8)
    return _Print((width * height, -coarseness), thumbnail.tobytes(), _digest(image))


def _storage(photo: Any) -> tuple[tuple[int, int], dict[str, Any]]:
    """Boxes all count as of one quality: one that is a little larger is no better copy of another."""
    if isinstance(photo, Crop):
        return (0, 0), {}
    return stored_as(photo) if isinstance(photo, str | Path | bytes) else (open_image(photo).size, {})


def _digest(image: Image.Image) -> bytes:
    return hashlib.sha256(image.tobytes()).digest() + str(image.size).encode()


def _digest_in_full(photo: Any) -> bytes:
    return _digest(open_image(photo))


def _are_copies(lesser: Any, better: Any) -> bool:
    """Of two photos of one size, the copy may be the one that was saved with the higher quality."""
    first, second = open_image(lesser), open_image(better)
    if first.size == second.size:
        return _compressed(second, lesser) == first.tobytes() or _compressed(first, better) == second.tobytes()
    return any(_compressed(second.resize(first.size, each), lesser) == first.tobytes() for each in _FILTERS)


def _compressed(image: Image.Image, like: Any) -> bytes:
    """The pixels of `image` once it has been saved as the photo `like` was."""
    if compression := _storage(like)[1]:
        image.save(file := io.BytesIO(), "JPEG", **compression)
        image = open_image(file)
    return image.tobytes()


def _once(function: Callable[..., Any], *photos: Any) -> Any:
    """Call `function`, unless it has seen these files as they are. None for a photo that cannot be read."""
    with suppress(MVCNError, OSError):
        if all(isinstance(photo, Path | Crop) for photo in photos):
            versions = tuple((each.st_ino, each.st_size, each.st_mtime_ns) for each in map(os.stat, photos))
            return _remembered(function, photos, versions)
        return function(*(plain_photo(photo() if callable(photo) else photo) for photo in photos))


@lru_cache(60_000)  # at 2 kB a photo
def _remembered(function: Callable[..., Any], photos: tuple[Any, ...], versions: tuple[Any, ...]) -> Any:
    return function(*photos)


def _name(sample: Sample, position: int) -> str:
    return sample.image.name if isinstance(sample.image, Path | Crop) else f"image {position + 1}"
