"""Predictions and accuracy, streamed in bounded memory."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fastai.learner import Learner
from torch import Tensor

from mvcn_fast._errors import MVCNError
from mvcn_fast._files.listing import Sample, Split
from mvcn_fast._models.head import evaluating
from mvcn_fast._progress import progress
from mvcn_fast._training.base import require_classes
from mvcn_fast._training.borrowed import transforms_of
from mvcn_fast._training.data import make_dls, read_held_out
from mvcn_fast._training.features import CPU_BATCH, as_input


class Accuracy(NamedTuple):
    """In percent, each among all classes. A group without images has None, and so then has the mean."""

    novel: float | None
    base: float | None
    mean: float | None


def evaluate(learn: Learner, data: Any, **options: Any) -> Accuracy:
    """Accuracy on the classes that any round added, on the others, and the mean of the two.

    `data` is as in `novel_learner`, or a list of such; where it has a validation set, only that counts. Classes are
    named by label or by WordNet id. `options` are `fn_col`, `label_col`, `folder` and `skip_unreadable`.
    """
    classes = require_classes(learn)
    samples = read_held_out(data, classes, **options)
    added = {classes.names[row] for row in classes.added}
    novel: list[bool] = []
    base: list[bool] = []
    for sample, logits in zip(samples, stream_logits(learn, [sample.image for sample in samples]), strict=True):
        (novel if sample.label in added else base).append(classes.names[int(logits.argmax())] == sample.label)
    on_novel, on_base = (100 * sum(hits) / len(hits) if hits else None for hits in (novel, base))
    return Accuracy(on_novel, on_base, None if on_novel is None or on_base is None else (on_novel + on_base) / 2)


def stream_logits(learn: Learner, images: Sequence[Any]) -> Iterator[Tensor]:
    """The logits of each image in turn."""
    samples = [Sample(image, "unlabelled") for image in images]
    device = next(learn.model.parameters()).device
    bs = CPU_BATCH if device.type == "cpu" else 64
    dl = make_dls(Split(samples[:1], samples), ["unlabelled"], transforms_of(learn.dls), device, bs).valid
    for batch, _ in progress(dl, "Predicting"):
        with evaluating(learn.model):
            logits = learn.model(as_input(batch, learn.model)).float().cpu()
        if not logits.isfinite().all():
            raise MVCNError("the model gives non-finite logits (NaN or infinity): its weights may be damaged")
        yield from logits
