"""The classes that a trainer noted beside its weights, as in `class_to_idx`, and the user's names for them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mvcn_fast._backbones.classes import Classes
from mvcn_fast._backbones.files import read_json
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.class_lists import read_names
from mvcn_fast._photos.samples import abridge, clean_label

_TO_ROWS, _FROM_ROWS = ("class_to_idx", "label2id"), ("idx_to_class", "id2label", "class_names", "classes")


class NotedClasses(NamedTuple):
    key: str
    names: list[str]
    """In the order of the head's rows."""


def noted_classes(settings: Mapping[str, Any]) -> NotedClasses | None:
    for key in (*_TO_ROWS, *_FROM_ROWS):
        noted = settings.get(key)
        if isinstance(noted, list | tuple) and all(isinstance(name, str) for name in noted) and key in _FROM_ROWS:
            noted = dict(enumerate(noted))
        if noted and isinstance(noted, Mapping):
            by_row = {str(row): name for name, row in noted.items()} if key in _TO_ROWS else noted
            by_row = {str(row): clean_label(str(name)) for row, name in by_row.items()}
            if by_row.keys() == set(rows := [str(row) for row in range(len(noted))]):
                return NotedClasses(key, [by_row[row] for row in rows])
    return None


def names_for(vocab: Sequence[str] | Path | None, noted: NotedClasses | None) -> Sequence[str] | None:
    """The user's names in the order of the rows. Raise where the noted classes say that they may be in another."""
    if noted and isinstance(vocab, Path) and (mapped := _mapped(vocab, noted.names)):
        return mapped
    names = read_names(vocab) if isinstance(vocab, Path) else vocab
    if names is None or noted is None or len(names) != len(noted.names):
        return names
    own = Classes(noted.names)
    meant = [own.rows(str(name)) for name in names]
    if all(row in rows for row, rows in enumerate(meant)):
        return names
    order = f"the model's `{noted.key}` has its classes in the order {abridge(noted.names)}"
    if moved := [name for row, name in enumerate(names) if meant[row] and row not in meant[row]]:
        raise MVCNError(f"{order}, and `vocab=` (--labels) has {moved[0]!r} elsewhere: leave that option out")
    if sorted(noted.names) == noted.names != sorted(noted.names, key=_by_value):
        by_map = "" if _are_rows(noted.names) else f', or give a .json file such as {{"{noted.names[0]}": "its name"}}'
        raise MVCNError(
            f"{order}, which is not that of their numbers, and `vocab=` (--labels) could follow either: "
            f"leave that option out and use `mvcn rename`{by_map}"
        )
    return names


def _mapped(path: Path, noted: Sequence[str]) -> list[str] | None:
    """From JSON that maps each noted class to a name, unless its keys could as well be rows."""
    with suppress(OSError, ValueError):  # `read_names` says what is wrong with the file
        content = read_json(path.expanduser())
        if isinstance(content, dict) and not _are_rows(noted) and all(type(content.get(key)) is str for key in noted):
            return [clean_label(content[key]) for key in noted]
    return None


def _are_rows(names: Sequence[str]) -> bool:
    return set(names) == set(map(str, range(len(names))))


def _by_value(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
