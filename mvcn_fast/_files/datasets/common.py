"""A data set of base and novel classes, as its readers return it."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mvcn_fast._errors import MVCNError
from mvcn_fast._files.samples import Sample, Split


@dataclass(frozen=True)
class Dataset:
    base: Split
    """`train` is for pretraining, and `valid` for scoring."""
    novel: Split
    """Episodes are drawn from `train`. `valid` is empty unless the data set fixes the queries."""
    is_features: bool = False
    """Whether each `Sample.image` is a vector of features."""


def hold_out(samples: Sequence[Sample], share: float = 0.2, seed: int = 0, limit: int | None = 50) -> Split:
    """Set aside `share` of each class, up to `limit` images. A class keeps at least one image to train on.

    The defaults are for data sets that score no base images of their own. They never change, since a model must be
    scored on the images that its pretraining left out.
    """
    positions = defaultdict(list)
    for position, sample in enumerate(samples):
        positions[sample.label].append(position)
    held: set[int] = set()
    for label, members in positions.items():
        draw = random.Random(f"{seed} {label}")  # `random()` alone is promised to stay the same across Pythons
        count = min(max(1, round(share * len(members))), len(members) - 1, limit or len(members))
        held.update(sorted(members, key=lambda _: draw.random())[:count])
    return Split(
        [sample for position, sample in enumerate(samples) if position not in held],
        [samples[position] for position in sorted(held)],
    )


def require_files(root: Path, names: Sequence[str], title: str) -> list[Path]:
    if missing := [name for name in names if not (root / name).is_file()]:
        raise MVCNError(f"{root} looks like {title}, but lacks {', '.join(missing)}.")
    return [root / name for name in names]
