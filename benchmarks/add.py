"""Five flowers added to ResNet-18: time against the published procedure, peak memory, and accuracy by method.

    MVCN_DATA=... python benchmarks/add.py [--accuracy]

Prints Markdown tables, and fails if time or memory falls behind its record. Imports and the download are not timed.
"""

import argparse
import os
import resource
import statistics
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import recorded
import torch

from mvcn_fast import MVCNCallback, add_classes, evaluate, load_classifier, novel_learner, ops
from mvcn_fast._paper.methods import Imprinting

IMAGES = Path(os.environ["MVCN_DATA"], "images")
SUPPORT = IMAGES / "five_flowers/train"
PUBLISHED_PASSES, ROUNDS = 550, 5


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def fit():
    learn = novel_learner("resnet18", SUPPORT, device="cpu")
    with learn.no_bar(), learn.no_logging():
        learn.fit_one_cycle(30, cbs=MVCNCallback())
    return learn


def seconds_in_ops():
    spent = []

    def measured(op):
        def call(*args, **kwargs):
            seconds, result = timed(lambda: op(*args, **kwargs))
            spent.append(seconds)
            return result

        return call

    with ExitStack() as stack:
        for name in ("center_novel_", "balance_", "normalize_"):
            stack.enter_context(mock.patch.object(ops, name, measured(getattr(ops, name))))
        fit()
    return sum(spent), len(spent)


def speed():
    learn = fit()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    images, _ = learn.dls.train.one_batch()
    images = images.as_subclass(torch.Tensor)
    ours, passes, loaded_passes = [], [], []
    for _ in range(ROUNDS):
        ours.append(timed(fit)[0])
        with torch.no_grad():
            passes += [timed(lambda: learn.model(images))[0] for _ in range(3)]
            loaded_passes.append(timed(lambda: learn.model(learn.dls.train.one_batch()[0]))[0])
    seconds = statistics.median(ours)
    bare, loaded = (PUBLISHED_PASSES * statistics.median(times) for times in (passes, loaded_passes))
    in_ops, calls = seconds_in_ops()

    print("| procedure | seconds | times ours |\n|---|---:|---:|")
    print(f"| `novel_learner` and `fit_one_cycle(30)`, with loading the model | {seconds:.2f} | 1 |")
    print(f"| published: {PUBLISHED_PASSES} backbone passes alone, scaled | {bare:.0f} | {bare / seconds:.0f} |")
    print(f"| published: the same with reading and augmenting, scaled | {loaded:.0f} | {loaded / seconds:.0f} |")
    print(f"\nPeak memory of the process: {peak:.2f} GB. {torch.get_num_threads()} threads.")
    print(f"The op ({ops.backend(images)}): {calls} calls, {1e3 * in_ops:.1f} ms, {in_ops / seconds:.2%} of the fit.")
    recorded.check("times quicker than the published procedure", bare / seconds, 119, 50, slack=35)
    recorded.check("peak GB", peak, 1.2, 2, slack=0.2, higher_is_better=False)


def accuracy():
    methods = {
        "plain fine-tuning": lambda: add_classes("resnet18", SUPPORT, "plain"),
        "weight imprinting": lambda: add_classes("resnet18", SUPPORT, Imprinting()),
        '`"paper"`, the method as printed': lambda: add_classes("resnet18", SUPPORT, "paper"),
        '`"auto"`, `add_classes`': lambda: add_classes("resnet18", SUPPORT),
        '`"auto"`, `fit_one_cycle(30)`': fit,
    }
    print("\n| method | new | old | mean | seconds |\n|---|---:|---:|---:|---:|")
    print(f"| before | | {evaluate(load_classifier('resnet18'), IMAGES / 'imagenet_val').base:.1f} | | |")
    for name, method in methods.items():
        seconds, learn = timed(method)
        scores = evaluate(learn, [IMAGES / "five_flowers/valid", IMAGES / "imagenet_val"])
        print(f"| {name} | " + " | ".join(f"{value:.1f}" for value in (*scores, seconds)) + " |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accuracy", action="store_true", help="also score each method, which takes minutes")
    with_accuracy = parser.parse_args().accuracy
    speed()
    if with_accuracy:
        accuracy()
    recorded.finish()
