"""Progress bars for long work."""

import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from tqdm import tqdm

T = TypeVar("T")


class Training(NamedTuple):
    """How far a fit is."""

    epoch: int
    """The running one, from 1."""
    epochs: int
    seconds_left: float | None
    """None until there is a pace to go by."""


training_listener: ContextVar[Callable[[Training], None] | None] = ContextVar("training_listener", default=None)
"""Hears of each training batch, for a surface that has no terminal."""


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """`items`, with a bar on standard error once a second has passed. Logs and pipes get none."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(items, description, total, leave=False, delay=1, disable=not watched)
