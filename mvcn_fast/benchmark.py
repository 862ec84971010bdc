"""The paper's benchmark: few-shot episodes over base and novel classes together."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from mvcn_fast._backbones.preprocessing import Transform
from mvcn_fast._common.devices import usable_device
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._paper.episode_features import load_features, read_data
from mvcn_fast._paper.registry import METHODS, Methods, choose_methods
from mvcn_fast._paper.results import Results
from mvcn_fast._paper.run import run_episodes
from mvcn_fast._paper.settings import DEFAULT_METHODS, make_settings
from mvcn_fast._paper.stored_views import default_cache

__all__ = ["METHODS", "Results", "run_benchmark"]


def run_benchmark(
    model: Any,
    data: str | Path | None = None,
    *,
    base: str | Path | None = None,
    novel: str | Path | None = None,
    methods: Methods = DEFAULT_METHODS,
    preset: str | None = None,
    shots: int | Sequence[int] | None = None,
    ways: int | None = None,
    queries: int | None = None,
    episodes: int | None = None,
    slow_episodes: int | None = None,
    views: int | None = None,
    augmentation: str | None = None,
    linear_curve: bool = False,
    split_file: str | Path | None = None,
    skip_unreadable: bool = False,
    encoding: str | None = None,
    class_depth: int | None = None,
    arch: str | None = None,
    vocab: Sequence[str] | Path | None = None,
    transform: Transform | None = None,
    size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    pixel_bits: int | None = None,
    trust_pickle: bool = False,
    cache: str | Path | None = None,
    device: str | torch.device | None = None,
    seed: int = 0,
) -> Results:
    """Add novel classes to `model` in seeded episodes, with each method, and score base and novel images together.

    - `model`: Any base of `novel_learner`. With None, `data` has features, and a base head is trained on them.
    - `data`: A data set of base and novel classes. Or else give `base` and `novel`.
    - `base`: Class folders of the model's classes. With train/ and valid/, methods may train on base images.
    - `novel`: Class folders of classes that the model lacks.
    - `methods`: Names from `METHODS`, groups such as "all", recipes of your own, or a dict that names them.
    - `preset`: The paper's settings for a data set, such as "mini-imagenet". The options below win over it.
    - `shots`: Support images a novel class, by default 1, 5 and 10.
    - `ways`: Novel classes an episode, by default 5.
    - `queries`: Scored images a novel class, by default 15. All the base images are scored.
    - `episodes`: By default 600.
    - `slow_episodes`: The most for a method with its own `loss` or `constrain`, and for the curve. By default 100.
    - `views`: Cached passes a novel image, of which all but the first are augmented. By default 4.
    - `augmentation`: "crop" (as in `novel_learner`) or, the default with a preset, "paper".
    - `linear_curve`: Also score "paper" along its linear optimisation, for `plots.linear_steps`.
    - `encoding`, `class_depth`: How `base` and `novel` are read, as for `novel_learner`.
    - `arch`, `vocab`, `transform`, `size`, `mean`, `std`, `trust_pickle`: What `model` is, as for `novel_learner`.
      Without `vocab`, a checkpoint of the paper's authors takes the base classes' names in sorted order.
    - `pixel_bits`: As in `Classifier.load`.
    - `cache`: The folder for features, by default beside torch's downloads.
    """
    hints: dict[str, Any] = {"arch": arch, "vocab": vocab, "transform": transform}
    hints |= {"size": size, "mean": mean, "std": std}
    if model is None and any(hint is not None for hint in hints.values()):
        raise MVCNError("--arch, --labels, --size, --mean, --std and `transform` describe a model: give one")
    hints |= {"trust_pickle": trust_pickle, "pixel_bits": pixel_bits}
    counts = {"ways": ways, "queries": queries, "episodes": episodes, "slow_episodes": slow_episodes, "views": views}
    settings = make_settings(preset, shots, augmentation=augmentation, seed=seed, **counts)
    device = usable_device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    reading = {"encoding": encoding, "class_depth": class_depth}
    dataset = read_data(data, base, novel, split_file, model is None, skip_unreadable, **reading)
    recipes = choose_methods(methods, has_base_data=bool(dataset.base.train))
    base_data = any(recipe.uses_base_data for recipe in recipes.values())
    folder = Path(cache or default_cache()).expanduser()
    features, drawn = load_features(model, hints, dataset, settings, base_data, device, folder)
    results = run_episodes(features, drawn, recipes, settings, device, linear_curve)
    sources = {"model": model, "data": data, "base": base, "novel": novel}
    results.setup.update({name: _described(source) for name, source in sources.items() if source is not None})
    return results


def _described(source: object) -> str:
    return str(source) if isinstance(source, str | Path) else type(source).__name__
