"""What the old classes lose as ever more photos of new ones are added, on average and at worst.

python benchmarks/old_classes.py [FOLDER]    FOLDER holds the data sets, by default $MVCN_DATA/suite
"""

import sys
from pathlib import Path

import torch
from recorded import check, finish
from suite import COLUMNS, DATA, method, protocol

import forgetting  # isort: skip  (`suite` puts its folder on the path)

METHODS = {column: method(*COLUMNS[column]) for column in ("own", "DINOv2", "SigLIP and names")}
OLD_SIDE = {"two of each old class": {"old": 2}, "unlabelled ones": {"pool": "mixed"}}
# The new classes' accuracy and the points that the old ones lose: as recorded, and the targets.
FIGURES = {
    "own: mean": ((69.6, 13.6), (67.2, 12.5)),
    "names: mean": ((86.8, 4.2), (86, 6)),
    "names: 80 photos": ((88.6, 20.7), (85, 20)),
    "DINOv2: 80 photos": ((83.6, 25.2), (76, 25)),
    "names: 80 photos, with two of each old class": ((90.6, 3.8), (85, 10)),
    "names: 80 photos, with unlabelled ones": ((90.9, -0.8), (85, 10)),
}
WORST_LOSSES = {0.9: (26.5, 25), 1.0: (44, 45)}  # with names, by quantile


def with_old_side(folder):
    """Return the figures of 80 new photos a class beside photos of the old side."""
    found = {}
    for name, situation in OLD_SIDE.items():
        models = protocol.models(folder / "many_photos")
        figures = [protocol.accuracy(METHODS["SigLIP and names"], each, shots=80, **situation) for each in models]
        if figures:
            new, old, before, _ = torch.stack(figures).mean(0).tolist()
            found[f"names: 80 photos, with {name}"] = new, before - old
            print(f"SigLIP and names, 80 photos, with {name}: {new:.1f} / {before - old:.1f}")
    return found


def check_targets(cells, found):
    for name, each in zip(("own", "DINOv2", "names"), cells.values(), strict=True):
        found[f"{name}: mean"] = each.groupby("data set")[["new", "loss"]].mean().mean()
        found[f"{name}: 80 photos"] = each[each.situation == "80 photos"][["new", "loss"]].mean()
    for name, (recorded, targets) in FIGURES.items():
        new, loss = found[name]
        check(f"{name}: new classes", new, recorded[0], targets[0], slack=0.3)
        check(f"{name}: old points lost", loss, recorded[1], targets[1], slack=0.3, higher_is_better=False)
    for quantile, (recorded, target) in WORST_LOSSES.items():
        loss = cells["SigLIP and names"].loss.quantile(quantile)
        check(f"names: loss at the quantile {quantile}", loss, recorded, target, slack=1, higher_is_better=False)
    finish()


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else DATA / "suite").resolve()
    cells, found = forgetting.table(METHODS, folder), with_old_side(folder)
    if folder == (DATA / "suite").resolve():  # the recorded figures are for these data sets
        check_targets(cells, found)
