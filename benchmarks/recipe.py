"""The default recipe on many heads: the figures of docs/accuracy.md.

    MVCN_DATA=... python benchmarks/recipe.py [TABLE ...]

Prints Markdown tables, and exits non-zero if a target is missed. The first run also trains the further heads, which
takes five minutes on two cores.
"""

import sys
from functools import partial
from itertools import pairwise
from statistics import fmean

import torch
from fastai.callback.schedule import fit_one_cycle  # noqa: F401  (becomes a method of Learner)
from fastai.data.core import DataLoaders
from fastai.learner import Learner
from fastai.losses import CrossEntropyLossFlat
from recipe_episodes import (
    QUERIES,
    accuracy,
    before,
    calibration_error,
    episodes,
    fit,
    fit_in_rounds,
    judgements,
    print_table,
    scores,
)
from recipe_heads import GROUPS, cases
from torch import nn

from mvcn_fast import MVCNCallback
from mvcn_fast._benchmark.methods import Imprinting
from mvcn_fast._head.estimates import estimate
from mvcn_fast.recipes import Auto, Head, Paper, Recipe

IMAGENET = ("resnet18", "resnet50", "vit_base")
SIMPLE = (Recipe(), Paper(), Imprinting(), Recipe(mean_centering=True, train_base=False))


def mean_score(case, shots, method=fit, count=20):
    return fmean(scores(episodes(case, shots, count), method))


def on_flowers(name):
    case = cases("stored")[name]
    return case._replace(novel=case.novel[:1])


def further():
    """Against the best of plain fine-tuning, the paper, imprinting and MC on a frozen base, chosen for each head."""
    rows = []
    for group in GROUPS:
        for shots in (1, 5):
            ours, best, lost = [], [], []
            for case in cases(group).values():
                novel, base = scores(episodes(case, [shots] * 5, 10))
                ours.append((novel + base) / 2)
                lost.append(before(case) - base)
                best.append(max(mean_score(case, [shots] * 5, partial(fit, recipe=each), 10) for each in SIMPLE))
            leads = [a - b for a, b in zip(ours, best, strict=True)]
            rows.append(
                (f"{group} ({len(ours)})", shots, fmean(ours), fmean(leads), min(leads), fmean(lost), max(lost))
            )
    print_table(["heads", "shots", "mean accuracy", "lead", "least lead", "base lost", "most lost"], rows)
    return all(row[3] > 0 for row in rows)


def shapes():
    """More images must never cost more than a point."""
    requests = {f"5 × {shots}": [shots] * 5 for shots in (1, 2, 3, 5, 10, 20)}
    requests |= {f"1 × {shots}": [shots] for shots in (1, 2, 5, 20)}
    requests["1, 2, 4, 10, 20"] = [1, 2, 4, 10, 20]
    rows = [(name, *(mean_score(case, shots) for shots in requests.values())) for name, case in cases("stored").items()]
    print_table(["classes × images", *requests], rows)
    series = [part for row in rows for part in (row[1:7], row[7:11])]
    return all(later >= max(part[:at]) - 1 for part in series for at, later in enumerate(part) if at)


def one_class():
    rows = []
    for name in IMAGENET:
        case = on_flowers(name)
        found = [scores(episodes(case, [shots], 64)) for shots in (5, 1)]
        rows.append((name, *(value for novel, base in found for value in (novel, before(case) - base))))
    print_table(["one flower", "5 images: found", "base lost", "1 image: found", "base lost"], rows)
    return all(row[1] >= 92 and row[2] <= 1 for row in rows)


def rounds():
    methods = {
        "at once": fit,
        "4 rounds of 4": partial(fit_in_rounds, size=4),
        "16 rounds of 1": partial(fit_in_rounds, size=1),
        "4 rounds of 4, without statistics": partial(fit_in_rounds, size=4, statistics=False),
    }
    found = {
        label: [value for name in IMAGENET for value in scores(episodes(on_flowers(name), [5] * 16), method)]
        for label, method in methods.items()
    }
    header = [f"{name}: {side}" for name in IMAGENET for side in ("novel", "base")]
    print_table(["16 flowers, 5 shots", *header], [(label, *values) for label, values in found.items()])
    return all(later >= once - 3 for once, later in zip(found["at once"][:2], found["4 rounds of 4"], strict=False))


