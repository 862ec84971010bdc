"""Progress bars for long work."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """`items`, with a bar on standard error once a second has passed. Logs and pipes get none."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(items, description, total, leave=False, delay=1, disable=not watched)
