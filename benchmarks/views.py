"""What a few cached views cost "paper" in accuracy, against a fresh augmentation at each of its 500 steps.

    python benchmarks/views.py MODEL DATA [--device cuda] [--classes N]

Prints a Markdown table. It takes 500 backbone passes over 20 images a novel class, for each augmentation, so on a
CPU use few classes.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from mvcn_fast._benchmark.episodes import positions_by_label
from mvcn_fast._benchmark.features import load_features
from mvcn_fast._benchmark.run import run_episodes
from mvcn_fast._benchmark.scores import half_width
from mvcn_fast._benchmark.settings import Settings
from mvcn_fast._data.datasets import read_dataset
from mvcn_fast._data.samples import Split
from mvcn_fast.recipes import Paper

CACHED_VIEWS, SHOTS, CLASS_IMAGES = (1, 2, 4, 8, 16), (1, 5), 20


def compare(model, data, settings, device):
    """Each episode's mean of novel and base accuracy, by shots and views. Fewer views are the first ones."""
    with TemporaryDirectory() as cache:
        features, episodes = load_features(model, data, settings, False, device, Path(cache))
    means = {}
    for views in (*CACHED_VIEWS, settings.views):
        fewer = features._replace(novel=features.novel[:views])
        results = run_episodes(fewer, episodes, {"paper": Paper()}, settings, device)
        means |= {(shots, views): results.scores["paper", shots].episodes["mean"] for shots in SHOTS}
    return means


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--classes", type=int, help="use only the first novel classes")
    options = parser.parse_args()
    data = read_dataset(options.data)
    classes = list(positions_by_label(data.novel.train).values())[: options.classes]
    data = replace(
        data, novel=Split([data.novel.train[at] for members in classes for at in members[:CLASS_IMAGES]], [])
    )

    print(f"Mean accuracy with fresh augmentation, and the change from it, over the same {options.episodes} episodes\n")
    print(f"| augmentation | shots | fresh | {' | '.join(f'views: {views}' for views in CACHED_VIEWS)} |")
    print("|---|--:|--:|" + "--:|" * len(CACHED_VIEWS))
    for augmentation in ("crop", "paper"):
        settings = Settings(shots=SHOTS, episodes=options.episodes, views=Paper().steps, augmentation=augmentation)
        means = compare(options.model, data, settings, options.device)
        for shots in SHOTS:
            fresh = means[shots, settings.views]
            changes = [means[shots, views] - fresh for views in CACHED_VIEWS]
            cells = " | ".join(f"{change.mean():+.2f} ± {half_width(change):.2f}" for change in changes)
            print(f"| {augmentation} | {shots} | {fresh.mean():.2f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
