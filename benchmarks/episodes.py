"""Time and peak memory of 600 five-shot episodes of "paper", scoring included, on the CPU.

    python benchmarks/episodes.py

Prints a Markdown table, and exits non-zero if the process ever holds 4 GB.
"""

import resource
import sys

import torch

from mvcn_fast._paper.episode_features import Features, Labelled
from mvcn_fast._paper.episodes import draw_episodes
from mvcn_fast._paper.run import run_episodes
from mvcn_fast._paper.settings import Settings
from mvcn_fast._photos.samples import Sample, Split
from mvcn_fast.recipes import Head, Paper

# Base rows, width, scored base images, and images of each of 20 novel classes. The first is mini-ImageNet.
# The smaller comes first, since a process's peak never falls.
SHAPES = [(64, 640, 19_200, 600), (1000, 2048, 1300, 600)]
LIMIT_GB = 4


def run(n_base, width, base_images, class_images, settings):
    def random_features(*shape):
        return torch.randn(*shape, width).relu_().mul_(20 / width**0.5)

    novel = Split([Sample(None, str(label)) for label in range(20) for _ in range(class_images)], [])
    features = Features(
        head=Head(torch.randn(n_base, width) / width**0.5, torch.zeros(n_base)),
        novel=random_features(settings.views, len(novel.train)),
        base_test=Labelled(random_features(base_images), torch.randint(n_base, (base_images,))),
    )
    return run_episodes(features, draw_episodes(novel, settings), {"paper": Paper()}, settings, torch.device("cpu"))


def main():
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("| head | base images | novel images | episodes | seconds | peak memory, GB |")
    print("|---|--:|--:|--:|--:|--:|")
    for n_base, width, base_images, class_images in SHAPES:
        results = run(n_base, width, base_images, class_images, Settings(shots=[5]))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        sizes = f"({n_base}+5) × {width} | {base_images} | {20 * class_images} | {results.rows()[0]['episodes']}"
        print(f"| {sizes} | {results.setup['seconds']:.0f} | {peak:.2f} |", flush=True)
    if peak >= LIMIT_GB:
        sys.exit(f"Missed the limit of {LIMIT_GB} GB")


if __name__ == "__main__":
    main()
