"""Familiarity, corrections and merged classes, on stored features.

    MVCN_DATA=... python benchmarks/keeping.py [TABLE ...]

Prints Markdown tables, and exits non-zero if a target is missed.
"""

import random
import sys
from contextlib import ExitStack
from functools import cache
from statistics import fmean
from typing import NamedTuple
from unittest import mock

import torch
import torch.nn.functional as F
from own_models_methods import FOLDER, MODELS, data_set, fitted, joined, pools, print_table, trials
from safetensors.torch import load_file

from mvcn_fast._head import familiarity, memory
from mvcn_fast._head.correction import corrected
from mvcn_fast._head.familiarity import Familiarity
from mvcn_fast._head.merging import merged
from mvcn_fast._head.second.memory import remember
from mvcn_fast._head.solver import solve
from mvcn_fast.recipes import Auto, Head, Task

HEADS = sorted((FOLDER.parent / "heads").glob("*.safetensors"))
WITH_UNKNOWN = [path for path in MODELS if len(trials(path)[0].unknown.own)]
RATE = 0.05
SECOND = {
    "second backbone": {},
    "+ old photos": {"old": True},
    "+ unlabelled": {"unlabelled": True},
    "both, revised": {"old": True, "unlabelled": True, "revise_old": True},
}
ALTERNATIVES = {
    "_SHARPNESS": (3.0, 5.0),
    "_RUNNER_UP": (0.3, 0.8),
    "_COMMON": ((0.0, 0.0), (0.0, 10.6)),
    "_ECHO": (0.0, 6.0),
    "_SLOPE": (40.0, 70.0),
    "_OFFSET": (1.0, 4.0),
}


class Case(NamedTuple):
    head: Head
    memory: dict
    second_width: int
    photos: torch.Tensor
    labels: torch.Tensor
    n_old: int
    unknown: torch.Tensor | None = None

    def familiarity(self):
        return Familiarity(self.head, self.memory, self.second_width)


@cache
def case(path, setting, seed=0):
    if setting == "as trained":
        stored = load_file(path)
        names = ("base.x", "base.y") if path in HEADS else ("old.valid.own", "old.valid.y")
        head = Head(stored["weight"].float(), stored["bias"].float())
        unknown = [x for name, x in stored.items() if name == "new.valid.own" or name[:6] + name[-2:] == "novel..x"]
        return Case(head, {}, 0, stored[names[0]].float(), stored[names[1]], len(head.bias), torch.cat(unknown).float())
    trial = trials(path)[seed]
    if setting != "alone":
        return with_second(trial, **SECOND[setting])
    given, n_old = trial.episode, len(trial.episode.bias)
    task = Task(Head(given.weight.float(), given.bias.float()), given.new.own[None], given.new_labels - n_old)
    kept = memory.remember(task) | {"photos/features": given.new.own.half(), "photos/rows": given.new_labels}
    return Case(solve(Auto(), [task])[0], kept, 0, trial.test.own, trial.test_labels, n_old, trial.unknown.own)


def with_second(trial, **given):
    head, task = fitted(trial.episode, **given)
    tested = joined(trial.test), trial.test_labels, task.n_base, joined(trial.unknown)
    return Case(head, remember(task, head), task.second_width, *tested)


def percent(values):
    return 100 * float(values.float().mean())


def auroc(known, unknown):
    return (percent(known[:, None] > unknown) + percent(known[:, None] >= unknown)) / 2


def unrelated(path, each):
    """The other data sets to the second backbone. Their own features are those of known photos, and give nothing."""
    others = F.normalize(pools(path, trials(path)[0], 0)["unrelated"].second)
    return torch.cat([each.photos[torch.arange(len(others)) % len(each.photos), : -each.second_width], others], 1)


