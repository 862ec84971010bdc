"""How often the report's ranges hold the truth on unseen photos, and how wide they are.

    MVCN_DATA=... python benchmarks/honesty.py

Exits non-zero if a target is missed. It takes about four minutes on one core. These models helped to fit the ranges:
`fit_estimates.py` prints the coverage with each data set left out.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from statistics import fmean, median

from honesty_trials import (
    IMAGENET,
    MAIN,
    REQUESTS,
    additions,
    judged_models,
    new_accuracy,
    old_photos,
    points_lost,
    trials,
)
from recipe_episodes import fit, print_table
from recipe_protocols import models

from mvcn_fast._head.estimates import estimate
from mvcn_fast.recipes import Auto

HELD, LIMITS = 80, (1, 5, 10)
WIDEST = {"own models": 15, "ImageNet": 3}


def holds(span, truth):
    return 100 * (span[0] - 1e-4 <= truth <= span[1] + 1e-4)


def coverage_table(title, held):
    """A row for each model, and its misses."""
    columns = list(dict.fromkeys(column for _, column in held))
    cells = {key: fmean(values) for key, values in held.items()}
    rows = [(model, *(cells.get((model, column), "") for column in columns)) for model in judged_models()]
    rows.append(("mean", *(fmean(v for (_, each), v in cells.items() if each == column) for column in columns)))
    print_table([title, *columns], rows, digits=0)
    return cells


def misses_of(title, held):
    """A cell has as few as ten additions, so a model is judged on its whole row, and a column on all models."""
    cells, groups = coverage_table(title, held), defaultdict(list)
    for (model, column), values in held.items():
        groups[model] += values
        groups[column].append(cells[model, column])
        if column == MAIN:
            groups[f"{model}, {MAIN}"] = values
    return [f"{title}, {name}: {fmean(values):.0f}%" for name, values in groups.items() if fmean(values) < HELD]


def ranges():
    accuracy, loss, figures = defaultdict(list), defaultdict(list), defaultdict(list)
    for model in judged_models():
        for request in REQUESTS:
            for (task, new, old), head in additions(model, request):
                found, right, lost = estimate(head, task), new_accuracy(head, new), points_lost(task.base, head, old)
                accuracy[model, request.kind].append(holds(found.accuracy_range, right))
                loss[model, request.kind].append(holds(found.base_loss_range, lost))
                if request.kind == MAIN:
                    widths = (high - low for low, high in (found.accuracy_range, found.base_loss_range))
                    figures[model, request.shots].append((*widths, found.base_loss, lost))
    misses = misses_of("accuracy held", accuracy) + misses_of("forgetting held", loss)
    columns = ("accuracy: width", "forgetting: width", "estimated", "true")
    rows = [
        (model, *(median(column) for shots in (1, 5) for column in zip(*figures[model, shots], strict=True)))
        for model in judged_models()
    ]
    print_table(["medians", *(f"{shots}: {name}" for shots in ("1 photo", "5 photos") for name in columns)], rows)
    rows = []
    for group, names in {"own models": models("own_models"), "ImageNet": IMAGENET}.items():
        widths = [
            median(f[1] for name in names for n in shots for f in figures[name, n]) for shots in ([1], [5], [1, 5])
        ]
        rows.append((group, *widths, WIDEST[group]))
        misses += [f"width on {group}: {widths[-1]:.1f}"] * (widths[-1] > WIDEST[group])
    print_table(["forgetting: median width", "1 photo", "5 photos", "both", "target"], rows)
    return misses


def with_old_photos():
    held, flagged, limited = defaultdict(list), defaultdict(list), defaultdict(list)
    for model in judged_models():
        drawn = [trial for request in REQUESTS if request.kind == MAIN for trial in trials(model, request)]
        for seed, trial in enumerate(drawn[:: len(drawn) // 20]):
            head = fit(replace(trial.task))
            for name, (features, labels), others in old_photos(model, seed):
                task = replace(trial.task, base_features=features, base_labels=labels)
                found = estimate(head, task)
                held[model, name].append(holds(found.base_loss_range, points_lost(task.base, head, others)))
                flagged[name].append(100 * found.base_photos_flatter)
                limit = LIMITS[seed % len(LIMITS)]
                capped = fit(task, Auto(max_forgetting=limit))
                vouched = estimate(capped, task, max_forgetting=limit).base_photos_needed is None
                limited[name].append((vouched, points_lost(task.base, capped, others) <= limit))
    misses, rows = misses_of("forgetting held, with old photos", held), []
    for name, outcomes in limited.items():
        kept = [100 * kept for vouched, kept in outcomes if vouched]
        rows.append((name, len(outcomes), fmean(flagged[name]), len(kept), fmean(kept) if kept else ""))
        misses += [f"max_forgetting, {name}: {fmean(kept):.0f}%"] if kept and fmean(kept) < HELD else []
    print_table(["old photos", "additions", "% called flattering", "limits vouched for", "% of those kept"], rows, 0)
    return misses + ["no limit was vouched for"] * (not any(row[3] for row in rows))


if __name__ == "__main__":
    missed = ranges() + with_old_photos()
    sys.exit("\n".join(["Missed:", *missed]) if missed else 0)
