"""`mvcn predict`."""

import sys
from contextlib import ExitStack
from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.output import one_line
from mvcn_fast._cli.startup import importing
from mvcn_fast._common.atomic import check_output_file, replacing_file
from mvcn_fast._common.model_options import ModelOptions, refuse_hints
from mvcn_fast._photos.answers import UNKNOWN_RATE, Predictor, Sorter, check_unknown_rate, csv_rows


def predict(
    model: Annotated[str, Argument(help="Any model that `add` takes, or an .onnx file from `export`.")],
    images: Annotated[list[Path], Argument(help="Photos, folders to search for them, or tables of photos or boxes.")],
    top_k: Annotated[int, Option("--top-k", "-k", min=1, help="The number of classes to show for each photo.")] = 3,
    unknown_rate: options.UnknownRate = UNKNOWN_RATE,
    csv: Annotated[Path | None, Option(help="Write the answers to this CSV file too.")] = None,
    sort_into: Annotated[Path | None, Option(help="Copy each photo into its class's folder here, or unknown/.")] = None,
    skip_unreadable: options.SkipUnreadable = False,
    *,
    described: ModelOptions,
    overwrite: options.Overwrite = False,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Print the likeliest classes of each photo, and whether it is of none of them."""
    from mvcn_fast._photos.listing import Unreadable, readable_images, report_unreadable

    check_unknown_rate(unknown_rate)
    if csv is not None:
        _check_csv(csv, overwrite)
    files = readable_images(images, skip_unreadable, headers_only=True)
    with importing():
        predictor = open_quickly(model, device, described)
    sorter = None if sort_into is None else Sorter(sort_into, predictor.names, predictor.pixel_bits)
    unreadable: Unreadable = {}
    printed = 0
    with ExitStack() as stack:
        write = None
        if csv is not None:
            write = stack.enter_context(csv_rows(stack.enter_context(replacing_file(csv))))
            _check_csv(csv, overwrite)  # another run may have written it since
        for file, answer in zip(files, predictor.answers(files, top_k, unknown_rate, unreadable), strict=True):
            if file in unreadable:
                continue
            if answer.familiarity is None and not printed:
                print(predictor.why_no_familiarity, file=sys.stderr)
            if write:
                write({"file": str(file), **answer.row()})
            if sorter:
                sorter.copy(file, None if answer.unknown else answer.label)
            if json:  # one array, written an image at a time
                print(
                    ",\n " if printed else "[",
                    dumps({"file": str(file), **answer.record()}),
                    sep="",
                    end="",
                    flush=True,
                )
            else:
                classes = ", ".join(f"{label} {probability:.1%}" for label, probability in answer.predictions)
                print(one_line(f"{file}: {classes}{' (unknown)' * bool(answer.unknown)}"), flush=True)
            printed += 1
        if json and printed:
            print("]", flush=True)
        report_unreadable(unreadable, files, skip_unreadable)


def _check_csv(path: Path, overwrite: bool) -> None:
    check_output_file(path, overwrite, is_same_kind=lambda file: file.suffix.lower() == ".csv")


def open_quickly(model: str, device: str | None, described: ModelOptions) -> Predictor:
    """`open_predictor`, but that an ONNX file needs no torch."""
    from mvcn_fast._onnx.runtime import OnnxModel, is_onnx

    if is_onnx(model):
        refuse_hints(described.hints(), "an ONNX file")
        return OnnxModel(model, device, pixel_bits=described.pixel_bits)
    from mvcn_fast.classifier import open_predictor

    return open_predictor(model, device, **described.hints())
