"""A photo is known by a digest of its decoded pixels, whatever its name, its format or the device that looks at it."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.progress import progress
from mvcn_fast._photos.images import ahead, open_image
from mvcn_fast._photos.pixels import ANY_BITS
from mvcn_fast._photos.samples import Crop, Sample

NO_DIGEST = 0
_ROWS = 256  # of pixels at a time, so that a large photo is not copied whole


class Copies(NamedTuple):
    """Groups of names, each of one photo."""

    duplicates: list[list[str]]
    """Under one label. The first of each group is the one that counts."""
    conflicts: list[list[str]]
    """Under several."""


def digests_of(photos: Sequence[Any]) -> list[int]:
    """Return a signed 64-bit number for each photo, or `NO_DIGEST` for one that cannot be read."""
    return list(progress(ahead(digest_of, photos), "Identifying photos", len(photos)))


def digest_of(photo: Any) -> int:
    """A file's is kept until the file changes, so a second call decodes nothing."""
    with suppress(MVCNError, OSError):
        if not isinstance(photo, Path | Crop):
            return _of_pixels(photo)
        status = os.stat(photo)
        return _of_file(photo, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return NO_DIGEST


def without_duplicates(samples: Sequence[Sample], digests: Sequence[int]) -> tuple[list[int], Copies]:
    """Return the positions of the samples that count, and the copies. A photo under two labels counts once for each."""
    groups: dict[object, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, (sample, digest) in enumerate(zip(samples, digests, strict=True)):
        groups[digest or str(position)][sample.label].append(position)

    def names(positions: Sequence[int]) -> list[str]:
        return [f"{samples[at].label}/{_name(samples[at], at)}" for at in positions]

    alike = [positions for by_label in groups.values() for positions in by_label.values()]
    disputed = [[positions[0] for positions in by_label.values()] for by_label in groups.values() if len(by_label) > 1]
    copies = Copies([names(positions) for positions in alike if len(positions) > 1], list(map(names, disputed)))
    return sorted(positions[0] for positions in alike), copies


def _of_pixels(photo: Any) -> int:
    image = open_image(photo, bits=ANY_BITS)  # the same for every model
    digest = hashlib.sha256(f"{image.width} {image.height} ".encode())
    for top in range(0, image.height, _ROWS):
        digest.update(image.crop((0, top, image.width, min(top + _ROWS, image.height))).tobytes())
    return int.from_bytes(digest.digest()[:8], "big", signed=True)


@lru_cache(100_000)
def _of_file(photo: Path | Crop, version: tuple[int, ...]) -> int:
    return _of_pixels(photo)


def _name(sample: Sample, position: int) -> str:
    return sample.image.name if isinstance(sample.image, Path | Crop) else f"image {position + 1}"
