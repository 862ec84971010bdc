"""Keep from teaching the photos that a file such as `val_list.txt`, or a column such as `split`, sets apart."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.label_files import LabelFiles
from mvcn_fast._photos.photo_names import role_below
from mvcn_fast._photos.samples import Listing, abridge, quoted
from mvcn_fast._photos.table_columns import Table, files_column, split_columns
from mvcn_fast._photos.walking import Role, role_and_rest

_HELD_OUT = (Role.VALID, Role.TEST)


def set_apart(listing: Listing, files: LabelFiles) -> None:
    """Wherever the labels came from. A list of all the photos says which set they are, and divides nothing."""
    if not files.notes:
        return
    taught = {Path(each.image) for each in listing.train if isinstance(each.image, os.PathLike)}
    roles: dict[Path, Role] = {}
    sources, unread = [], {}
    covered = set(map(files.role, files.photos))  # the roles that need no further list
    for file in files.notes if taught else ():
        role, listed = role_and_rest(file.stem)[0], {}
        if file in files.headings and role not in _HELD_OUT:  # it was read with its labels
            continue
        with suppress(MVCNError):
            listed = dict(_held_out(table, role)) if (table := files.table(file)) else {}
        if listed:
            covered.add(role)
        elif role in _HELD_OUT and taught.intersection(files.named_in(file)):
            unread[role] = file
        if listed.keys() & taught and not listed.keys() >= taught:
            roles |= listed
            sources.append(listing.show(file))
    for role in unread.keys() - covered:
        listing.mistakes.append(
            f"Cannot tell which photos {listing.show(unread[role])} sets apart: "
            "give it a line with the path of each, or move it away to teach them all."
        )
    if not roles:
        return
    samples, listing.train = listing.train, []
    for sample in samples:
        role = roles.get(Path(sample.image)) if isinstance(sample.image, os.PathLike) else None
        listing.has_unread_test |= role is Role.TEST
        if role is not Role.TEST or files.options.with_test:
            listing.add(sample.label, [sample.image], is_valid=role is not None)
    listing.valid_is_test &= Role.VALID not in roles.values()
    if lost := {each.label for each in samples} - {each.label for each in listing.train}:
        raise MVCNError(
            f"No photo of {abridge(sorted(map(quoted, lost)))} in {listing.root} is left to teach, once those of "
            f"{abridge(sources)} are set apart: keep only the lists of one split."
        )


def _held_out(table: Table, role: Role | None) -> Iterator[tuple[Path, Role]]:
    """The photos of the rows for validation or testing. `role` is that of the whole table."""
    column = files_column(table)
    labels = [at for at in range(len(table.header)) if table.key(at) in ("label", "class", "category")]
    splits = split_columns(table.header, table.rows, {column, *labels})
    for row in table.rows if splits or role in _HELD_OUT else ():
        roles = [split.role(row) for split in splits] or [role]
        if held := next((each for each in _HELD_OUT if each in roles), None):
            if len(found := table.photos.found(row.cell(column))) > 1:
                raise MVCNError(f"Several photos have the name on {row.place}.")
            # Kaggle numbers the training and the test photos alike, and the test photos may not have been downloaded.
            if held is Role.TEST and not splits and "/" not in row.cell(column):
                found = [photo for photo in found if role_below(table.photos.root, photo.parent) is not Role.TRAIN]
            yield from ((photo, held) for photo in found)
