"""Additions to users' own models, with a second backbone: the figures of docs/accuracy.md.

    MVCN_DATA=... python benchmarks/own_models.py [TABLE ...]

Prints Markdown tables, and exits non-zero if a target is missed.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median

import torch
import torch.nn.functional as F
from own_models_methods import (
    COLUMNS,
    FOLDER,
    MODELS,
    accuracies,
    data_set,
    fitted,
    in_rounds,
    joined,
    ours,
    own_features,
    pools,
    print_table,
    protocol,
    published,
    second_alone,
    task_of,
    trials,
)
from safetensors.torch import load_file

from mvcn_fast._head.second.estimates import estimate
from mvcn_fast._head.second.limit import photos_needed
from mvcn_fast._head.second.recipe import TwoBackbones
from mvcn_fast._head.solver import solve

TODAY, TARGETS = 65.5, (73, 76, 77, 80)
ALL_COLUMNS = {"own features": own_features()} | {name: ours(**given) for name, given in COLUMNS.items()}
MIXTURES = [
    ("old", "new"),
    ("old",),
    ("new",),
    ("unrelated",),
    ("unknown",),
    ("old", "unrelated"),
    ("new", "unrelated"),
    ("new", "few old classes"),
    ("old", "new", "unrelated", "unknown"),
]


def main_table():
    without = own_features(TwoBackbones(revise_old=True), everything=True)
    scores = protocol.table(ALL_COLUMNS | {"no second, both, revised": without, "second alone": second_alone}).mean(2)
    own, *columns, no_second, alone = scores.T
    return {
        f"own features reach {TODAY}": round(float(own.mean()), 1) >= TODAY,
        **{
            f"{name} reaches {aim}": got.mean() >= aim for name, aim, got in zip(COLUMNS, TARGETS, columns, strict=True)
        },
        "no model is a point behind the second backbone alone": (columns[-1] - alone).min() >= -1,
        "no model is a point worse for the second backbone": (torch.stack(columns) - own).min() >= -1,
        "no model is worse for more photos without one": (no_second - own).min() >= 0,
    }


def shots():
    met = {}
    for count in (1, 10):
        print(f"\n{count} a class:\n")
        own, *columns = protocol.table(ALL_COLUMNS, shots=count).mean(2).T
        met[f"no model is a point worse at {count} a class"] = (torch.stack(columns) - own).min() >= -1
    return met


def one_class():
    own, *columns = protocol.table(ALL_COLUMNS, ways=1).mean(2).T
    return {"no model is a point worse with one new class": (torch.stack(columns) - own).min() >= -1}


def rounds():
    """All 20 new grocery classes, at once and in four rounds."""
    with tempfile.TemporaryDirectory() as folder:
        for path in MODELS:
            if data_set(path) == "grocery":
                (Path(folder) / path.name).symlink_to(path.resolve())
        print("At once:\n")
        own, *columns = protocol.table(ALL_COLUMNS, Path(folder), ways=20).mean(2).T
        print("\nIn four rounds:\n")
        methods = {name: in_rounds(5, **given) for name, given in COLUMNS.items()}
        stepwise = protocol.table(methods, Path(folder), ways=20).mean(2).T
    return {
        "no model is a point worse with 20 new classes": (torch.stack(columns) - own).min() >= -1,
        "four rounds end within 2 points of one": (stepwise - torch.stack(columns)).min() >= -2,
    }


def mixtures():
    """What each kind of unlabelled folder adds to the mean of new and old accuracy, and to the worst model's."""
    settings = {"alone": {}, "revised": {"revise_old": True}, "with old photos": {"old": True}}
    settings["with old photos, revised"] = {"old": True, "revise_old": True}

    def gains(path, seed, trial):
        kinds = pools(path, trial, seed)
        folders = [protocol.Photos(*map(torch.cat, zip(*map(kinds.get, names), strict=True))) for names in MIXTURES]
        episodes = [trial.episode._replace(unlabelled=folder) for folder in folders]
        return [
            [score(trial, episode, unlabelled=True, **given) - without for episode in episodes]
            for given in settings.values()
            for without in [score(trial, trial.episode, **given)]
        ]

    def score(trial, episode, **given):
        return fmean(accuracies(ours(**given)(episode)(trial.test), trial))

    found = torch.tensor([[gains(path, *each) for each in enumerate(trials(path))] for path in MODELS]).mean(1)
    cells = [[f"{each.mean():+.1f} ({each.min():+.1f})" for each in row] for row in found.permute(2, 1, 0)]
    print_table(["folder", *settings], [(", ".join(names), *row) for names, row in zip(MIXTURES, cells, strict=True)])
    return {"no unlabelled folder costs a point on average": found.mean(0).min() >= -1}


def field():
    """Every method gets the new photos and two of each old class."""
    views = {
        "the model's own features": lambda photos: photos.own,
        "the second backbone's": lambda photos: photos.second,
        "both, each of length 1": lambda photos: torch.cat([F.normalize(photos.own), F.normalize(photos.second)], 1),
    }
    best = 0
    for title, features in views.items():
        print(f"\nOn {title}:\n")
        methods = {name: published(name, features) for name in ("ncm", "teen", "fecam", "ranpac")}
        best = max(best, protocol.table(methods).mean((0, 2)).max())
    print("\nOurs:\n")
    scores = protocol.table({"old rows kept": ours(old=True), "revised": ours(old=True, revise_old=True)}).mean((0, 2))
    return {"with old classes revised, as theirs are, we lead the field": scores[1] > best}


