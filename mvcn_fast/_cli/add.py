"""`mvcn add`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.output import print_saved
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.model_options import ModelOptions


def add(
    base: options.Model,
    output: options.Output,
    images: Annotated[
        Path | None, Argument(help="A folder or .zip with a subfolder for each class, or a table.")
    ] = None,
    recipe: Annotated[str, Option(help="auto, paper (the method as published) or plain (fine-tuning).")] = "auto",
    balance: Annotated[float | None, Option(help="Above 0 favours new classes, below 0 old ones. Try -1 to 1.")] = None,
    second_backbone: options.SecondBackbone = None,
    base_data: Annotated[Path | None, Option(help="Labelled photos of old classes, to measure and learn from.")] = None,
    unlabelled: options.Unlabelled = None,
    revise_old: Annotated[
        bool | None, Option(help="Whether the old classes' scores may change. On by default with a second backbone.")
    ] = None,
    descriptions: Annotated[
        Path | None, Option(help="A table with the columns label and description, for names that say too little.")
    ] = None,
    names: options.Names = None,
    max_forgetting: Annotated[
        float | None, Option(help="The most points of accuracy that photos of old classes may lose.")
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
    *,
    reading: options.Reading,
    described: ModelOptions,
    overwrite: options.Overwrite = False,
    device: options.Device = None,
    seed: Annotated[
        int | None, Option(min=0, max=2**32 - 1, help="Fixes every random draw. By default the model's last, or 0.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Add the classes in IMAGES to the model BASE, and report how it went."""
    from mvcn_fast._photos.class_lists import read_descriptions
    from mvcn_fast._photos.given import read_teaching_photos

    if images is None and descriptions is None:
        raise MVCNError("give the new classes: a folder of photos for each, or --descriptions")
    texts = descriptions and read_descriptions(descriptions, reading.encoding)

    from mvcn_fast._storage.folder import model_output
    from mvcn_fast.classifier import open_for

    with model_output(output, overwrite):
        # Before the model, which may be a download, so that a mistake in the photos is named at once.
        given = read_teaching_photos(images, base_data, unlabelled or None, **reading.keywords())
        model = open_for(given.new.train, base, device, **described.hints()).add(
            given,
            second_backbone=second_backbone,
            descriptions=texts or None,
            extend=extend,
            replace=replace,
            revise_old=revise_old,
            use_names=names,
            balance=balance,
            max_forgetting=max_forgetting,
            keep_statistics=statistics,
            recipe=recipe,
            views=None if fresh else views,
            trust_pickle=described.trust_pickle,
            seed=seed,
        )
        model.save(output, overwrite, check_on=[sample.image for sample in given.new.train[:2]])
    print_saved(model, output, json)
