"""Read classes from the relative paths of files that were dropped on the page, as `read_folders` does on a disk."""

from collections.abc import Sequence
from typing import NamedTuple

from mvcn_fast._data.walking import Role, role_of

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


class Filed(NamedTuple):
    label: str | None
    """None for a file outside every class folder."""
    role: Role | None = None
    """Where the folders say so."""


def is_clutter(path: str) -> bool:
    return any(part.startswith(".") or part.lower() in _CLUTTER for part in path.split("/"))


def filed(paths: Sequence[str]) -> list[Filed]:
    """For class folders, a folder of them, or one with train/ and valid/."""
    folders = [path.split("/")[:-1] for path in paths]
    while _is_wrapped(folders) and not _is_split(folders):
        folders = [parts[1:] for parts in folders]
    if not _is_split(folders):
        return [Filed(parts[0] if parts else None) for parts in folders]
    return [Filed(parts[1], role) if parts[1:] and (role := role_of(parts[0])) else Filed(None) for parts in folders]


def _is_wrapped(folders: list[list[str]]) -> bool:
    """Whether they all lie in one folder that holds classes, and is not one."""
    return all(folders) and len({parts[0] for parts in folders}) == 1 and _mostly_nested(folders)


def _is_split(folders: list[list[str]]) -> bool:
    """bus/ car/ train/ are classes."""
    return _mostly_nested([parts if parts and role_of(parts[0]) else [] for parts in folders])


def _mostly_nested(folders: list[list[str]]) -> bool:
    return 2 * sum(len(parts) > 1 for parts in folders) > len(folders)
