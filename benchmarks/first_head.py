"""A backbone without a head becomes a classifier: against a logistic regression on the same features.

    MVCN_DATA=... python benchmarks/first_head.py

Prints a Markdown table, and exits non-zero if it is behind on a backbone's mean over the draws. Takes five minutes.
"""

import os
import random
import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from unittest import mock

import timm
import torch
from sklearn.linear_model import LogisticRegression

from mvcn_fast._benchmark.feature_store import FeatureStore
from mvcn_fast._data.listing import read_split
from mvcn_fast._head import first_head
from mvcn_fast._model.features import DEFAULT_VIEWS, Features
from mvcn_fast._model.fit import Fit
from mvcn_fast._model.opening import open_classifier
from mvcn_fast._model.rounds import with_new_classes
from mvcn_fast.recipes import Auto

SHOTS, POOL, DRAWS, FIRST = 5, 10, 20, 12
RIDGES = (0.1, 0.3, 1.0)


def added(classifier, views, names):
    """`classifier` with the classes `names`, which label the photos of `views`."""
    grown = with_new_classes(classifier, set(names))
    labels = torch.tensor([grown.classes.rows(name)[0] for name in names])
    fit = Fit.of(grown, Auto(), Features(views, labels))
    return fit.conclude(raw := fit.solve(), fit.finish(raw))[0]


def accuracy(predicted, names):
    return 100 * fmean(guess == name for guess, name in zip(predicted, names, strict=True))


def answers(classifier, features):
    return [classifier.classes.names[row] for row in classifier.head.logits(features).argmax(1)]


def measure(backbone, samples, cache):
    classes = sorted({sample.label for sample in samples})
    groups = [[sample for sample in samples if sample.label == name] for name in classes]
    pool, test = ([sample for group in groups for sample in group[part]] for part in (slice(POOL), slice(POOL, None)))
    store = FeatureStore(backbone, torch.device("cpu"), cache)
    views, (queries,) = store.features([s.image for s in pool], DEFAULT_VIEWS), store.features([s.image for s in test])
    truth, rows = [sample.label for sample in test], []
    for seed in range(DRAWS):
        rng = random.Random(seed)
        order = rng.sample(range(len(classes)), len(classes))
        drawn = [POOL * group + at for group in order for at in rng.sample(range(POOL), SHOTS)]
        support, names, cut = views[:, drawn], [pool[at].label for at in drawn], FIRST * SHOTS
        found = [LogisticRegression(max_iter=1000).fit(support[0], names).predict(queries)]
        for ridge in RIDGES:
            with mock.patch.object(first_head, "_RIDGE", ridge):
                found.append(answers(added(backbone, support, names), queries))
        grown = added(added(backbone, support[:, :cut], names[:cut]), support[:, cut:], names[cut:])
        rows.append([accuracy(predicted, truth) for predicted in (*found, answers(grown, queries))])
    return torch.tensor(rows).mean(0).tolist()


if __name__ == "__main__":
    flowers = read_split(Path(os.environ["MVCN_DATA"], "images/flowers")).train
    backbones = {
        "facebook/dinov2-small": "facebook/dinov2-small",
        "resnet18, num_classes=0": timm.create_model("resnet18", pretrained=True, num_classes=0),
    }
    header = ["logistic regression", *(f"ridge {ridge}" for ridge in RIDGES), f"{FIRST} classes, and then the rest"]
    print(f"| backbone | {' | '.join(header)} |\n|---|{'--:|' * len(header)}")
    met = True
    with TemporaryDirectory() as scratch:
        for name, base in backbones.items():
            row = measure(open_classifier(base).with_head_found(), flowers, Path(os.environ.get("MVCN_CACHE", scratch)))
            print(f"| `{name}` | {' | '.join(f'{value:.1f}' for value in row)} |", flush=True)
            met &= row[1 + RIDGES.index(first_head._RIDGE)] >= row[0]
    sys.exit(0 if met else "Missed: behind a logistic regression")
