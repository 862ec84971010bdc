"""Five photos of each new class and later five more, against all ten at once, on the stored own models.

    MVCN_DATA=... python benchmarks/extending.py

Prints the mean of new and old accuracy as a Markdown table, and exits non-zero if a target is missed.
"""

import sys

import torch
import torch.nn.functional as F
from own_models_methods import MODELS, trials
from torch import nn

from mvcn_fast._model.classes import numbered_classes
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.features import Features
from mvcn_fast._model.fit import Fit
from mvcn_fast._model.rounds import with_new_classes
from mvcn_fast._model.two_backbones import SecondBackbone, TwoBackboneNetwork
from mvcn_fast.recipes import Auto, Head

SLACK = 1.5


def base_of(episode, second_width):
    """The features are stored, so its network is never run."""
    network = nn.Identity()
    if second_width:
        network = TwoBackboneNetwork(network, SecondBackbone(nn.Identity(), [], second_width, [], [1.0], [0.0]), 1)
    head = Head(F.pad(episode.weight, (0, second_width)), episode.bias)
    return Classifier(network, None, numbered_classes(len(head.bias)), head)


def taught(classifier, features, rows):
    grown = with_new_classes(classifier, {f"new {row:03}" for row in rows.tolist()}, extend=True)
    fit = Fit.of(grown, Auto(), Features(features[None], rows))
    return fit.conclude(raw := fit.solve(), fit.finish(raw))[0]


def scores(trial, with_second):
    episode, rows = trial.episode, trial.episode.new_labels
    features, test = (
        torch.cat([own, F.normalize(second)], 1) if with_second else own for own, second in (episode.new, trial.test)
    )
    base = base_of(episode, features.shape[1] - episode.weight.shape[1])
    is_first = torch.arange(len(rows)) - torch.searchsorted(rows, rows) < 5
    one_by_one = first = taught(base, features[is_first], rows[is_first])
    for row in rows.unique():
        one_by_one = taught(one_by_one, features[~is_first & (rows == row)], rows[~is_first & (rows == row)])
    models = first, taught(base, features, rows), taught(first, features[~is_first], rows[~is_first]), one_by_one
    is_new = trial.test_labels >= len(episode.bias)
    hits = [(model.head.logits(test).argmax(1) == trial.test_labels).float() for model in models]
    return [50 * (each[is_new].mean() + each[~is_new].mean()) for each in hits]


if __name__ == "__main__":
    print("| given | 5 photos | 10 at once | 5 and 5 | 5 and 5, a class at a time | furthest behind, of six models |")
    print("|---|" + "--:|" * 5)
    met = True
    for name, with_second in {"the new photos alone": False, "a second backbone": True}.items():
        found = torch.tensor([[scores(trial, with_second) for trial in trials(path, 5, 10)] for path in MODELS]).mean(1)
        behind = float((found[:, 1:2] - found[:, 2:]).max())
        print(f"| {name} | {' | '.join(f'{value:.1f}' for value in (*found.mean(0), behind))} |", flush=True)
        met &= behind <= SLACK
    sys.exit(0 if met else f"Missed: within {SLACK} points of all at once")
