"""Fit the models behind the report's ranges, and write them to mvcn_fast/_tensors/fitted.py.

    MVCN_DATA=... python benchmarks/fit_estimates.py

Run it after any change to the recipes or the signs. It takes about five minutes on one core. Signs are chosen, and
reaches sized, by the error on each data set when it is left out. It prints how often left-out ranges hold the truth.
"""

import subprocess
import sys
from collections import Counter
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import torch
from honesty_trials import (
    MAIN,
    REQUESTS,
    additions,
    data_set,
    further_heads,
    judged_models,
    new_accuracy,
    points_lost,
)
from recipe_episodes import print_table

from mvcn_fast._head import forecast
from mvcn_fast._head.boundary import unseen_logits
from mvcn_fast._head.signs import angle, signs
from mvcn_fast.recipes import Head

TARGETS = ("ACCURACY", "LOSS")
MOST_SIGNS, RIDGE = {"ACCURACY": 6, "LOSS": 11}, 0.01
WEIGHTS = {"ACCURACY": (3, 0.1), "LOSS": (10, 0.4)}  # of the main requests, and of the further heads
DOUBTS = (
    "new classes",
    "few new classes",
    "old classes",
    "few images",
    "likeness between classes",
)  # the signs of a reach
SLACK = 0.5  # how far beyond its range a sign is trusted, as a share of that range
KEPT = "new classes"  # few data sets have many, so leaving one out cannot show its worth
# The share of left-out additions that a range is sized to hold. A small head's forgetting has the least width to spare.
HELD, HELD_IF_TIGHT = 0.91, 0.88


class Record(NamedTuple):
    model: str
    request: str
    kind: str
    signs: dict[str, float]
    truth: dict[str, float]


def collect():
    for model in [*judged_models(), *further_heads()]:
        for request in REQUESTS:
            for (task, new, old), head in additions(model, request):
                found = signs(head, unseen_logits(Head(*(part[task.n_base :] for part in head)), task), task)
                truth = {"ACCURACY": new_accuracy(head, new), "LOSS": max(points_lost(task.base, head, old), 0)}
                yield Record(model, request.kind, *forecast.kinds(head, task), found, truth)


def ridge(x, y, weights):
    """The slopes and the intercept."""
    weights = weights / weights.sum()
    mean, level = weights @ x, weights @ y
    gram = (x - mean).T * weights @ (x - mean)
    slopes = torch.linalg.solve(gram + torch.diag(RIDGE * gram.diag() + 1e-9), (x - mean).T * weights @ (y - level))
    return slopes, level - mean @ slopes


class Data:
    """The additions of one kind. Each model counts equally, the further heads less, and the main requests more."""

    def __init__(self, records, main, further):
        self.names, judged = list(records[0].signs), judged_models()
        self.x = torch.tensor([list(record.signs.values()) for record in records], dtype=torch.float64)
        sets = [data_set(record.model) for record in records]
        self.folds = [torch.tensor([each == name for each in sets]) for name in sorted(set(sets))]
        counts = Counter(record[:2] for record in records)
        weights = [main ** (r.request == MAIN) * further ** (r.model not in judged) / counts[r[:2]] for r in records]
        self.weights = self.x.new_tensor(weights)

    def left_out(self, y, columns):
        x, guesses = self.x[:, columns], torch.empty_like(y)
        for fold in self.folds:
            slopes, intercept = ridge(x[~fold], y[~fold], self.weights[~fold])
            low, high = x[~fold].aminmax(dim=0)
            guesses[fold] = x[fold].clamp(low - SLACK * (high - low), high + SLACK * (high - low)) @ slopes + intercept
        return guesses

    def choose(self, y, most):
        """Drop the sign that is missed least, until few are left."""

        def error(columns):
            return float(self.weights @ (self.left_out(y, columns) - y).square())

        chosen = [at for at, varies in enumerate(self.x.std(0) > 0) if varies]
        while len(chosen) > min(most, 2 * len(self.folds)):  # few data sets can choose only few signs
            chosen = min(
                ([at for at in chosen if at != dropped] for dropped in chosen if self.names[dropped] != KEPT), key=error
            )
        return chosen

    def line(self, y, columns, slack):
        """Signs are trusted `slack` times their range beyond it."""
        x = self.x[:, columns]
        (slopes, intercept), (low, high) = ridge(x, y, self.weights), x.aminmax(dim=0)
        terms = torch.stack([slopes, low - slack * (high - low), high + slack * (high - low)], 1).round(decimals=4)
        return round(float(intercept), 4), {
            self.names[at]: tuple(term) for at, term in zip(columns, terms.tolist(), strict=True)
        }

    def quantile(self, values, share):
        values, order = values.sort()
        return values[(self.weights[order].cumsum(0) < share * self.weights.sum()).sum()]


def fit(records, target):
    """The lines for one kind of addition, and each record's forecast without its data set."""
    data = Data(records, *WEIGHTS[target])
    y = angle(data.x.new_tensor([record.truth[target] for record in records]) / 100)
    columns = data.choose(y, MOST_SIGNS[target])
    centres = data.left_out(y, columns)
    errors = (centres.clamp(0, torch.pi / 2) - y).abs()
    doubts = [at for at, name in enumerate(data.names) if name in DOUBTS and data.x[:, at].std() > 0]
    slopes, intercept = ridge(data.x[:, doubts], errors, data.weights)
    usual = (data.x[:, doubts] @ slopes + intercept).clamp_min(0.01)
    tight = target == "LOSS" and records[0].kind in ("small head", "small head, one image")
    factor = data.quantile(errors / usual, HELD_IF_TIGHT if tight else HELD)
    lines = data.line(y, columns, SLACK), data.line(factor * errors, doubts, 0)
    return lines, map(
        forecast.Forecast, centres.tolist(), (factor * data.left_out(errors, doubts).clamp_min(0.01)).tolist()
    )


def main(records):
    source, ranges = '"""Written by benchmarks/fit_estimates.py. Run that, and do not edit this."""\n\n', []
    source += "from mvcn_fast._head.forecast import Models\n"
    for target in TARGETS:
        models = {}
        for kind in sorted({record.kind for record in records}):
            chosen = [record for record in records if record.kind == kind]
            models[kind], forecasts = fit(chosen, target)
            ranges += [(target, record, each.percents()) for record, each in zip(chosen, forecasts, strict=True)]
        source += f"\n{target}: Models = {models!r}\n"
    path = Path(forecast.__file__).with_name("fitted.py")
    path.write_text(source)
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", path], check=True)

    def figures(model, target):
        mine = [(r, low, high) for name, r, (low, _, high) in ranges if name == target and r.model == model]
        main = [each for each in mine if each[0].request == MAIN]
        held = [100 * fmean(low <= r.truth[target] <= high for r, low, high in part) for part in (main, mine)]
        return *held, median(high - low for _, low, high in main)

    header = [f"{name}: {column}" for name in ("accuracy", "loss") for column in ("held", "all requests", "width")]
    rows = [(model, *(value for target in TARGETS for value in figures(model, target))) for model in judged_models()]
    print_table(["its data set left out", *header], rows)


if __name__ == "__main__":
    main(list(collect()))