def through_callback(task):
    model = nn.Linear(task.features.shape[-1], task.n_base + task.n_novel)
    with torch.no_grad():
        model.weight[: task.n_base], model.bias[: task.n_base] = task.base
    pairs = list(zip(task.features[0], task.labels + task.n_base, strict=True))
    dls = DataLoaders.from_dsets(pairs, pairs, bs=64, drop_last=False, num_workers=0, device="cpu")
    learn = Learner(dls, model, loss_func=CrossEntropyLossFlat())
    with learn.no_bar(), learn.no_logging():
        learn.fit_one_cycle(30, cbs=MVCNCallback(n_base=task.n_base))
    return Head(model.weight.detach(), model.bias.detach())


def callback():
    rows = [
        (name, *(mean_score(case, [shots] * 5, method, 10) for shots in (1, 5) for method in (fit, through_callback)))
        for name, case in cases("stored").items()
    ]
    print_table(["head", "1 shot: `fit_head`", "`fit_one_cycle`", "5 shots: `fit_head`", "`fit_one_cycle`"], rows)
    return all(abs(row[1] - row[2]) <= 1.5 and abs(row[3] - row[4]) <= 1.5 for row in rows)


def balance():
    """Each step must trade old accuracy for new, and the default must be within a point of the best mean."""
    settings = (-1.0, -0.5, 0.0, 0.5, 1.0)
    rows, met = [], []
    for name in ("resnet18", "linear_probe", "cifar_scratch"):
        case = cases("stored")[name]
        found = [scores(episodes(case, [5] * 5), partial(fit, recipe=Auto(balance=value))) for value in settings]
        rows.append((name, *(f"{novel:.1f} / {base:.1f}" for novel, base in found)))
        met += [bold[0] > timid[0] and bold[1] < timid[1] for timid, bold in pairwise(found)]
        met.append(fmean(found[settings.index(0)]) >= max(map(fmean, found)) - 1)
    print_table(["novel / base at `balance`", *map(str, settings)], rows)
    return all(met)


def confidence():
    """Old photos must keep their median top probability to 0.05, and one photo a class be calibrated to 10 points."""
    rows = []
    for name, case in cases("stored").items():
        untouched = judgements(Head(case.weight, case.bias), *case.base)
        for shots in (1, 5):
            heads = [(each, fit(each.task)) for each in episodes(case, [shots] * 5)]
            old = torch.cat([judgements(head, *case.base) for _, head in heads], 1)
            new = torch.cat([judgements(head, each.queries, each.answers) for each, head in heads], 1)
            moved = (old[0].median() - untouched[0].median()).item()
            rows.append((name, shots, f"{moved:.3f}", *map(calibration_error, (untouched, old, new))))
    print_table(["head", "shots", "median top probability moves", "ECE before", "old", "new"], rows)
    return all(abs(float(row[2])) < 0.05 and (row[1] > 1 or row[5] <= 10) for row in rows)


def estimates():
    """Accuracy must be unbiased to 5 points, and the loss right to 1 point on ImageNet and to 5 elsewhere."""
    rows = []
    for name, case in cases("stored").items():
        accuracies, losses, named = [], [], []
        features, labels = case.base
        was_right = Head(case.weight, case.bias).logits(features).argmax(1) == labels
        for each in episodes(case, [5] * 5):
            head = fit(each.task)
            found = estimate(head, each.task)
            truth = 100 * head.logits(each.queries).argmax(1).eq(each.answers).float().view(-1, QUERIES).mean(1)
            accuracies.append(torch.tensor(found.novel_accuracy) - truth)
            losses.append((found.base_loss, before(case) - accuracy(head, features, labels)))
            lost = labels[was_right & (head.logits(features).argmax(1) != labels)]
            named.append(torch.isin(lost, torch.tensor([row for row, _ in found.at_risk], dtype=torch.long)))
        errors, (guessed, true) = torch.cat(accuracies), torch.tensor(losses).T
        figures = (errors.mean(), errors.abs().mean(), guessed.mean(), true.mean(), (guessed - true).abs().mean())
        rows.append((name, *map(float, figures), 100 * torch.cat(named).float().mean().item()))
    header = ["accuracy: bias", "error", "loss: estimated", "true", "error", "% of the loss in the classes named"]
    print_table(["head", *header], rows)
    return all(abs(row[1]) <= 5 and row[5] <= (1 if row[0] in IMAGENET else 5) for row in rows)


TABLES = [further, shapes, one_class, rounds, callback, balance, confidence, estimates]

if __name__ == "__main__":
    chosen = [table for table in TABLES if table.__name__ in sys.argv[1:] or len(sys.argv) == 1]
    if len(chosen) < len(set(sys.argv[1:])):
        sys.exit(f"The tables are {', '.join(table.__name__ for table in TABLES)}")
    missed = [table.__name__ for table in chosen if not table()]
    sys.exit(f"Missed a target in {', '.join(missed)}" if missed else 0)
