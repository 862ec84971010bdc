"""`mvcn export`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from mvcn_fast._cli import options
from mvcn_fast._cli.output import one_line, print_json
from mvcn_fast._data.answers import UNKNOWN_RATE


def export(
    model: options.Model,
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.")],
    familiarity: Annotated[bool, Option("--familiarity", help="Add the outputs familiarity and unknown.")] = False,
    unknown_rate: options.UnknownRate = UNKNOWN_RATE,
    arch: options.Arch = None,
    labels: options.Labels = None,
    size: options.Size = None,
    mean: options.Mean = None,
    std: options.Std = None,
    trust_pickle: options.TrustPickle = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Write one ONNX file with the labels and the preprocessing, checked against onnxruntime."""
    from mvcn_fast import export_onnx, load_classifier

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    learn = load_classifier(model, device="cpu", **options.model_hints(arch, labels, size, trust_pickle, mean, std))
    difference = export_onnx(learn, output, overwrite, familiarity=familiarity, unknown_rate=unknown_rate)
    if json:
        print_json({"output": str(output), "largest_logit_difference": difference})
    else:
        print(f"Wrote {one_line(output)}. onnxruntime's logits are within {difference:.1e} of PyTorch's.")