def imagenet():
    """A 1,000-class head, with another model as the second backbone. Their files begin with the same photos."""
    rows, every = [], []
    for own_name, second_name in (("resnet50", "vit_base"), ("vit_base", "resnet50")):
        own, second = (load_file(FOLDER.parent / "heads" / f"{name}.safetensors") for name in (own_name, second_name))
        for kind in ("flowers", "trash"):
            drawn = [_imagenet_trial(own, second, f"novel.{kind}", seed) for seed in range(5)]
            found = [[accuracies(fit(each.episode)(each.test), each) for fit in ALL_COLUMNS.values()] for each in drawn]
            rows.append((f"{own_name} + {second_name}, {kind}", torch.tensor(found).mean(0)))
            every += drawn
    print_table(["case", *ALL_COLUMNS], [(name, *(f"{a:.1f} / {b:.1f}" for a, b in row)) for name, row in rows])
    print()
    means = torch.stack([row.mean(1) for _, row in rows])
    return {
        "no ImageNet case is a point worse for the second backbone": (means - means[:, :1]).min() >= -1,
        "forgetting's range holds 8 times in 10 on ImageNet": all(row[3] >= 80 for row in _range_table(every)),
    }


def _imagenet_trial(own, second, part, seed):
    generator, n_old = torch.Generator().manual_seed(seed), len(own["weight"])
    classes = torch.randperm(int(own[f"{part}.y"].max()) + 1, generator=generator)[:5]
    new = torch.stack([torch.randperm(20, generator=generator) for _ in classes])
    old = torch.randperm(min(len(own["base.y"]), len(second["base.y"])), generator=generator).tensor_split([100, 250])

    def features(case, new_rows, old_rows):
        groups = [
            case[f"{part}.x"][case[f"{part}.y"] == each][rows] for each, rows in zip(classes, new_rows, strict=True)
        ]
        return torch.cat([*groups, case["base.x"][old_rows]]).float()

    def photos(new_rows, old_rows):
        labels = torch.cat([n_old + torch.arange(5).repeat_interleave(new_rows.shape[1]), own["base.y"][old_rows]])
        return protocol.Photos(*(features(case, new_rows, old_rows) for case in (own, second))), labels

    given = *photos(new[:, :5], old[0][:0]), *photos(new[:, :0], old[0]), photos(new[:, 5:10], old[1])[0]
    episode = protocol.Episode(own["weight"], own["bias"], *given)
    return protocol.Trial(episode, *photos(new[:, 10:], old[2]), None)


def ranges():
    rows = _range_table([trial for path in MODELS for trial in trials(path)])
    return {
        "each range holds 8 times in 10": all(min(row[1], row[3]) >= 80 for row in rows),
        **{f"forgetting's range is at most 15 points wide for {row[0]}": row[4] <= 15 for row in rows},
    }


def _range_table(drawn):
    """How often the report's ranges hold the truth, and their median widths."""
    rows = []
    for name, given in COLUMNS.items():
        accuracy, loss = [], []
        for trial in drawn:
            head, task = fitted(trial.episode, **given)
            new, old = accuracies(head.logits(joined(trial.test)).argmax(1), trial)
            _, before = accuracies(task.base.logits(joined(trial.test)).argmax(1), trial)
            report = estimate(head, task)
            accuracy.append((*report.accuracy_range, new))
            loss.append((*report.base_loss_range, before - old))
        rows.append([name])
        for found in (accuracy, loss):
            rows[-1].append(100 * fmean(low <= truth <= high for low, high, truth in found))
            rows[-1].append(median(high - low for low, high, _ in found))
    print_table(["given", "new accuracy held, %", "width", "forgetting held, %", "width"], rows)
    return rows


def limits():
    """`max_forgetting`, from two photos of each old class that the base was trained on."""
    rows = []
    for points in (1, 5, 10):
        held = {True: [], False: []}
        for trial in (trial for path in MODELS for trial in trials(path)):
            head, task = fitted(trial.episode, old=True, max_forgetting=points)
            after, before = (accuracies(each.logits(joined(trial.test)).argmax(1), trial) for each in (head, task.base))
            held[photos_needed(task, points) is None].append(before[1] - after[1] <= points)
        rows.append((points, sum(held[True]), len(held[True]), sum(held[False]), len(held[False])))
    print_table(["limit", "held", "of those vouched for", "held", "of the others"], rows)
    return {"a limit that is vouched for holds 8 times in 10": all(row[1] >= 0.8 * row[2] for row in rows)}


def scaling():
    """Seconds to solve, for a folder of the protocol's photos repeated with noise."""
    task, rows = task_of(trials(MODELS[0])[0].episode, unlabelled=True), []
    for count in (2_000, 20_000):
        pool = task.unlabelled[torch.arange(count) % len(task.unlabelled)]
        pool = pool + 0.02 * torch.randn(pool.shape, generator=torch.Generator().manual_seed(0))
        own, second = pool.tensor_split([-task.second_width], 1)
        pool, times = joined(protocol.Photos(own, second)), []
        for _ in range(3):
            start = time.process_time()
            solve(TwoBackbones(), [replace(task, unlabelled=pool)])
            times.append(time.process_time() - start)
        rows.append((count, min(times)))
    print_table(["unlabelled photos", "CPU seconds"], [(count, f"{seconds:.2f}") for count, seconds in rows])
    return {"ten times the photos take at most 11 times as long": rows[1][1] <= 11 * rows[0][1]}


TABLES = {"main": main_table} | {
    table.__name__: table for table in (shots, one_class, rounds, mixtures, field, imagenet, ranges, limits, scaling)
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(TABLES):
        sys.exit(f"There is no table {', '.join(sorted(unknown))}: choose from {', '.join(TABLES)}.")
    missed = []
    for name in sys.argv[1:] or TABLES:
        print(f"\n## {name}\n")
        missed += [target for target, met in TABLES[name]().items() if not met]
    sys.exit("\n".join(f"Missed: {target}" for target in missed) or None)
