"""The batched solver against a plain autograd loop, running "paper" on the same features.

    python benchmarks/solver.py [--device cuda] [--shots 5]

Prints a Markdown table, and fails if the logits differ, or if the solver falls behind its figure for 5 shots on a CPU.
"""

import argparse
import statistics
import time

import recorded
import torch
import torch.nn.functional as F

from mvcn_fast._paper.episodes import batch_size
from mvcn_fast._paper.settings import Settings
from mvcn_fast._recipes.batched import fit_episodes
from mvcn_fast._training.presets import get_preset
from mvcn_fast.recipes import Head, Paper, Task

# By base rows, width and views: the times quicker, on two cores of an AMD EPYC (Zen 5).
RECORDED = {(64, 640, 1): 60.8, (64, 640, 4): 29.8, (1000, 2048, 1): 61.3, (1000, 2048, 4): 35.1}
WAYS, ROUNDS, TARGET, TOLERANCE = 5, 3, 20, 1e-3
SLACK = 0.4  # of a ratio, since processors differ in their caches


def random_tasks(n_base, width, shots, views, count, device):
    """Non-negative features of length about 20 that cluster by class, as a ReLU network's do."""
    base = Head(torch.randn(n_base, width, device=device) / width**0.5, torch.zeros(n_base, device=device))
    labels = torch.arange(WAYS, device=device).repeat_interleave(shots)
    tasks = []
    for seed in range(count):
        images = torch.randn(WAYS, width, device=device)[labels] + torch.randn(len(labels), width, device=device)
        features = (images + 0.3 * torch.randn(views, *images.shape, device=device)).relu() * 20 / width**0.5
        tasks.append(Task(base, features, labels, seed))
    return tasks


def plain_loop(recipe, task):
    """The method as one would first write it: one episode, autograd and `torch.optim.SGD`."""
    n_base, views, labels = task.n_base, task.features.unbind(), task.labels + task.n_base
    weight, bias = (part.requires_grad_() for part in recipe.prepare(task))
    novel = weight.detach()[n_base:]
    novel -= novel.mean(1, keepdim=True)
    optimizer = torch.optim.SGD([weight, bias], recipe.lr, recipe.momentum, weight_decay=recipe.weight_decay)
    for step in range(recipe.steps):
        optimizer.zero_grad()
        F.cross_entropy(F.linear(views[step % len(views)], weight, bias), labels).backward()
        optimizer.step()
        novel -= novel.mean(1, keepdim=True)

    weight, bias = weight.detach(), bias.detach()
    spread = weight.std(1)
    scale = torch.cat([spread[n_base:].mean() / spread[:n_base], torch.ones_like(spread[n_base:])]).requires_grad_()
    offset = torch.zeros_like(bias, requires_grad=True)
    logits = [F.linear(view, weight, bias) for view in views]
    optimizer = torch.optim.SGD([scale, offset], recipe.linear_lr, recipe.momentum, weight_decay=recipe.weight_decay)
    for step in range(recipe.linear_steps):
        optimizer.zero_grad()
        F.cross_entropy(scale * logits[step % len(views)] + offset, labels).backward()
        optimizer.step()
    return Head(scale.detach()[:, None] * weight, (scale * bias + offset).detach())


def timed(device, function, *arguments):
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    result = function(*arguments)
    synchronize()
    return time.perf_counter() - start, result


def compare(n_base, width, shots, views, device):
    """Median seconds per episode of each, and the largest difference of their logits. They take turns."""
    recipe = Paper(**get_preset("mini-imagenet").fine_tuning(shots))
    count = min(Settings.episodes, batch_size(n_base + WAYS, width, WAYS * shots, views, torch.device(device)))
    tasks = random_tasks(n_base, width, shots, views, count, device)
    plain, ours = [], []
    for _ in range(ROUNDS):
        seconds, expected = timed(device, plain_loop, recipe, tasks[0])
        plain.append(seconds)
        seconds, heads = timed(device, fit_episodes, recipe, tasks)
        ours.append(seconds / count)
    unseen = torch.cat([tasks[0].features[0], tasks[-1].features[0].flip(1)])
    difference = float((heads[0].logits(unseen) - expected.logits(unseen)).abs().max())
    return count, statistics.median(plain), statistics.median(ours), difference


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--shots", type=int, default=5)
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"{options.shots} shots on {options.device}, torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print(
        "| head | views | episodes a batch | plain loop, ms | solver, ms | times quicker | largest logit difference |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    speed_ups, differences = {}, []
    for (n_base, width, views), figure in RECORDED.items():
        count, plain, ours, difference = compare(n_base, width, options.shots, views, options.device)
        head, times = f"({n_base}+{WAYS}) × {width}", f"{1000 * plain:.0f} | {1000 * ours:.2f} | {plain / ours:.1f}"
        print(f"| {head} | {views} | {count} | {times} | {difference:.0e} |", flush=True)
        speed_ups[f"times quicker, {head} at {views} views"] = plain / ours, figure
        differences.append(difference)
    print()
    largest = float(torch.tensor(differences).max())  # which keeps a NaN
    recorded.check("largest logit difference", largest, 1e-5, TOLERANCE, TOLERANCE - 1e-5, higher_is_better=False)
    if (options.device, options.shots) == ("cpu", 5):
        for name, (ratio, figure) in speed_ups.items():
            recorded.check(name, ratio, figure, TARGET, min(SLACK * figure, figure - TARGET))
    recorded.finish()


if __name__ == "__main__":
    main()
