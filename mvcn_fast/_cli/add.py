"""`mvcn add`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.models import model_output, open_any, save_model
from mvcn_fast._cli.output import one_line, print_json
from mvcn_fast._errors import MVCNError


def add(
    base: options.Model,
    output: options.Output,
    images: Annotated[
        Path | None, Argument(help="A folder or .zip with a subfolder for each class, or a table.")
    ] = None,
    recipe: Annotated[str, Option(help="auto, paper (the method as published) or plain (fine-tuning).")] = "auto",
    balance: Annotated[float | None, Option(help="Above 0 favours new classes, below 0 old ones. Try -1 to 1.")] = None,
    second_backbone: Annotated[
        str | None, Option(help="A general model that looks at the photos too: siglip, dinov2, or any other.")
    ] = None,
    base_data: Annotated[Path | None, Option(help="Labelled photos of old classes, to measure and learn from.")] = None,
    unlabelled: Annotated[list[Path] | None, Option(help="Unsorted photos, to learn from. May be repeated.")] = None,
    revise_old: Annotated[
        bool | None, Option(help="Whether the old classes' scores may change. On by default with a second backbone.")
    ] = None,
    descriptions: Annotated[
        Path | None, Option(help="A table with the columns label and description, for names that say too little.")
    ] = None,
    names: Annotated[
        bool | None, Option(help="Whether a model such as siglip reads the class names. On until you switch it off.")
    ] = None,
    max_forgetting: Annotated[
        float | None, Option(help="The most points of accuracy that the photos of --base-data may lose.")
    ] = None,
    extend: Annotated[bool, Option("--extend", help="Let known classes learn from these photos too.")] = False,
    replace: Annotated[bool, Option("--replace", help="Start known classes again from these photos.")] = False,
    views: Annotated[
        int,
        Option(
            min=1, help="For the recipes paper and plain: how often each photo is read, first whole and then cropped."
        ),
    ] = 4,
    fresh: Annotated[bool, Option("--fresh", help="Augment afresh at every step, as the paper does. Slow.")] = False,
    statistics: Annotated[
        bool | None, Option(help="Whether the model remembers its photos' features. On until you switch it off.")
    ] = None,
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
    from mvcn_fast._data.listing import old_photos, read_split, readable_images
    from mvcn_fast._data.names import read_descriptions
    from mvcn_fast._data.samples import Split

    if images is None and descriptions is None:
        raise MVCNError("give the new classes: a folder of photos for each, or --descriptions")
    if max_forgetting is not None and base_data is None:
        raise MVCNError("--max-forgetting is measured on photos of the old classes: give some with --base-data")
    reading = options.reading_options(fn_col, label_col, folder, encoding, class_depth, skip_unreadable)
    hints = options.model_hints(arch, labels, size, trust_pickle, mean, std)
    choices: dict[str, Any] = {
        "extend": extend,
        "replace": replace,
        "revise_old": revise_old,
        "use_names": names,
        "seed": seed,
    }
    choices["descriptions"] = descriptions and read_descriptions(descriptions, encoding)
    with model_output(output, overwrite):
        new = Split([], []) if images is None else read_split(images, **reading)
        old = None if base_data is None else read_split(base_data, allow_conflicts=True, **reading)
        unsorted = readable_images(unlabelled, skip_unreadable) if unlabelled else []
        if not (new.train or descriptions):
            raise MVCNError("there are no photos to learn from")

        from mvcn_fast._head.fit import get_recipe
        from mvcn_fast._head.mvcn import Auto
        from mvcn_fast._model.assumptions import check_assumed_preprocessing
        from mvcn_fast._model.opening import for_one_size
        from mvcn_fast._model.second_backbone import with_second_backbone
        from mvcn_fast._model.teaching import Options

        method, earlier = (
            get_recipe(recipe, balance=balance, max_forgetting=max_forgetting),
            old_photos([old] if old else []),
        )
        model = for_one_size(open_any(base, device, **hints), new.train)
        check_assumed_preprocessing(model, earlier)
        if second_backbone is not None:
            model = with_second_backbone(
                model, open_any(second_backbone, device, named=False, trust_pickle=trust_pickle)
            )
        if isinstance(method, Auto) and not fresh:
            model, report = model.teach(
                new.train, Options(**choices), method, old=earlier, unlabelled=unsorted, keep_statistics=statistics
            )
        else:  # these train on augmented photos, which takes a Learner
            from mvcn_fast import add_classes
            from mvcn_fast._fastai.view import classifier_of

            further: dict[str, Any] = {"base_data": old, "unlabelled": unsorted or None, "keep_statistics": statistics}
            learn = add_classes(model, new, method, views=None if fresh else views, device=device, **further, **choices)
            model, report = classifier_of(learn), learn.report
        save_model(model, output, overwrite, [sample.image for sample in new.train[:2]])

    if json:
        print_json({"output": str(output), "classes": len(model.classes.names), **asdict(report)})
    else:
        print(*map(one_line, str(report).splitlines()), sep="\n")
        print(f"Saved {len(model.classes.names)} classes to {one_line(output)}")
