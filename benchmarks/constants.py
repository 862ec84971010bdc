"""Choose the solver's constants by gradient descent, and judge the choice on a data set that it has not seen.

python benchmarks/constants.py own|second|headless [--fit]

Each data set of the suite is scored with constants that were fitted without it. `--fit` fits on them all and prints the
constants. The episodes are drawn with other seeds than benchmarks/suite.py's.
"""

import argparse
import random
import sys
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from suite import DATA, dealt_out, features, memory_of, protocol

from mvcn_fast._head import solve as solver
from mvcn_fast._head.batched import train
from mvcn_fast._head.constants import HEADLESS, OWN, SECOND
from mvcn_fast._head.memory import Memory
from mvcn_fast._head.task import margins
from mvcn_fast.recipes import Auto, Head

sys.path.append(str(DATA / "heads"))
import score

SHIPPED = {"own": OWN, "second": SECOND, "headless": HEADLESS}
TESTED = 200
POSITIVE = ("ridge", "guessed_ridge", "evidence", "head_start", "half_known", "prior", "names")


class Trial(NamedTuple):
    data_set: str
    memory: Memory
    raw: Head | None
    photos: torch.Tensor
    labels: torch.Tensor
    weights: torch.Tensor
    """What each test photo counts for."""


def trial(data_set, memory, photos, labels, old_share=0.5):
    """Weigh the new and the old side as given, and then a third of the way towards every class counting the same."""
    is_new, task = memory.added[labels], solver.Solver(memory).task
    chosen = (is_new | (torch.rand(len(labels)) < TESTED / len(labels))).nonzero()[:, 0]
    labels, is_new = labels[chosen], is_new[chosen]
    by_class = 1 / labels.bincount()[labels] / len(labels.unique())
    by_side = torch.where(is_new, (1 - old_share) / is_new.sum(), old_share / (~is_new).sum())
    weights = by_class if is_new.all() else by_side if data_set == "heads" else by_side.lerp(by_class, 1 / 3)
    return Trial(data_set, memory, task and train(Auto(), [task]).rows(0), photos[chosen].half(), labels, weights)


def trials(kind):
    rng = random.Random(0)
    for model in protocol.models():
        for name, situation in protocol.SITUATIONS.items():
            for _ in range(4 if "pool" in situation else 8):  # those take longest
                seed = rng.randrange(protocol.EPISODES, 10**6)
                second, names = (
                    (None, "")
                    if kind == "own"
                    else rng.choice(
                        [("dinov2", "")] * 4 + [("siglip", each) for each in ("", "real", "real", "real", "random")]
                    )
                )

                def mistaken(episode, second=second):
                    head = solver.solve(memory_of(episode, second)).head
                    return lambda photos: head.logits(features(photos, second))

                episode, test, labels = protocol.trial(model, seed, mistaken, **situation)
                episode = episode._replace(names=dealt_out(episode.names)) if names == "random" else episode
                # From the new photos alone, nothing else speaks for the old classes.
                old_share = 0.8 if name == "new photos" and (kind == "own" or names == "real") else 0.5
                yield trial(
                    model.data_set, memory_of(episode, second, bool(names)), features(test, second), labels, old_share
                )
    if kind == "own":
        yield from stored_heads()


def stored_heads():
    score.EPISODES = 3
    for path in sorted((DATA / "heads").glob("*.safetensors")):
        case = load_file(path)
        head, count = Head(case["weight"].float(), case["bias"].float()), len(case["bias"])
        for shots in score.SHOTS:
            for taught, labels, new, truth in score.episodes(case, shots):
                memory = Memory.of(head).with_classes(count + score.WAYS, range(count, count + score.WAYS))
                photos, truth = (
                    torch.cat([case["base.x"].float(), new]),
                    torch.cat([case["base.y"].long(), truth + count]),
                )
                yield trial("heads", memory.with_photos(taught, labels + count), photos, truth)