def unknown_photos():
    """Means over the episodes. All but the AUROC are shares flagged at the default rate."""

    def measure(path, each):
        module, is_old, nan = each.familiarity(), each.labels < each.n_old, float("nan")
        known, unknown = module(each.photos), module(each.unknown)
        foreign = percent(module(unrelated(path, each)) < RATE) if each.second_width else nan
        flagged = (percent(part < RATE) for part in (known, known[is_old], known[~is_old], unknown))
        return [auroc(known, unknown), *flagged, foreign]

    found = {(path, "as trained"): measure(path, case(path, "as trained")) for path in MODELS + HEADS}
    for setting in ("alone", *SECOND):
        for path in MODELS:
            found[path, setting] = torch.tensor([measure(path, case(path, setting, i)) for i in range(10)]).mean(0)
    rows = [(setting, path.stem, *(cell(float(x)) for x in row)) for (path, setting), row in found.items()]
    print_table(["setting", "model", "AUROC", "known", "old", "new", "unknown", "unrelated"], rows)
    means = {name: fmean(float(found[path, name][0]) for path in WITH_UNKNOWN) for name in ("alone", *SECOND)}
    print("\nMean AUROC: " + ", ".join(f"{name} {mean:.1f}" for name, mean in means.items()))
    flowers = [found[path, "+ unlabelled"] for path in MODELS if data_set(path) == "flowers"]
    return {
        "AUROC 73 from the model alone": means["alone"] >= 73,
        "AUROC 86 with a second backbone and unlabelled photos": means["+ unlabelled"] >= 86,
        "a flower model flags 90% of unrelated photos": all(row[5] >= 90 for row in flowers),
        "no model flags over 10% of known photos": all(row[1] <= 10 for row in found.values()),
    }


def cell(value):
    return value if value == value else ""


def folders():
    """Known / unrelated photos flagged, where the unlabelled folder is not like the photos to come."""
    mixtures, rows, worst = [("old", "new", "unrelated"), ("new",), ("new", "few old classes"), ("unrelated",)], [], 0

    def measure(path, seed, names):
        trial = trials(path)[seed]
        kinds = pools(path, trial, seed)
        held_out = joined(kinds["unrelated"])[::2]
        kinds["unrelated"] = type(trial.test)(*(part[1::2] for part in kinds["unrelated"]))
        folder = type(trial.test)(*map(torch.cat, zip(*map(kinds.get, names), strict=True)))
        each = with_second(trial._replace(episode=trial.episode._replace(unlabelled=folder)), unlabelled=True)
        module = each.familiarity()
        return [percent(module(photos) < RATE) for photos in (each.photos, held_out)]

    for path in MODELS:
        found = torch.tensor([[measure(path, seed, names) for names in mixtures] for seed in range(4)]).mean(0)
        rows.append((path.stem, *(f"{known:.1f} / {foreign:.0f}" for known, foreign in found)))
        worst = max(worst, found[:, 0].max())
    print_table(["model", *map(", ".join, mixtures)], rows)
    return {"no folder has a model flag over 10% of known photos": worst <= 10}


def constants():
    """The AUROC from the model alone, with its constants chosen again on the other data set."""

    @cache
    def score(name, changes):
        cases = [case(path, "alone", seed) for path in WITH_UNKNOWN if data_set(path) == name for seed in range(10)]
        with ExitStack() as stack:
            for constant, value in changes:
                stack.enter_context(mock.patch.object(familiarity, constant, value))
            return fmean(auroc(*map(each.familiarity(), (each.photos, each.unknown))) for each in cases)

    names, rows = sorted(set(map(data_set, WITH_UNKNOWN))), []
    for name in names:
        changes = ()
        for constant, values in ALTERNATIVES.items():
            candidates = [changes, *((*changes, (constant, value)) for value in values)]
            changes = max(candidates, key=lambda each: fmean(score(other, each) for other in names if other != name))
        cases = [case(path, "alone", seed) for path in WITH_UNKNOWN if data_set(path) == name for seed in range(10)]
        top = fmean(auroc(*(c.head.logits(x).softmax(1).amax(1) for x in (c.photos, c.unknown))) for c in cases)
        rows.append((name, top, score(name, changes), score(name, ()), dict(changes)))
    print_table(["left out", "top probability", "chosen without it", "as shipped", "chosen otherwise"], rows)
    return {"constants chosen on the other data set beat the top probability": all(row[2] > row[1] for row in rows)}


def settings():
    yield from ((path, "as trained", [case(path, "as trained")] * 2) for path in MODELS + HEADS)
    for setting in ("alone", "second backbone", "both, revised"):
        yield from ((path, setting, [case(path, setting, seed) for seed in range(2)]) for path in MODELS)


