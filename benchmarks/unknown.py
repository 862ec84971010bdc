"""How often photos are flagged as none of the classes, on the suite. The other data sets are the unrelated photos.

python benchmarks/unknown.py [constants]    with `constants`, also chooses them without the data set that it scores
"""

import itertools
import sys
from dataclasses import replace
from unittest.mock import patch

import pandas as pd
import torch
from recorded import check, finish
from suite import dealt_out, features, memory_of, protocol

from mvcn_fast._photos.answers import UNKNOWN_RATE
from mvcn_fast._solver import familiarity
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.solve import solve
from mvcn_fast.recipes import Head

MODELS = list(protocol.models())
PROBES = [model for model in MODELS if model.name == "convnext"]  # one backbone, so they can see each other's photos
COLUMNS = {"DINOv2": ("dinov2", False), "SigLIP": ("siglip", False), "SigLIP and names": ("siglip", True)}
SITUATIONS = ["new photos", "one photo", "one class", "+ old photos", "+ unlabelled", "half of old"]
GRID = {"_WIDTH": [0.4, 0.45, 0.5], "_MEASURED": [0.0, 0.25, 0.5], "_NAMES": [1.0, 2.0, 4.0]}
# Recorded: the unrelated and the known photos flagged, and the AUROC on unknown classes, beside its target.
FLAGGED = {
    ("new photos", "SigLIP and names"): (92.8, 6.8),
    ("+ old photos", "DINOv2"): (93.3, 3.0),
    ("+ unlabelled", "DINOv2"): (98.6, 4.2),
    ("+ old photos", "SigLIP"): (81.8, 5.0),
    ("+ unlabelled", "SigLIP"): (87.5, 5.2),
}
AUROC = {"flowers": (98.1, 95), "grocery": (76.1, 70), "signs": (73.5, 75)}