def headless_trials():
    """Every class of a data set on a backbone alone, with unequal numbers of photos, and some unlabelled."""
    rng = random.Random(0)
    for model in {model.data_set: model for model in protocol.models()}.values():
        count, valid = len(model.names), model.valid.nonzero()[:, 0]
        for _ in range(40):
            backbone, valid = rng.choice(["own", "dinov2", "siglip", "named"]), valid[torch.randperm(len(valid))]
            photos, sizes = (
                getattr(model.photos, backbone.replace("named", "siglip")),
                rng.choice([[1], [5], [2, 12], [1, 5, 12]]),
            )
            rows = [((model.labels == label) & ~model.valid).nonzero()[:, 0].tolist() for label in range(count)]
            taught = [row for own in rows for row in rng.sample(own, min(rng.choice(sizes), len(own)))]
            memory = Memory.of(Head(photos[:0], torch.zeros(0))).with_classes(count, range(count))
            memory = memory.with_photos(photos[taught], model.labels[taught])
            pool, test = valid[: rng.choice([0, 0, min(200, len(valid) // 2)])], valid[-min(TESTED, len(valid) // 2) :]
            memory = memory.with_photos(photos[pool], torch.full((len(pool),), -1))
            memory = replace(memory, names=F.normalize(model.names)) if backbone == "named" else memory
            yield trial(model.data_set, memory, photos[test], model.labels[test])


def accuracy(each, constants, softness=0.0):
    """In percent. With `softness`, a near miss counts in part, so that there is a gradient."""
    logits = solver.Solver(each.memory, constants).solve(each.raw).head.logits(each.photos.float())
    leads = margins(logits, each.labels)
    right = (leads / (softness * leads.abs().mean())).sigmoid() if softness else (leads > 0).float()
    return 100 * right @ each.weights


def fitted(start, every, fixed=(), steps=200, rate=0.05):
    """Adam on the constants' logarithms, or on the constants themselves where they may be negative."""
    moves = {name: torch.zeros((), requires_grad=True) for name in start._fields if name not in fixed}
    optimiser, rng = torch.optim.Adam(moves.values(), rate, (0.9, 0.98)), random.Random(0)

    def constants():
        return start._replace(
            **{
                name: getattr(start, name) * (move * (2 if "ridge" in name else 0.5)).exp()
                if name in POSITIVE
                else getattr(start, name) + (0.1 if name == "centring" else 0.7) * move
                for name, move in moves.items()
            }
        )

    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * min(1, 2 * (1 - step / steps))
        optimiser.zero_grad()
        (-sum(accuracy(each, constants(), 0.12) for each in rng.sample(every, 16))).backward()
        torch.nn.utils.clip_grad_norm_(moves.values(), 100)
        optimiser.step()
    return type(start)(*(float(f"{float(torch.as_tensor(value).detach()):.3g}") for value in constants()))


def mean_accuracy(every, constants):
    return sum(float(accuracy(each, constants)) for each in every) / len(every)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=SHIPPED)
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    every, shipped = (
        list(headless_trials() if arguments.kind == "headless" else trials(arguments.kind)),
        SHIPPED[arguments.kind],
    )
    if arguments.fit:
        sys.exit(print(fitted(shipped, every)))
    costs = []
    for data_set in sorted({each.data_set for each in every} - {"heads"}):
        unseen = [each for each in every if each.data_set == data_set]
        others = fitted(shipped, [each for each in every if each.data_set != data_set], steps=80)
        figures = mean_accuracy(unseen, shipped), mean_accuracy(unseen, others)
        print(
            f"{data_set}: {figures[0]:.1f} as shipped, {figures[1]:.1f} with constants fitted on the other sets",
            flush=True,
        )
        costs.append(figures[0] - figures[1])
    print(f"A data set loses {sum(costs) / len(costs):.1f} points on average where it is left out.")
