"""Answers for photos, streamed in bounded memory."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from mvcn_fast._data.answers import UNKNOWN_RATE, Answer, check_unknown_rate, decide
from mvcn_fast._data.listing import Unreadable
from mvcn_fast._errors import MVCNError
from mvcn_fast._head.familiarity import familiarity_of
from mvcn_fast._head.task import Head
from mvcn_fast._model.features import stream_plain
from mvcn_fast._model.network import AnyNetwork, LabelledNetwork


def predict(
    classifier: LabelledNetwork,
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
        familiar = [None] * len(features) if familiarity is None else familiarity(features).tolist()
        memory = classifier.memory
        taught = [False] * len(features) if memory is None else (memory.labels_of(features) >= 0).tolist()
        for scores, level, is_taught in zip(logits.numpy(), familiar, taught, strict=True):
            yield decide(scores, level, classifier.classes.names, count, unknown_rate)._replace(remembered=is_taught)


def ready_to_answer(classifier: AnyNetwork) -> tuple[AnyNetwork, Head, nn.Module | None]:
    """Return it with its head found, that head, and its familiarity if it can tell.

    A network that does not end in a linear layer still predicts: its logits then serve as its features.
    """
    with suppress(MVCNError):
        classifier = classifier.with_head_found()
    if classifier.head is None:
        return classifier, Head(torch.eye(count := len(classifier.classes.names)), torch.zeros(count)), None
    memory = classifier.memory
    return classifier, classifier.head, None if memory is None else familiarity_of(classifier.head, memory)
