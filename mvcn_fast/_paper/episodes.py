"""Seeded N-way K-shot episodes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._paper.settings import Settings
from mvcn_fast._photos.samples import Sample, Split, abridge

# Numbers in a batch. A CPU wants what each step touches to stay in its cache; a GPU wants few, large launches.
_CPU_NUMBERS, _GPU_NUMBERS = 2**22, 2**27


class Episodes(NamedTuple):
    support: Tensor
    """(episodes, ways, shots) positions of novel images. Fewer shots are the first ones."""
    queries: Tensor
    """(episodes, ways, queries)."""
    seeds: list[int]

    def part(self, start: int, stop: int) -> "Episodes":
        return Episodes(self.support[start:stop], self.queries[start:stop], self.seeds[start:stop])

    def compact(self) -> tuple[list[int], "Episodes"]:
        """The images that are drawn at all, and these episodes as positions among them."""
        used, positions = torch.cat([self.support, self.queries], -1).unique(return_inverse=True)
        shots = self.support.shape[-1]
        return used.tolist(), Episodes(positions[..., :shots], positions[..., shots:], self.seeds)


def draw_episodes(novel: Split, settings: Settings) -> Episodes:
    """Positions in `novel.train + novel.valid`. Where there are validation images, the queries are drawn from them.

    Episode i depends on the seed and on i alone: not on the device, the shots or the number of episodes.
    """
    train, valid = positions_by_label(novel.train), positions_by_label(novel.valid, len(novel.train))
    names, shots, queries = sorted(train), max(settings.shots), settings.queries
    if not 0 < (ways := settings.ways or len(names)) <= len(names):
        raise MVCNError(f"{ways}-way episodes need as many novel classes, but there are {len(names)}: lower --ways")
    pools = [(valid, queries), (train, shots)] if novel.valid else [(train, queries + shots)]
    if small := [repr(name) for name in names if any(len(pool[name]) < count for pool, count in pools)]:
        raise MVCNError(
            f"these novel classes have too few images for {shots} shots and {queries} queries: {abridge(small)}. "
            "Lower --shots or --queries, or remove those classes"
        )

    images, seeds = np.empty((settings.episodes, ways, queries + shots), np.int64), []
    for episode, classes in enumerate(images):
        rng = np.random.default_rng([settings.seed, episode])
        seeds.append(int(rng.integers(2**32)))
        for drawn, index in zip(classes, rng.permutation(len(names)), strict=False):
            drawn[:] = np.concatenate([rng.permutation(pool[names[index]])[:count] for pool, count in pools])
    return Episodes(torch.from_numpy(images[..., queries:]), torch.from_numpy(images[..., :queries]), seeds)


def positions_by_label(samples: Sequence[Sample], start: int = 0) -> dict[str, list[int]]:
    positions = defaultdict(list)
    for position, sample in enumerate(samples, start):
        positions[sample.label].append(position)
    return positions


def draw_base_images(labels: Tensor, shots: int, seed: int) -> Tensor:
    """`shots` positions for each class of the sorted `labels`. A class with too few images repeats them."""
    counts = labels.unique_consecutive(return_counts=True)[1][:, None]
    shuffled = (labels + torch.from_numpy(np.random.default_rng(seed).random(len(labels)))).argsort()  # within classes
    return shuffled[counts.cumsum(0) - counts + torch.arange(shots) % counts].flatten()


def batch_size(classes: int, width: int, images: int, views: int, device: torch.device, queries: int = 0) -> int:
    """How many episodes to solve at once. It bounds memory, whatever their number."""
    numbers = classes * width + (views * images + queries) * (width + classes)
    return max(1, (_CPU_NUMBERS if device.type == "cpu" else _GPU_NUMBERS) // numbers)
