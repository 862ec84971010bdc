"""`mvcn export`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from mvcn_fast._cli import options
from mvcn_fast._cli.output import one_line, print_json
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.model_options import ModelOptions
from mvcn_fast._photos.answers import UNKNOWN_RATE

if TYPE_CHECKING:
    from mvcn_fast._backbones.network import LabelledNetwork

_REVEALS = "A head that was taught from few photos still reveals which they were, to anyone who has candidates to try."


def export(
    model: options.Model,
    output: Annotated[Path, Option("--output", "-o", help="NAME.onnx, or a folder.")],
    int8: Annotated[
        list[Path] | None,
        Option(metavar="PHOTOS", help="Shrink the file to 8 bits, if 60 or more new photos show that it agrees."),
    ] = None,
    standalone: Annotated[
        bool, Option("--standalone", help="Make the file take a photo's pixels, and give probabilities.")
    ] = False,
    opset: Annotated[int | None, Option(min=1, help="The ONNX opset. By default PyTorch's.")] = None,
    familiarity: Annotated[bool, Option("--familiarity", help="Add the outputs familiarity and unknown.")] = False,
    unknown_rate: options.UnknownRate = UNKNOWN_RATE,
    skip_unreadable: options.SkipUnreadable = False,
    *,
    described: ModelOptions,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Write a copy of MODEL to share, without its history or its memory of photos: one ONNX file, or a folder."""
    from mvcn_fast._photos.listing import readable_images

    target, hints = output.expanduser(), described.hints()
    if target.suffix.lower() != ".onnx" and not target.is_file():
        if familiarity or int8 or standalone or opset is not None:
            raise MVCNError("--familiarity, --int8, --standalone and --opset are for a file: give -o NAME.onnx")
        return _export_folder(model, hints, output, overwrite, json)
    photos = readable_images(int8, skip_unreadable) if int8 else None

    from mvcn_fast._onnx.writing import write_onnx
    from mvcn_fast._teaching.joining import predictor_of

    for library in ("torch.onnx", "onnxscript"):  # what matters of their logs is raised
        logging.getLogger(library).setLevel(logging.ERROR)
    classifier, rate = _open(model, hints), unknown_rate if familiarity else None
    written = write_onnx(classifier, target, overwrite, rate, int8=photos, standalone=standalone, opset=opset)
    if json:
        print_json({"output": str(output), **written._asdict()})
    elif photos:
        print(f"Wrote {one_line(output)}. {written.int8_summary()}")
    else:
        difference = written.largest_logit_difference
        print(f"Wrote {one_line(output)}. onnxruntime's logits are within {difference:.1e} of PyTorch's.")
    if not (json or familiarity or predictor_of(classifier).why_no_familiarity):
        print("Unlike the model, the file does not flag unknown photos. With --familiarity it does.")
    if not json:
        print(_REVEALS)


def _open(model: str, hints: dict[str, Any]) -> "LabelledNetwork":
    """As a whole network, since one that can only predict may be exported too."""
    from mvcn_fast._storage.opening import require_classes
    from mvcn_fast.classifier import open_model

    return require_classes(open_model(model, "cpu", **hints), check=hints["vocab"] is not None)


def _export_folder(model: str, hints: dict[str, Any], output: Path, overwrite: bool, json: bool) -> None:
    from mvcn_fast._backbones.files import as_path
    from mvcn_fast._storage.folder import check_output, save_folder

    if as_path(model).resolve() == output.expanduser().resolve():
        raise MVCNError(f"that would erase what {output} remembers of its photos: export to another folder")
    check_output(output.expanduser(), overwrite)
    save_folder(_open(model, hints).without_past(), output.expanduser(), overwrite)
    if json:
        print_json({"output": str(output)})
    else:
        print(f"Wrote {one_line(output)}, without history or memory of photos. Keep the original to teach it further.")
        print(_REVEALS)
