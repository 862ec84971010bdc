"""What each step of the default recipe is worth, in points of the mean of new and old accuracy.

    MVCN_DATA=... python benchmarks/ablation.py

The last column is in points of calibration error, on new classes of one photo.
Exits non-zero if a step is worth under 0.3 points in every column. It takes about seven minutes on one core.
"""

import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from statistics import fmean
from unittest.mock import patch

import torch
from recipe_episodes import calibration_error, fit, fit_in_rounds, judgements, print_table
from recipe_protocols import head_trials, judge, models, own_trials

from mvcn_fast._head import auto, boundary, discriminant, stand_ins, temper
from mvcn_fast.recipes import Auto, Head

LEAST = 0.3


def no_root(features):
    return torch.nn.functional.normalize(discriminant.centered(features))


def no_optimism(task):
    return torch.zeros(len(task.labels), task.n_novel)


def no_alignment(ideal, task):
    return Head(*(part[: task.n_novel] for part in ideal))


def no_boundary(rows, task, share=1.0):
    return torch.zeros(len(rows)), 0.0


WITHOUT = {
    "the square root": patch.object(discriminant, "_direction", no_root),
    "damping within classes": patch.object(discriminant, "_WITHIN", 0.0),
    "damping what classes share": patch.object(discriminant, "_BETWEEN", 0.0),
    "the turn towards old rows": patch.object(discriminant, "_LEAN", 0.0),
    "the scale by head size": patch.object(auto, "_SCALE", (1.0, 1.0)),
    "stand-ins: their spread of logits": patch.object(stand_ins, "_LOGIT_SPREAD", 0.0),
    "stand-ins: the odds of a shared mean": patch.object(stand_ins, "_SHARED", 0.0),
    "stand-ins: the head's hint": patch.object(stand_ins, "_IF_IGNORED", 0.0),
    "stand-ins: less for signed features": patch.object(stand_ins, "_IF_SIGNED", 0.0),
    "stand-ins: less for few classes": patch.object(stand_ins, "_IF_ONE_CLASS", 0.0),
    "the boundary": patch.object(auto, "boundary", no_boundary),
    "boundary: cross-validation": patch.object(boundary, "optimism", no_optimism),
    "boundary: doubting few photos' spread": patch.object(boundary, "_ASSUMED_IMAGES", 1e-9),
    "boundary: caution at one photo": patch.object(boundary, "_IF_ONE_IMAGE", 0.0),
    "tempering": patch.object(temper, "_LEAD", 1e9),
    "aligning later rounds": patch.object(auto, "_aligned", no_alignment),
}


def columns():
    """Each column's cells, which count equally, and the number of classes that a round adds."""
    heads, own = models("heads"), models("own_models")
    one_class = [head_trials(name, shots, 1)[::4] for name in heads for shots in (1, 5)]
    one_class += [own_trials(name, shots, 1) for name in own for shots in (1, 5)]
    return {
        "stored heads": ([head_trials(name, shots) for name in heads for shots in (1, 5)], None),
        "own models": ([own_trials(name, 5) for name in own], None),
        "own models, one photo": ([own_trials(name, 1) for name in own], None),
        "five flowers": ([head_trials("resnet18", 5)[:20]], None),
        "one new class": (one_class, None),
        "a class a round": ([head_trials(name, 5)[::8] for name in heads] + [own_trials(n, 5)[:5] for n in own], 1),
    }


def measure(recipe=None):
    def method(task, size):
        task = replace(task)  # without what another variant derived from it
        return fit_in_rounds(task, size, recipe=recipe) if size else fit(task, recipe)

    def calibration(trials):
        judged = [judgements(method(trial.task, None), *trial.new) for trial in trials[::2]]
        return calibration_error(torch.cat(judged, 1))

    accuracies = [
        fmean(judge(trials, partial(method, size=size)).mean().item() for trials in cells)
        for cells, size in columns().values()
    ]
    return accuracies, fmean(calibration(head_trials(name, 1)) for name in models("heads"))


def main():
    (whole, error), worth, calibration = measure(), {}, {}
    for step, change in {**WITHOUT, "training": nullcontext()}.items():
        with change:
            found, worse = measure(Auto(steps=0) if step == "training" else None)
        worth[step] = [full - part for full, part in zip(whole, found, strict=True)]
        calibration[step] = worse - error
    rows = [(step, *(f"{points:+.2f}" for points in (*row, calibration[step]))) for step, row in worth.items()]
    print_table(["step", *columns(), "calibration"], [("the whole recipe", *whole, error), *rows], digits=2)
    worth["tempering"] = [calibration["tempering"]]  # the only step that is there for calibration
    # Training is not held to the limit: it is how a fastai fit, `steps` and `lr` take part.
    idle = [step for step in WITHOUT if max(worth[step]) < LEAST]
    return f"Worth under {LEAST} points everywhere: {'; '.join(idle)}" if idle else 0


if __name__ == "__main__":
    sys.exit(main())
