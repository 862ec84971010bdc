"""Fit the solver's constants by gradient descent, and judge them on data sets that the fit has not seen.

python benchmarks/constants.py --fit    fits on all data sets, prints the constants, and fails unless they are shipped
python benchmarks/constants.py          scores each data set with constants that were fitted on the others
python benchmarks/constants.py --terms  shows what each data set loses where one term is switched off

Every fit starts from the round numbers of START. The episodes have other seeds than those of the other benchmarks.
"""

import argparse
import copy
import random
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from suite import DATA, dealt_out, features, memory_of, protocol

from mvcn_fast._recipes.task import class_shares, margins
from mvcn_fast._solver.constants import SHIPPED, Constants
from mvcn_fast._solver.memory import UNLABELLED, Memory
from mvcn_fast._solver.solve import Solver
from mvcn_fast.recipes import Head

sys.path.append(str(DATA / "heads"))
import forgetting
import score

START = Constants(
    ridge=0.01,
    headless_ridge=0.05,
    guessed_ridge=0.5,
    own_evidence=0.25,
    second_evidence=2.5,
    covered_evidence=3,
    half_known=4,
    headless_half_known=0.5,
    belief=0.75,
    names=50,
    sharpness=2,
    own_caution=0.5,
    second_caution=0.5,
    room=1.5,
    measured=0.75,
    half_measured=50,
)
SHARES = ("measured",)  # it must stay under 1, so it moves in small steps
# The value that switches each term off.
OFF = {"covered_evidence": 0, "names": 0, "own_caution": 0, "second_caution": 0, "measured": 0}

# A second backbone, its names, and how often an episode has them.
BACKBONES = {(None, ""): 6, ("dinov2", ""): 4, ("siglip", ""): 1, ("siglip", "real"): 5, ("siglip", "dealt out"): 1}
WITH_OLD_SIDE = [{"shots": shots, **side} for shots in (5, 80) for side in ({"old": 2}, {"pool": "mixed"})]
TESTED = 200  # photos of each side
UNDEFENDED = 1.75  # the weight of the old side where the model has one backbone and no photo of that side
BAD_CASES = 0.001  # times the square of the old side's loss, so that a large one costs more than two of half its size


class Trial(NamedTuple):
    data_set: str
    solver: Solver
    photos: torch.Tensor
    labels: torch.Tensor
    weights: torch.Tensor
    """What each test photo counts for."""
    before: float
    """The accuracy on the old classes before any were added."""


def trial(data_set, memory, photos, labels):
    """The new side, the old side and the mean of the classes each count for a third."""
    is_new = memory.added[labels]
    chosen = torch.cat([side.nonzero()[:, 0][torch.randperm(int(side.sum()))[:TESTED]] for side in (is_new, ~is_new)])
    labels, is_new = labels[chosen], is_new[chosen]
    is_undefended = not memory.second_width and memory.counts[memory.added].sum() == len(memory.labels)
    old_weight = UNDEFENDED if is_undefended and data_set != "heads" else 1
    weights = torch.where(is_new, 1 / is_new.sum(), old_weight / (~is_new).sum()) + class_shares(labels)
    answers = memory.original.logits(photos[chosen]).masked_fill(memory.added, -torch.inf).argmax(1)
    before = 100 * float((answers == labels)[~is_new].float().mean().nan_to_num())
    return Trial(data_set, Solver(memory, START), photos[chosen].half(), labels, weights / weights.sum(), before)


def fine_tuned_trials(rng):
    few = [*protocol.SITUATIONS.values(), *forgetting.FEW_PHOTOS.values()]
    many = [*forgetting.MANY_PHOTOS.values(), *forgetting.MANY_PHOTOS.values(), *WITH_OLD_SIDE]
    for folder, situations in (("suite", few), ("suite/many_photos", many)):
        for model in protocol.models(DATA / folder):
            for situation in situations:
                for second, names in rng.choices(list(BACKBONES), list(BACKBONES.values()), k=6):

                    def mistaken(episode, second=second):
                        head = Solver(memory_of(episode, second), START).solve().head
                        return lambda photos: head.logits(features(photos, second))

                    seed = rng.randrange(protocol.EPISODES, 10**6)
                    episode, test, labels = protocol.trial(model, seed, mistaken, **situation)
                    episode = episode._replace(names=dealt_out(episode.names)) if names == "dealt out" else episode
                    memory = memory_of(episode, second, bool(names))
                    yield trial(model.data_set.split("_")[0], memory, features(test, second), labels)


def stored_head_trials():
    score.EPISODES = 3
    for path in sorted((DATA / "heads").glob("*.safetensors")):
        case = load_file(path)
        head, count = Head(case["weight"].float(), case["bias"].float()), len(case["bias"])
        memory = Memory.of(head).with_classes(count + score.WAYS, range(count, count + score.WAYS))
        for shots in score.SHOTS:
            for taught, labels, new, truth in score.episodes(case, shots):
                photos = torch.cat([case["base.x"].float(), new])
                truth = torch.cat([case["base.y"].long(), truth + count])
                yield trial("heads", memory.with_photos(taught, labels + count), photos, truth)


