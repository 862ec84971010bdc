"""Choose the second backbone's constants on two data sets, and score them on the third.

    MVCN_DATA=... python benchmarks/own_models_constants.py

Each constant in turn is tried at a lower and a higher value than the shipped one, and the best on two data sets is
kept. Exits non-zero if the figures on the data sets left out miss a target. It takes a few minutes.
"""

import sys
from contextlib import ExitStack
from functools import cache
from unittest import mock

import torch
from own_models import TARGETS
from own_models_methods import COLUMNS, MODELS, accuracies, data_set, ours, print_table, trials

from mvcn_fast._head.second import ideal, likeness, ridge

ALTERNATIVES = {
    (likeness, "_STRENGTH"): (5.0, 10.0),
    (likeness, "_SHARED"): (0.25, 0.75),
    (likeness, "_SLACK"): (0.25, 0.4),
    (likeness, "_CROWDING"): (0.15, 0.45),
    (ridge, "_STRENGTH"): (9.0, 16.0),
    (ridge, "_OWN_SHARE"): (0.05, 0.2),
    (ridge, "_WHITENING"): (600.0, 2400.0),
    (ridge, "_HALFWAY_PHOTOS"): (7.5, 16.0),
    (ridge, "_GUESSED"): (0.1, 0.5),
    (ideal, "_LIKENESS_KEPT"): (0.0, 0.3),
}


@cache
def scores(path, changes):
    """The mean of new and old accuracy in each column, with the constants in `changes` set."""
    with ExitStack() as stack:
        for (module, name), value in changes:
            stack.enter_context(mock.patch.object(module, name, value))
        methods = [ours(**given) for given in COLUMNS.values()]
        found = [[accuracies(method(each.episode)(each.test), each) for method in methods] for each in trials(path)]
    return torch.tensor(found).mean((0, 2))


def mean_scores(paths, changes=()):
    return torch.stack([scores(path, changes) for path in paths]).mean(0)


def chosen_on(paths):
    changes = ()
    for constant, values in ALTERNATIVES.items():
        candidates = [changes, *((*changes, (constant, value)) for value in values)]
        changes = max(candidates, key=lambda each: mean_scores(paths, each).mean())
    return changes


if __name__ == "__main__":
    rows, left_out = [], []
    for name in sorted(set(map(data_set, MODELS))):
        changes = chosen_on([path for path in MODELS if data_set(path) != name])
        left_out.append(mean_scores([path for path in MODELS if data_set(path) == name], changes))
        moved = [f"{module.__name__.rpartition('.')[2]}.{each} = {value}" for (module, each), value in changes]
        rows.append((name, *left_out[-1].tolist(), ", ".join(moved)))
    means = torch.stack(left_out).mean(0).tolist()
    rows += [("mean, left out", *means, ""), ("mean, as shipped", *mean_scores(MODELS).tolist(), "")]
    print_table(["left out", *COLUMNS, "chosen otherwise"], rows)
    missed = [
        f"Missed: {name} at {got:.2f}" for name, aim, got in zip(COLUMNS, TARGETS, means, strict=True) if got < aim
    ]
    sys.exit("\n".join(missed) or None)
