"""The second backbone that the page's switch adds. Its size is asked for, and it is loaded, in the background."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from typing import TypeVar

from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.published import SHORT_NAMES, download_size
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._teaching.class_texts import reads_names
from mvcn_fast._web.page.source import Source
from mvcn_fast.classifier import Classifier

T = TypeVar("T")

_GENERAL_HEAD = 500  # classes, as in an ImageNet model


class GeneralModel:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.size = _in_the_background(lambda: 0 if source.path else download_size(source.model))
        """The bytes that are still to download, or None where the hub does not say."""

    @cached_property
    def loaded(self) -> "Future[LabelledNetwork]":
        """The download begins when this is first read."""
        return _in_the_background(self._load)

    @property
    def bytes_waiting(self) -> int:
        """The size of a download that has not begun, as far as that is known yet."""
        return (self.size.done() and "loaded" not in vars(self) and self.size.result()) or 0

    def _load(self) -> LabelledNetwork:
        if self.size.result() is None and self._source.model in SHORT_NAMES:  # trying would only take long to fail
            raise MVCNError(f"{SHORT_NAMES[self._source.model]} cannot be downloaded. Check the internet connection")
        return self._source.network(named=False)


def has_one(base: Classifier) -> bool:
    """Whether the model has a second backbone, or is a model of images and text itself."""
    return base.second_width > 0 or reads_names(base)


def needs_one(base: Classifier) -> bool:
    """Whether the switch starts on: for a fine-tuned model, unless it would then want its earlier photos again."""
    remembers_photos = base.memory is not None and bool(base.memory.counts.any())
    original_classes = len(base.classes.names) - len(base.classes.added)
    return 0 < original_classes < _GENERAL_HEAD and not has_one(base) and not remembers_photos


def _in_the_background(function: Callable[[], T]) -> "Future[T]":
    """A download cannot be interrupted, so it gets a thread that nothing has to wait for."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