def corrections():
    """One to five wrong photos of one class, or of three. Points of recall gained, and of accuracy lost elsewhere."""

    def measure(each, right, rng, count=1, repeats=1):
        sizes, head, given = each.labels.bincount(), each.head, []
        mendable = [row for row in each.labels[~right].unique().tolist() if row < each.n_old and sizes[row] > 1]
        rows = rng.sample(mendable, min(count, len(mendable)))
        is_ours, now = torch.isin(each.labels, torch.tensor(rows)), right
        for _ in range(repeats):
            wrong = [((each.labels == row) & ~now).nonzero()[:, 0].tolist() for row in rows]
            batch = [i for some in wrong if some for i in rng.sample(some, min(rng.randint(1, 5), -(-len(some) // 2)))]
            if batch:
                head = corrected(head, each.photos[batch][None], each.labels[batch], each.memory, each.second_width)
                given, now = given + batch, head.logits(each.photos).argmax(1) == each.labels
        change, unseen = now.float() - right.float(), is_ours.index_fill(0, torch.tensor(given, dtype=int), False)
        return [percent(change[unseen]), -percent(change[~is_ours]), percent(now[given])]

    rows = []
    for path, setting, cases in settings():
        rng, is_large = random.Random(0), cases[0].n_old > 500
        cases = [(each, each.head.logits(each.photos).argmax(1) == each.labels) for each in cases]
        cases = [(each, right) for each, right in cases if not right[each.labels < each.n_old].all()]
        one, three, often = (
            torch.tensor([measure(*each, rng, **options) for each in cases for _ in range(times)])
            for times, options in ((8 if is_large else 20, {}), (3, {"count": 3}), (1, {"repeats": 20}))
        )
        others = percent(one[:, 1] > 1), float(three[:, 1].mean()), float(often[:, 1].mean())
        rows.append((setting, path.stem, *one.nanmean(0).tolist(), *others))
    columns = ["gained", "lost", "given now right", "cases over a point, %", "lost, 3 classes", "lost, 20 times"]
    print_table(["setting", "model", *columns], rows)
    gains = [fmean(row[2] for row in rows if row[0] == setting) for setting in {row[0] for row in rows}]
    return {
        "recall rises in every setting": min(gains) > 0,
        "recall falls on no model": all(row[2] >= 0 for row in rows),
        "the other classes lose at most a point on every model": all(max(row[3], row[6]) <= 1 for row in rows),
    }


def merges():
    """Points against the exact maximum of the logits: the merged class's recall / the other classes' accuracy."""

    def measure(each, logits, rows):
        rival, guess = logits.index_fill(1, rows, -torch.inf).max(1)
        is_ours = torch.isin(each.labels, rows)
        fitted_row = merged(each.head, rows, each.memory, each.second_width).logits(each.photos)[:, 0]
        exact, *others = (
            torch.where(is_ours, logit > rival, (logit <= rival) & (guess == each.labels)).float()
            for logit in (logits[:, rows].amax(1), fitted_row, logits[:, rows].mean(1))
        )
        return [[percent((right - exact)[part]) for part in (is_ours, ~is_ours)] for right in others]

    kinds, rows, means = [(alike, size) for alike in (True, False) for size in (2, 3)], [], []
    for path, setting, cases in settings():
        rng, found = random.Random(0), []
        for each in cases:
            logits, present = each.head.logits(each.photos), each.labels.unique().tolist()
            own = each.head.weight[:, : each.head.weight.shape[1] - each.second_width]
            directions = F.normalize(own - own.mean(0))
            for alike, size in kinds * 4:
                drawn = torch.tensor(rng.sample(present, size))
                found.append(
                    measure(each, logits, (directions @ directions[drawn[0]]).topk(size)[1] if alike else drawn)
                )
        by_kind = torch.tensor(found).view(-1, len(kinds), 2, 2).mean(0)
        means.append(by_kind.mean(0))
        rows.append((setting, path.stem, *(f"{a:+.1f} / {b:+.1f}" for a, b in [*by_kind[:, 0], means[-1][1]])))
        means[-1] = torch.cat([by_kind[:, 0], means[-1][1:]])
    means = torch.stack(means)
    rows.append(("mean", "", *(f"{a:+.1f} / {b:+.1f}" for a, b in means.mean(0))))
    names = [f"{size} {'alike' if alike else 'at random'}" for alike, size in kinds]
    print_table(["setting", "model", *names, "their mean row, all four"], rows)
    return {"every model keeps more recall than with the mean row": (means[:, :4, 0].mean(1) > means[:, 4, 0]).all()}


TABLES = {table.__name__: table for table in (unknown_photos, folders, constants, corrections, merges)}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(TABLES):
        sys.exit(f"There is no table {', '.join(sorted(unknown))}: choose from {', '.join(TABLES)}.")
    missed = []
    for name in sys.argv[1:] or TABLES:
        print(f"\n## {name}\n")
        missed += [target for target, met in TABLES[name]().items() if not met]
    sys.exit("\n".join(f"Missed: {target}" for target in missed) or None)
