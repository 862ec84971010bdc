"""The solver on fourteen models as users train them, in nine situations.

python benchmarks/suite.py [FOLDER]    FOLDER holds the data sets, by default $MVCN_DATA/suite
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from recorded import check, finish

from mvcn_fast._solver.memory import UNLABELLED, Memory, Settings
from mvcn_fast._solver.solve import solve
from mvcn_fast.recipes import Head

DATA = Path(os.environ.get("MVCN_DATA") or Path(__file__).resolve().parents[2] / "shared")
sys.path += [*filter(os.path.isdir, sys.argv[1:2]), str(DATA / "suite")]
import protocol  # noqa: E402

# The second backbone of each column, and whether it has the names.
COLUMNS = {
    "own": (None, False),
    "DINOv2": ("dinov2", False),
    "SigLIP": ("siglip", False),
    "SigLIP and names": ("siglip", True),
}
# The last release's mean of new and old in each situation, on its own features and with DINOv2.
RELEASED = {
    "own": [69.3, 57.3, 77.4, 69.3, 69.3, 69.3, 69.3, 69.3, 69.35],
    "DINOv2": [74.8, 65.2, 80.45, 78.65, 80.65, 82.8, 76.9, 74.8, 78.2],
}


def features(photos, second):
    return torch.cat([photos.own, getattr(photos, second)], 1) if second else photos.own


def memory_of(episode, second, use_names=False, revise_old=True):
    """Return what `mvcn add --revise-old` remembers of an episode. Photos of old classes are its --base-data."""
    labelled, unlabelled = features(episode.labelled, second), features(episode.unlabelled, second)
    count, width = len(episode.names), labelled.shape[1] - episode.weight.shape[1]
    memory = Memory.of(Head(episode.weight, episode.bias)).with_second_width(width)
    memory = memory.with_classes(count, range(len(episode.weight), count)).with_photos(labelled, episode.labels)
    memory = memory.with_photos(unlabelled, torch.full((len(unlabelled),), UNLABELLED))
    return replace(
        memory, names=F.normalize(episode.names) if use_names else None, settings=Settings(revise_old=revise_old)
    )


def method(second, use_names=False, rename=lambda names: names):
    def fit(episode):
        head = solve(memory_of(episode._replace(names=rename(episode.names)), second, use_names)).head
        return lambda photos: head.logits(features(photos, second))

    return fit


def dealt_out(names):
    """Return the names in a random order, another for each set of names."""
    generator = torch.Generator().manual_seed(int(1e4 * names.sum().abs()))
    return names[torch.randperm(len(names), generator=generator)]


def both(figures):
    return float(figures[..., :2].mean())


def check_targets(cells):
    of = {column: torch.stack([row[column] for row in cells.values()]) for column in COLUMNS}
    named = {situation: row["SigLIP and names"] for situation, row in cells.items()}
    every = list(protocol.models())
    signs = named["new photos"][[model.data_set == "signs" for model in every]].mean(0)
    random_names = method("siglip", True, dealt_out)
    useless = [protocol.accuracy(random_names, m, **each) for each in protocol.SITUATIONS.values() for m in every]
    figures = {
        "own: mean of new and old": (both(of["own"]), 69.1, 70),
        "own: every class the same": (of["own"][..., 3].mean(), 65.9, 66),
        "own: old classes, from the new photos alone": (cells["new photos"]["own"][:, 1].mean(), 63.3, 64),
        "DINOv2: mean of new and old": (both(of["DINOv2"]), 77.3, 78),
        "DINOv2: every class the same": (of["DINOv2"][..., 3].mean(), 72, 73.5),
        "SigLIP: mean of new and old": (both(of["SigLIP"]), 80.4, 81),
        **{
            f"{column}: the worst situation against the last release": (
                min(both(now) - then for now, then in zip(of[column], released, strict=True)),
                {"own": -1.5, "DINOv2": -1.7}[column],
                -1.5,
            )
            for column, released in RELEASED.items()
        },
        "names: mean of new and old": (both(of["SigLIP and names"]), 86.8, 88),
        "names: new classes, from the new photos alone": (named["new photos"][:, 0].mean(), 90.2, 92),
        "names: old classes, from the new photos alone": (named["new photos"][:, 1].mean(), 81, 81),
        "names: old classes, from one photo a class": (named["one photo"][:, 1].mean(), 78.2, 76),
        "names: old points gained on signs": (signs[1] - signs[2], -15.1, -7),
        "names: dealt out at random, against none": (both(torch.stack(useless)) - both(of["SigLIP"]), -0.2, -0.5),
        "names: ten corrections, against none": (both(named["corrected"]) - both(named["new photos"]), 1.4, 1),
    }
    for name, (value, recorded, target) in figures.items():
        check(name, float(value), recorded, target, slack=0.3)
    finish()


if __name__ == "__main__":
    folders = [Path(each).resolve() for each in sys.argv[1:]]
    cells = protocol.table({column: method(*options) for column, options in COLUMNS.items()}, *folders)
    if folders in ([], [DATA.resolve() / "suite"]):  # the recorded figures are for these data sets
        check_targets(cells)
