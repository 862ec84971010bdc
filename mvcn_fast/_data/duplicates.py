"""Find the copies of a photo, also where one was resized or saved again."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from mvcn_fast._data.images import ahead, open_image
from mvcn_fast._data.pixels import LEAST_SIDE
from mvcn_fast._data.samples import Sample
from mvcn_fast._progress import progress

_SIDE, _COARSE_SIDE = 24, 3
_LEVELS = 5  # the most that a pixel of two copies' thumbnails differs. benchmarks/duplicates.py checks it


class Copies(NamedTuple):
    """Groups of names, each of one photo."""

    duplicates: list[list[str]]
    """Under one label. The first of each group is the one that counts."""
    conflicts: list[list[str]]
    """Under several."""


def without_duplicates(samples: Sequence[Sample]) -> tuple[list[int], Copies]:
    """The positions of the samples that count. A photo under two labels counts once for each."""
    groups: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, photo in enumerate(_identities(samples)):
        groups[photo][samples[position].label].append(position)

    def names(positions: Sequence[int]) -> list[str]:
        return [f"{samples[at].label}/{_name(samples[at], at)}" for at in positions]

    alike = [positions for by_label in groups.values() for positions in by_label.values()]
    disputed = [[positions[0] for positions in by_label.values()] for by_label in groups.values() if len(by_label) > 1]
    copies = Copies([names(positions) for positions in alike if len(positions) > 1], list(map(names, disputed)))
    return sorted(positions[0] for positions in alike), copies


def _identities(samples: Sequence[Sample]) -> np.ndarray:
    """A number for each sample, which copies share."""
    prints = np.stack(list(progress(ahead(_fingerprint, samples), "Looking for duplicates", len(samples))))
    prints, places = np.unique(prints, axis=0, return_inverse=True)
    near = KDTree(prints[:, _SIDE**2 :]).query_pairs(_LEVELS, p=np.inf, output_type="ndarray")
    parts = np.array_split(near, 1 + len(near) // 4096)
    same = np.concatenate([part[np.ptp(prints[part], axis=1).max(1) <= _LEVELS] for part in parts])
    links = coo_array((np.ones(len(same)), same.T), shape=(len(prints),) * 2)
    return connected_components(links, directed=False)[1][places.ravel()]


def _fingerprint(sample: Sample) -> np.ndarray:
    """A grey thumbnail, and then a coarse one in colour."""
    source = sample.image() if callable(sample.image) else sample.image
    small = open_image(source, LEAST_SIDE).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=8)
    return np.frombuffer(small.convert("L").tobytes() + small.reduce(_SIDE // _COARSE_SIDE).tobytes(), np.uint8)


def _name(sample: Sample, position: int) -> str:
    return sample.image.name if isinstance(sample.image, Path) else f"image {position + 1}"