def headless_trials(rng):
    """Every class of a data set on a backbone alone, with unequal numbers of photos, and some unlabelled."""
    for model in {model.data_set: model for model in protocol.models()}.values():
        count, valid = len(model.names), model.valid.nonzero()[:, 0]
        rows = [((model.labels == label) & ~model.valid).nonzero()[:, 0].tolist() for label in range(count)]
        for _ in range(30):
            backbone, valid = rng.choice(["own", "dinov2", "siglip", "named"]), valid[torch.randperm(len(valid))]
            photos = getattr(model.photos, backbone.replace("named", "siglip"))
            sizes = rng.choice([[1], [5], [2, 12], [1, 5, 12]])
            taught = [row for own in rows for row in rng.sample(own, min(rng.choice(sizes), len(own)))]
            memory = Memory.of(Head(photos[:0], torch.zeros(0))).with_classes(count, range(count))
            memory = memory.with_photos(photos[taught], model.labels[taught])
            pool, test = valid[: rng.choice([0, 0, min(TESTED, len(valid) // 2)])], valid[len(valid) // 2 :]
            memory = memory.with_photos(photos[pool], torch.full((len(pool),), UNLABELLED))
            memory = replace(memory, names=F.normalize(model.names)) if backbone == "named" else memory
            yield trial(model.data_set, memory, photos[test], model.labels[test])


def trials():
    rng = random.Random(0)
    torch.manual_seed(0)
    return [*fine_tuned_trials(rng), *stored_head_trials(), *headless_trials(rng)]


def accuracy(each, constants, softness=0.0):
    """In percent, less the cost of a bad case. With `softness`, near misses count in part, to give a gradient."""
    solver = copy.copy(each.solver)  # shares MVCN's rows, which no constant enters
    solver.constants = constants
    leads = margins(solver.solve().head.logits(each.photos.float()), each.labels)
    right = (leads / (softness * leads.abs().mean())).sigmoid() if softness else (leads > 0).float()
    is_old = ~solver.memory.added[each.labels]
    loss = (each.before - 100 * right[is_old].sum() / is_old.sum().clamp_min(1)).relu()
    return 100 * right @ each.weights - BAD_CASES * loss.square()


def fitted(every, steps=200, batch=20, rate=0.06):
    """Adam on the constants' logarithms, with every data set drawn equally often."""
    moves, sizes = torch.zeros(len(START), requires_grad=True), Counter(each.data_set for each in every)
    paces = torch.tensor([2 if "ridge" in name else 0.2 if name in SHARES else 0.6 for name in START._fields])
    optimiser, rng = torch.optim.Adam([moves], rate, (0.9, 0.98)), random.Random(0)
    chances = [1 / sizes[each.data_set] for each in every]
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
        optimiser.zero_grad()
        constants = Constants(*torch.tensor(START) * (paces * moves).exp())
        (-sum(accuracy(each, constants, 0.1) for each in rng.choices(every, chances, k=batch)) / batch).backward()
        torch.nn.utils.clip_grad_norm_(moves, 8, error_if_nonfinite=True)
        optimiser.step()
    return Constants(*(float(f"{value:.2g}") for value in (torch.tensor(START) * (paces * moves).exp()).tolist()))


@torch.no_grad()
def by_data_set(every, constants):
    found = defaultdict(list)
    for each in every:
        found[each.data_set].append(float(accuracy(each, constants)))
    return {data_set: fmean(figures) for data_set, figures in found.items()}


def check_shipped(every):
    print(found := fitted(every))
    # Another CPU rounds otherwise, which can tip the second digit.
    if differing := [name for name, a, b in zip(START._fields, found, SHIPPED, strict=True) if abs(a / b - 1) > 0.1]:
        sys.exit(f"These differ from the shipped values: {', '.join(differing)}")


def leave_out(every, with_terms):
    for data_set, shipped in by_data_set(every, SHIPPED).items():
        unseen = [each for each in every if each.data_set == data_set]
        others = fitted([each for each in every if each.data_set != data_set], steps=100)
        figure = by_data_set(unseen, others)[data_set]
        line = f"{data_set}: {shipped:.1f} as shipped, {figure:.1f} with constants fitted on the other sets"
        for name, value in OFF.items() if with_terms else ():
            line += f"; {name} earns {figure - by_data_set(unseen, others._replace(**{name: value}))[data_set]:.1f}"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--terms", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # so that the sums do not depend on the number of cores
    check_shipped(trials()) if arguments.fit else leave_out(trials(), arguments.terms)
