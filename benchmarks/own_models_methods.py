"""The product, and what it is compared with, as methods of `$MVCN_DATA/own_models/protocol.py`."""

import os
import sys
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from mvcn_fast._benchmark.registry import METHODS
from mvcn_fast._head.second.memory import remember
from mvcn_fast._head.second.recipe import TwoBackbones
from mvcn_fast._head.solver import solve
from mvcn_fast.recipes import Auto, Head, Task

if "MVCN_DATA" not in os.environ:
    sys.exit("Set MVCN_DATA to the folder that holds own_models/.")
FOLDER = Path(os.environ["MVCN_DATA"]) / "own_models"
MODELS = sorted(FOLDER.glob("*.safetensors"))
sys.path.append(str(FOLDER))
protocol = import_module("protocol")

COLUMNS = {
    "second backbone": {},
    "+ unlabelled": {"unlabelled": True},
    "+ old photos": {"old": True},
    "both, revised": {"old": True, "unlabelled": True, "revise_old": True},
}


def data_set(path):
    return path.stem.partition("_")[0]


@cache
def trials(path, ways=5, shots=5):
    return list(protocol.trials(path, ways, shots))


def joined(photos):
    return torch.cat([photos.own, F.normalize(photos.second)], 1)


def task_of(episode, old=False, unlabelled=False):
    width = episode.new.second.shape[1]
    return Task(
        Head(F.pad(episode.weight.float(), (0, width)), episode.bias.float()),
        joined(episode.new)[None],
        episode.new_labels - len(episode.weight),
        base_features=joined(episode.old) if old else None,
        base_labels=episode.old_labels if old else None,
        second_width=width,
        unlabelled=joined(episode.unlabelled) if unlabelled else None,
    )


def fitted(episode, old=False, unlabelled=False, **options):
    task = task_of(episode, old, unlabelled)
    return solve(TwoBackbones(**options), [task])[0], task


def labeller(scores, features=joined):
    return lambda photos: scores(features(photos)).argmax(1)


def ours(**given):
    return lambda episode: labeller(fitted(episode, **given)[0].logits)


def own_features(recipe=Auto(), everything=False):  # noqa: B008  (a recipe is frozen)
    def method(episode):
        base, labels = Head(episode.weight.float(), episode.bias.float()), episode.new_labels - len(episode.weight)
        task = Task(base, episode.new.own[None], labels)
        if everything:
            more = {"base_labels": episode.old_labels, "unlabelled": episode.unlabelled.own}
            task = replace(task, base_features=episode.old.own, **more)
        return labeller(solve(recipe, [task])[0].logits, lambda photos: photos.own)

    return method


def in_rounds(size, revise_old=False, **given):
    """Only the first round gets the options, and the old and unlabelled photos."""

    def method(episode):
        whole = task = task_of(episode, **given)
        recipe = TwoBackbones(revise_old=revise_old)
        for first in range(0, whole.n_novel, size):
            now = (whole.labels >= first) & (whole.labels < first + size)
            task = replace(task, features=whole.features[:, now], labels=whole.labels[now] - first)
            (head,) = solve(recipe, [task])
            memory, added = remember(task, head), range(whole.n_base, len(head.bias))
            task = Task(head, task.features, task.labels, memory=memory, added=added, second_width=task.second_width)
            recipe = TwoBackbones()
        return labeller(head.logits)

    return method


def second_alone(episode):
    """Logistic regression, from the new photos and the old ones. Each class weighs the same."""
    features = F.normalize(torch.cat([episode.new.second, episode.old.second]))
    labels = torch.cat([episode.new_labels, episode.old_labels])
    counts = labels.bincount()
    head = Head(torch.zeros(len(counts), features.shape[1]).requires_grad_(), torch.zeros(len(counts)).requires_grad_())
    optimizer = torch.optim.LBFGS(head, max_iter=100, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        value = F.cross_entropy(head.logits(features), labels, weight=1 / counts) + 1e-4 * head.weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return labeller(head.clone().logits, lambda photos: F.normalize(photos.second))


def published(name, features):
    """The method of that name as its paper has it, from the new photos and the old ones."""

    def method(episode):
        old, labels = features(episode.old), episode.new_labels - len(episode.weight)
        means = torch.stack([old[episode.old_labels == row].mean(0) for row in range(len(episode.weight))])
        base = Head(means, torch.zeros(len(means)))  # TEEN's base prototypes. The others ignore the head
        task = Task(base, features(episode.new)[None], labels, base_features=old, base_labels=episode.old_labels)
        recipe = METHODS[name]
        return labeller(recipe.classifier(task) if recipe.uses_base_data else recipe.prepare(task).logits, features)

    return method


def accuracies(predicted, trial):
    """New and old accuracy, as `protocol.table` counts them."""
    right, is_new = 100.0 * (predicted == trial.test_labels), trial.test_labels >= len(trial.episode.weight)
    return float(right[is_new].mean()), float(right[~is_new].mean())


def pools(path, trial, seed):
    """Unlabelled photos by kind. The protocol keeps its pool's labels back, so they are looked up in the file."""
    pool, old = trial.episode.unlabelled, _valid(path, "old")
    is_old = (F.normalize(pool.second) @ F.normalize(old.second).T).amax(1) > 1 - 1e-5
    kind = path.stem.partition("_")[2]
    others = [_valid(other, "old") for other in MODELS if other != path and other.stem.partition("_")[2] == kind]
    unrelated = protocol.Photos(*map(torch.cat, zip(*others, strict=True)))
    drawn = torch.randperm(len(unrelated.own), generator=torch.Generator().manual_seed(seed))[: protocol.POOL]
    nearest = (F.normalize(pool.second) @ F.normalize(trial.episode.old.second).T).argmax(1)
    few = trial.episode.old_labels[nearest] <= len(trial.episode.weight) // 5
    chosen = {"old": (pool, is_old), "new": (pool, ~is_old), "few old classes": (pool, is_old & few)}
    chosen |= {"unrelated": (unrelated, drawn), "unknown": (trial.unknown, slice(protocol.POOL))}
    return {name: protocol.Photos(*(part[rows] for part in photos)) for name, (photos, rows) in chosen.items()}


@cache
def _valid(path, side):
    case = load_file(path)
    return protocol.Photos(case[f"{side}.valid.own"].float(), case[f"{side}.valid.second"].float())


def print_table(columns, rows):
    print("| " + " | ".join(columns) + " |\n|---" + "|--:" * (len(columns) - 1) + "|")
    for row in rows:
        print("| " + " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