def others(model, own):
    """Return photos of the other data sets. Only a probe has their own features, so `own` lends some to the rest."""
    parts = [[each[probe.valid][:: int(probe.valid.sum()) // 100][:100] for each in probe.photos] for probe in PROBES]
    parts = [part for part, probe in zip(parts, PROBES, strict=True) if probe.data_set != model.data_set]
    photos = protocol.Photos(*map(torch.cat, zip(*parts, strict=True)))
    return photos if model.name == "convnext" else photos._replace(own=own[torch.arange(len(photos.own)) % len(own)])


def trial(model, seed, second, use_names, rename=lambda names: names, **situation):
    """Return a head, its memory, and the features of unseen photos: old, new, unrelated, and of unknown classes."""
    episode, test, truth = protocol.trial(model, seed, None, **situation)
    memory = memory_of(episode._replace(names=rename(episode.names)), second, use_names)
    is_unknown = model.valid & ~torch.isin(model.labels, torch.cdist(episode.names, model.names).argmin(1))
    known, is_old = features(test, second), truth < len(model.weight)
    unrelated, unknown = features(others(model, test.own), second), features(model.photos, second)[is_unknown]
    return solve(memory).head, memory, known[is_old], known[~is_old], unrelated, unknown


def of_another_kind(model, source, second, use_names):
    """Return a trial in which a probe gains the new classes of another data set."""
    episode, test, truth = protocol.trial(source, 0, None)
    old, replaced = len(model.weight), len(source.weight)
    names, labels = torch.cat([model.names[:old], episode.names[replaced:]]), episode.labels - replaced + old
    episode = episode._replace(weight=model.weight, bias=model.bias, labels=labels, names=names)
    memory, known = memory_of(episode, second, use_names), features(model.photos, second)
    known = known[model.valid & (model.labels < old)]
    return solve(memory).head, memory, known, features(test, second)[truth >= replaced], known[:0], known[:0]


def without_a_head(model, seed, second, use_names):
    """Return a trial in which the general backbone is the base, and the new classes are all that it knows."""
    episode, test, truth = protocol.trial(model, seed, None)
    old, photos, unseen = len(model.weight), getattr(episode.labelled, second), getattr(test, second)
    count = len(episode.names) - old
    memory = Memory.of(Head(photos[:0], photos[:0, 0])).with_classes(count, range(count))
    memory = replace(memory.with_photos(photos, episode.labels - old), names=episode.names[old:] if use_names else None)
    unrelated = getattr(others(model, test.own), second)
    return solve(memory).head, memory, unseen[:0], unseen[truth >= old], unrelated, unseen[truth < old]


def auroc(known, unknown):
    return float(((known[:, None] - unknown).sign().mean() + 1) / 2)


def figures(head, memory, old, new, unrelated, unknown):
    """Return shares in percent: whether the model tells, the photos that it flags, and AUROCs on unknown classes."""
    try:
        module = familiarity.familiarity_of(head, memory)
    except familiarity.CannotTell:
        return {"tells": 0.0}

    def score(photos):
        return module(photos[:, :0], photos)  # the stored features have no middle stage

    groups, known = {"unrelated": unrelated, "old": old, "new": new, "unknown": unknown}, torch.cat([old, new])
    found = {name: float((score(each) < UNKNOWN_RATE).float().mean()) for name, each in groups.items()}
    found["AUROC"] = auroc(score(known), score(unknown))
    found["top probability"] = auroc(*(head.logits(each).log_softmax(1).amax(1) for each in (known, unknown)))
    return {name: 100 * value for name, value in {"tells": 1, **found}.items()}


def trials(situations=SITUATIONS):
    """Yield the situation, the column, the data set and the trial."""
    for (column, options), model, seed in itertools.product(COLUMNS.items(), MODELS, range(protocol.EPISODES)):
        key, seed = (column, model.data_set), seed + protocol.EPISODES * MODELS.index(model)
        for name in situations:
            yield name, *key, trial(model, seed, *options, **protocol.SITUATIONS[name])
        yield "no head", *key, without_a_head(model, seed, *options)
        if options[1]:
            yield "names dealt out", *key, trial(model, seed, *options, rename=dealt_out)
    for (column, options), (model, source) in itertools.product(COLUMNS.items(), itertools.permutations(PROBES, 2)):
        yield "another kind", column, model.data_set, of_another_kind(model, source, *options)


def frame(trials):
    keys = ["situation", "column", "data set"]
    return pd.DataFrame({**dict(zip(keys, key, strict=True)), **figures(*trial)} for *key, trial in trials)


def choose_constants():
    """Print for each data set the constants that flag most unrelated photos of the others, with 8% of the known."""
    chosen = [each for each in trials(SITUATIONS[:1]) if each[:2] == (SITUATIONS[0], "SigLIP and names")]
    results, held_out = {}, []
    for values in itertools.product(*GRID.values()):
        with patch.multiple(familiarity, **dict(zip(GRID, values, strict=True))):
            results[values] = frame(chosen).set_index(["data set", "column"])[["unrelated", "old", "new"]]
    for probe in PROBES:
        rest = {values: each.drop(probe.data_set).mean() for values, each in results.items()}
        best = max(rest, key=lambda values: rest[values].unrelated - 100 * max(rest[values].old - 8, 0))
        print(f"without {probe.data_set}: {dict(zip(GRID, best, strict=True))}")
        held_out.append(results[best].loc[[probe.data_set]])
    print(pd.concat(held_out).groupby("column").mean().round(1), end="\n\n")


if __name__ == "__main__":
    if "constants" in sys.argv:
        choose_constants()
    results = frame(trials())
    print(results.groupby(["situation", "column"], sort=False).mean(numeric_only=True).round(1).to_string(), end="\n\n")
    results = results.set_index(["situation", "column"]).loc[list(FLAGGED)]
    by_set = results.groupby(["situation", "column", "data set"], sort=False).mean()
    print(by_set.round(1).to_string(), end="\n\n")
    for key, (unrelated, old) in FLAGGED.items():
        column, means = ", ".join(key[::-1]), results.loc[[key]].mean(numeric_only=True)
        check(f"{column}: models that tell", means.tells, 100, None, slack=4)
        check(f"{column}: unrelated photos flagged", means.unrelated, unrelated, 90, slack=1)
        check(f"{column}: known photos flagged", max(means.old, means.new), old, 10, slack=1, higher_is_better=False)
    for name, (recorded, target) in AUROC.items():
        found = by_set.AUROC["new photos", "SigLIP and names", name]
        check(f"{name}: AUROC on unknown classes", found, recorded, target, slack=1)
    finish()
