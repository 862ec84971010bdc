"""`mvcn add`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.models import export_learner, model_output
from mvcn_fast._cli.output import one_line, print_json
from mvcn_fast._errors import MVCNError


def add(
    base: options.Model,
    images: Annotated[Path, Argument(help="A folder or .zip with a subfolder for each new class, or a table.")],
    output: options.Output,
    recipe: Annotated[str, Option(help="auto, paper (the method as published) or plain (fine-tuning).")] = "auto",
    balance: Annotated[float | None, Option(help="Above 0 favours new classes, below 0 old ones. Try -1 to 1.")] = None,
    second_backbone: Annotated[str | None, Option(help="For new classes too, such as facebook/dinov2-small.")] = None,
    base_data: Annotated[Path | None, Option(help="Labelled photos of old classes, to measure and learn from.")] = None,
    unlabelled: Annotated[list[Path] | None, Option(help="Unsorted photos, for the second backbone.")] = None,
    revise_old: Annotated[bool, Option("--revise-old", help="The old classes' scores may change too.")] = False,
    max_forgetting: Annotated[float | None, Option(help="The points of accuracy that --base-data may lose.")] = None,
    extend: Annotated[bool, Option("--extend", help="Classes that the model has learn from these photos too.")] = False,
    replace: Annotated[bool, Option("--replace", help="Classes that the model has start again from these.")] = False,
    views: Annotated[int, Option(min=1, help="Backbone passes per photo: one plain, the others augmented.")] = 4,
    fresh: Annotated[bool, Option("--fresh", help="Augment afresh at every step, as the paper does. Slow.")] = False,
    statistics: Annotated[bool, Option(help="Keep feature statistics of the new classes for later rounds.")] = True,
    fn_col: options.FileColumn = None,
    label_col: options.LabelColumn = None,
    folder: options.Folder = None,
    encoding: options.Encoding = None,
    class_depth: options.ClassDepth = None,
    skip_unreadable: options.SkipUnreadable = False,
    arch: options.Arch = None,
    labels: options.Labels = None,
    size: options.Size = None,
    mean: options.Mean = None,
    std: options.Std = None,
    trust_pickle: options.TrustPickle = False,
    overwrite: options.Overwrite = False,
    device: options.Device = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Add the classes in IMAGES to the model BASE, and report how it went."""
    from mvcn_fast import add_classes, save_classifier
    from mvcn_fast._data.listing import read_split
    from mvcn_fast._model.opening import is_export

    if max_forgetting is not None and base_data is None:
        raise MVCNError("--max-forgetting is measured on photos of the old classes: give some with --base-data")
    reading = options.reading_options(fn_col, label_col, folder, encoding, class_depth, skip_unreadable)
    with model_output(output, overwrite):
        learn = add_classes(
            base,
            images,
            recipe,
            second_backbone=second_backbone,
            unlabelled=unlabelled or None,
            revise_old=revise_old,
            balance=balance,
            base_data=None if base_data is None else read_split(base_data, allow_conflicts=True, **reading),
            max_forgetting=max_forgetting,
            keep_statistics=statistics,
            views=None if fresh else views,
            extend=extend,
            replace=replace,
            device=device,
            seed=seed,
            **options.model_hints(arch, labels, size, trust_pickle, mean, std),
            **reading,
        )
        if is_export(output):
            export_learner(learn, output, overwrite)
        else:
            save_classifier(learn, output, overwrite)

    if json:
        print_json({"output": str(output), "classes": len(learn.dls.vocab), **asdict(learn.report)})
    else:
        print(*map(one_line, str(learn.report).splitlines()), sep="\n")
        print(f"Saved {len(learn.dls.vocab)} classes to {one_line(output)}")
