"""`mvcn predict`."""

import warnings
from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.output import one_line
from mvcn_fast._errors import MVCNError


def predict(
    model: options.Model,
    images: Annotated[list[Path], Argument(help="Image files, or folders to search for them.")],
    top_k: Annotated[int, Option("--top-k", "-k", min=1, help="The number of classes to show for each image.")] = 3,
    skip_unreadable: options.SkipUnreadable = False,
    trust_pickle: options.TrustPickle = False,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Print the likeliest classes of each image, as it goes."""
    files = _readable(images, skip_unreadable)

    from mvcn_fast._training.inference import stream_logits
    from mvcn_fast._training.saving import load_classifier

    learn = load_classifier(model, device=device, trust_pickle=trust_pickle)
    vocab = list(learn.dls.vocab)
    for index, (file, logits) in enumerate(zip(files, stream_logits(learn, files), strict=True)):
        probabilities, rows = logits.softmax(0).topk(min(top_k, len(vocab)))
        top = [
            (vocab[row], probability) for row, probability in zip(rows.tolist(), probabilities.tolist(), strict=True)
        ]
        if json:  # one array, written an image at a time
            entry = {"file": str(file), "predictions": [{"label": label, "probability": p} for label, p in top]}
            opening, closing = "[" if index == 0 else " ", "]" if index == len(files) - 1 else ","
            print(opening + dumps(entry) + closing, flush=True)
        else:
            print(one_line(f"{file}: " + ", ".join(f"{label} {p:.1%}" for label, p in top)), flush=True)


def _readable(images: list[Path], skip_unreadable: bool) -> list[Path]:
    from mvcn_fast._files.images import find_unreadable
    from mvcn_fast._files.listing import find_images

    files = list(find_images(images))
    unreadable = find_unreadable(files)
    listed = ", ".join(f"{file} ({reason})" for file, reason in unreadable.items())
    if unreadable and (not skip_unreadable or set(files) == set(unreadable)):
        hint = "" if skip_unreadable else ". Mend or remove them, or pass --skip-unreadable."
        raise MVCNError(f"Unreadable images: {listed}{hint}")
    if unreadable:
        warnings.warn(f"Skipped unreadable images: {listed}", stacklevel=1)
    return [file for file in files if file not in unreadable]
