"""Answers for photos, streamed in bounded memory."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch

from mvcn_fast._data.answers import UNKNOWN_RATE, Answer, check_unknown_rate, decide
from mvcn_fast._data.listing import Unreadable
from mvcn_fast._errors import MVCNError
from mvcn_fast._head.familiarity import Familiarity
from mvcn_fast._head.task import Head
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.features import stream_plain


def predict(
    classifier: Classifier,
    photos: Sequence[Any],
    count: int = 1,
    unknown_rate: float = UNKNOWN_RATE,
    unreadable: Unreadable | None = None,
) -> Iterator[Answer]:
    """The answer for each photo in turn, with its `count` likeliest classes. `unreadable` is as for `stream_plain`."""
    check_unknown_rate(unknown_rate)
    classifier, head, familiarity = ready_to_answer(classifier)
    for outputs in stream_plain(classifier, photos, "Predicting", unreadable):
        features = outputs.cpu()
        logits = features if classifier.head is None else head.logits(features)
        for scores, familiar in zip(logits.numpy(), familiarity(features).tolist(), strict=True):
            yield decide(scores, familiar, classifier.classes.names, count, unknown_rate)


def ready_to_answer(classifier: Classifier) -> tuple[Classifier, Head, Familiarity]:
    """A network that does not end in a linear layer still predicts: its logits then serve as its features."""
    with suppress(MVCNError):
        classifier = classifier.with_head_found()
    if classifier.head is not None:
        return classifier, classifier.head, Familiarity(classifier.head, classifier.statistics, classifier.second_width)
    count = len(classifier.classes.names)
    return classifier, (head := Head(torch.eye(count), torch.zeros(count))), Familiarity(head, {}, 0)
