"""`mvcn benchmark`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.output import one_line, print_json
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.model_options import ModelOptions
from mvcn_fast._paper.settings import DEFAULT_METHODS, Settings
from mvcn_fast._training.presets import PRESETS

_MODEL_HELP = "A saved folder, a timm or Hugging Face name, a file of weights, or a .pkl. Leave it out to use features."
_METHOD_HELP = (
    "Methods such as auto, paper or teen; the groups ablation, table-a2, table-a3 or all; or your own recipe, as "
    f"module:Class. Repeat it, or use commas. By default {','.join(DEFAULT_METHODS)}."
)
_SLOW_HELP = f"The most episodes for a method that needs autograd. By default {Settings.slow_episodes}."
_VIEWS_HELP = f"Cached passes a novel image: one plain, the others augmented. By default {Settings.views}."


def benchmark(
    model: Annotated[str | None, Argument(help=_MODEL_HELP)] = None,
    data: Annotated[Path | None, Option(help="A data set: base/ and novel/, or one of the paper's.")] = None,
    base: Annotated[Path | None, Option(help="In place of --data: class folders of the model's classes.")] = None,
    novel: Annotated[Path | None, Option(help="In place of --data: class folders of other classes.")] = None,
    split_file: Annotated[Path | None, Option(help='JSON with lists "base" and "novel" of class folders.')] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A folder for table, JSON, CSV and pictures.")] = None,
    method: Annotated[list[str] | None, Option("--method", "-m", help=_METHOD_HELP)] = None,
    preset: Annotated[str | None, Option(help=f"The paper's settings for {', '.join(PRESETS)}.")] = None,
    shots: Annotated[list[str] | None, Option(help="Support images a class. By default 1,5,10.")] = None,
    ways: Annotated[int | None, Option(min=1, help=f"Novel classes an episode. By default {Settings.ways}.")] = None,
    queries: Annotated[int | None, Option(min=1, help=f"Scored images a class. By default {Settings.queries}.")] = None,
    episodes: Annotated[int | None, Option(min=1, help=f"By default {Settings.episodes}.")] = None,
    slow_episodes: Annotated[int | None, Option(min=1, help=_SLOW_HELP)] = None,
    views: Annotated[int | None, Option(min=1, help=_VIEWS_HELP)] = None,
    augmentation: Annotated[str | None, Option(help="crop, or paper, which is the default with a preset.")] = None,
    cache: Annotated[Path | None, Option(help="The folder for features. By default beside torch's downloads.")] = None,
    encoding: options.Encoding = None,
    class_depth: options.ClassDepth = None,
    skip_unreadable: options.SkipUnreadable = False,
    *,
    described: ModelOptions,
    overwrite: options.Overwrite = False,
    device: options.Device = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Compare methods on few-shot episodes that add novel classes to MODEL, as the paper does."""
    methods, counts = _listed(method), _listed(shots)
    if not all(count.isdecimal() for count in counts):
        raise MVCNError(f"--shots takes whole numbers, such as 1,5,10, not {','.join(counts)}")
    if any(":" in name for name in methods):
        sys.path.append(os.getcwd())  # which an installed command lacks

    from mvcn_fast._paper.results import check_output
    from mvcn_fast.benchmark import run_benchmark

    if output is not None:
        check_output(output, overwrite)
    results = run_benchmark(
        model,
        data,
        base=base,
        novel=novel,
        methods=methods or DEFAULT_METHODS,
        preset=preset,
        shots=[int(count) for count in counts] or None,
        ways=ways,
        queries=queries,
        episodes=episodes,
        slow_episodes=slow_episodes,
        views=views,
        augmentation=augmentation,
        linear_curve=output is not None,
        split_file=split_file,
        skip_unreadable=skip_unreadable,
        encoding=encoding,
        class_depth=class_depth,
        cache=cache,
        device=device,
        seed=seed,
        **described.hints(),
    )
    if json:  # printed first, so that a failed save loses no result
        print_json(results.to_dict())
    else:
        print(results)
    if output is not None:
        results.save(output, overwrite)
        print(f"Saved the table, JSON, CSV and pictures to {one_line(output)}", file=sys.stderr)


def _listed(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or [] for part in value.split(",") if part.strip()]
