"""Take a folder's labels from the files in it that list its photos. Such a file is used, or named in a refusal."""

import math
import re
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.images import is_image, placeholder
from mvcn_fast._photos.photo_names import is_file_header, role_below
from mvcn_fast._photos.rows import TABLE_SUFFIXES, number, spread
from mvcn_fast._photos.samples import Crop, Listing, ReadingOptions, Sample, abridge, clean_label
from mvcn_fast._photos.table import ROBOFLOW_TABLE, open_table, read_table
from mvcn_fast._photos.table_columns import Table, Undecided
from mvcn_fast._photos.walking import Role, all_files, is_generic, names_no_class, role_and_rest, role_of, words

_STANDARD = ("metadata.csv", "metadata.jsonl", "metadata.parquet", ROBOFLOW_TABLE)
_READABLE = (*TABLE_SUFFIXES, ".json", ".txt", ".lst", ".list", ".dat")
_PACKED = (".ods", ".mat", ".parquet")  # their bytes show no names
LABEL_SUFFIXES = (*_READABLE, *_PACKED, ".xml", ".yaml", ".yml", ".ndjson", ".manifest", ".xls")
_START = 10**6  # the bytes of a file in which we look for the photos' names
_BOXES = re.compile(r'<bndbox>|<box |"bbox"|"shapes"|^\d+( +[\d.e-]+){4}', re.MULTILINE)  # VOC, CVAT, COCO, YOLO
_EXPORT = (
    "It cannot be read as a table of these photos: export the labels as one CSV, with a line for each photo or box."
)
_NO_COLUMN = "It lists the photos, but has no column of labels: add one headed 'label'."

Tables = dict[Path, Listing]


def read_label_files(root: Path, options: ReadingOptions, *, folders_first: bool) -> Listing:
    """What the tables say. That is nothing where there are none, or where they add nothing to the class folders.

    With `folders_first`, no file is looked at where any folder could be a class.
    """
    files = list(all_files(root, set()))
    notes = [file for file in files if _is_note(file) and "submission" not in words(file.stem)]
    if not notes:
        return Listing(root)
    folder = _Folder(root, [file for file in files if not _is_note(file) and is_image(file)], options)
    names = {name for each in folder.below for name in each.parts[len(root.parts) :]}
    if folders_first and options.label_col is None and not all(is_generic(name) or role_of(name) for name in names):
        return Listing(root)
    return folder.read(notes)


class _Folder:
    def __init__(self, root: Path, photos: list[Path], options: ReadingOptions) -> None:
        self.root, self.photos, self.options, self.show = root, photos, options, Listing(root).show
        self.below: dict[Path, list[Path]] = {root: []}
        """The photos under each folder that has any."""
        for photo in photos:
            for above in photo.parents[: len(photo.parts) - len(root.parts)]:
                self.below.setdefault(above, []).append(photo)
        parts = [role_and_rest(folder.name) for folder in self.below if folder != root]
        held_out = [rest for role, rest in parts if role in (Role.VALID, Role.TEST)]  # as of seg_test by seg_train
        self.has_parts = (Role.VALID, []) in parts or any(
            role is Role.TRAIN and (not rest or rest in held_out) for role, rest in parts
        )
        self.tests: set[Path] = set()
        self.headings: dict[Path, list[str]] = {}
        """Of each table's labels, unless they are one-hot."""
        self.doubts: dict[Path, str] = {}
        """Why each file that may hold labels gives none."""

    def role(self, file: Path) -> Role | None:
        """The role that the folders above a file give, or else a table's own name."""
        own = role_and_rest(file.stem)[0] if _is_note(file) else None
        return (role_below(self.root, file.parent) if self.has_parts or not self.photos else None) or own

    def home(self, file: Path) -> Path:
        """The nearest folder above `file` that holds photos."""
        return next(above for above in file.parents if above in self.below)

    def classes(self, photo: Path, file: Path) -> tuple[str, ...]:
        """The folders that may name the class of a photo that `file` speaks of. Those above `file` are wrappers."""
        start = len(self.home(file).parts) - (photo.parent == file.parent != self.root)
        return tuple(clean_label(name).casefold() for name in photo.parts[start:-1] if not names_no_class(name))

    def read(self, notes: list[Path]) -> Listing:
        tests = {file for file in notes if self.role(file) is Role.TEST}
        if self.has_parts or any(file.suffix.lower() in TABLE_SUFFIXES for file in set(notes) - tests):
            self.tests = tests  # or else there is nothing else to train on
        listing = self._read([file for file in notes if self.options.with_test or file not in self.tests])
        listing.has_unread_test = bool(self.tests)
        return listing

    def _read(self, notes: list[Path]) -> Listing:
        by_name = {name: photo for photo in self.photos for name in (photo.name, photo.stem)}
        others = [file for file in notes if file.suffix.lower() not in TABLE_SUFFIXES]
        crowds = Counter((file.parent, file.suffix) for file in others if file.stem not in by_name)
        # A file for each photo, of its name or one of too many to read.
        sidecars = [file for file in others if file.stem in by_name or crowds[file.parent, file.suffix] > 20]
        files = sorted(set(notes) - set(sidecars), key=lambda file: (_rank(file), file))
        for rank in range(3):
            tables = {file: each for file in files if _rank(file) == rank and (each := self._labels_in(file))}
            # A test set may come without labels, and then have some other column in their place.
            headings = [self.headings[file] for file in tables if file not in self.tests]
            tables = {file: each for file, each in tables.items() if not headings or self.headings[file] in headings}
            doubts = [file for file, cause in self.doubts.items() if file not in self.tests or cause != _NO_COLUMN]
            if tables:  # any other file of their rank may hold the rest of the labels
                for file in doubts:
                    if _rank(file) == rank and self.doubts[file] != _NO_COLUMN:
                        self._refuse(file, self.doubts[file])
                return self._joined(tables)
        for file in sorted(doubts, key=lambda file: self.doubts[file] == _NO_COLUMN):
            self._refuse(file, self.doubts[file])
        for file in sidecars[:: 1 + len(sidecars) // 20]:  # beside class folders, most are captions or a camera's notes
            photo = by_name.get(file.stem) or next(iter(self.below[self.home(file)]), None)
            if photo and (_BOXES.search(_start_of(file)) or not self.classes(photo, file)):
                self._refuse(file, _EXPORT)
        return Listing(self.root)

    def _refuse(self, file: Path, cause: str) -> NoReturn:
        names = {folder.name for folder in self.below if folder != self.root}
        has_folders = not all(is_generic(name) or role_of(name) for name in names)
        other_way = " If the folders name the classes, move that file away or pass class_depth=1 (--class-depth 1)."
        raise MVCNError(
            f"Cannot take the labels of {self.root} from {self.show(file)}. {cause}{other_way * has_folders}"
        )

    def _labels_in(self, file: Path) -> Listing | None:
        """None if `file` gives no labels. It then joins the doubts, unless it is sure to have none to give."""
        photos, suffix = self.below[self.home(file)], file.suffix.lower()
        has_classes = any(self.classes(photo, file) for photo in photos)
        try:
            table = open_table(file, self.options, self.home(file), photos) if suffix in _READABLE else None
        except MVCNError as error:
            is_wanted = suffix in TABLE_SUFFIXES and not has_classes and "is empty" not in str(error)
            if is_wanted or self._may_hold_labels(file, has_classes):
                self.doubts[file] = _EXPORT if suffix == ".json" and "JSON object" in str(error) else str(error)
            return None
        if table is None or not (file.name in _STANDARD or self._lists_photos(table, has_classes)):
            if self._may_hold_labels(file, has_classes):
                self.doubts[file] = _EXPORT
            return None
        try:
            listing = read_table(file, self.options, table, only_headed=has_classes or file.stem == "metadata")
            layout = listing.layout
            self.headings[file] = [table.key(layout.labels[0])] if layout and not layout.is_one_hot else []
            return listing
        except Undecided as error:
            columns = [read_table(file, replace(self.options, label_col=at), table) for at in error.columns]
            columns = [each for each in columns if not _are_particulars(each.train)]
            if not has_classes or not all(self._agree({file: each}) for each in columns):
                self.doubts[file] = str(error) if "--label-col" in str(error) else _NO_COLUMN
            elif (not columns and suffix in TABLE_SUFFIXES) or role_of(file.stem) in (Role.VALID, Role.TEST):
                warnings.warn(f"Took the classes from the folders, and did not use {file}. {error}", stacklevel=2)
        except MVCNError as error:
            self.doubts[file] = str(error)
        return None

    def _lists_photos(self, table: Table, has_classes: bool) -> bool:
        """Beside class folders, a few numbers that are also photos' names are more likely prices or epochs."""
        rows = spread(table.rows)
        if not has_classes:
            return table.photos.share_found(rows) > 0
        is_headed = any(map(is_file_header, table.header))
        if (any(table.header) and not is_headed) or 2 * len(table.rows) <= len(self.photos):
            rows = [row._replace(cells=[cell for cell in row.cells if not cell.isdecimal()]) for row in rows]
        return table.photos.share_found(rows) > (0 if is_headed else min(0.5, 2.5 / max(1, len(rows))))

    def _may_hold_labels(self, file: Path, has_classes: bool) -> bool:
        """Whether a file that is no table of ours names photos, and not also their class folders as values."""
        text = _start_of(file)
        if placeholder(text[:64].encode()) or file.suffix.lower() in _PACKED:
            return not has_classes or bool(re.search("label|annot|metadata", file.stem.lower()))
        tokens, photos = set(re.split(r"""[\s,;|:="'<>/\\?]+""", text)), self.below[self.home(file)]
        tokens |= {token[9:] for token in tokens if token[8:9] == "-"}  # as Label Studio names an upload
        named = [
            each for each in photos if each.name.split()[-1] in tokens or (len(each.stem) > 4 and each.stem in tokens)
        ]
        if len(named) < min(3, len(photos) or 1):
            return False

        def plain(value: str) -> str:
            """In text of another encoding, only the ASCII letters are known."""
            return clean_label(value.encode("ascii", "ignore").decode() if "\ufffd" in text else value).casefold()

        values = {plain(each) for marks in (r'["<>\n;\t]', r'["<>\n,:]') for each in re.split(marks, text)}
        folders = {self.classes(photo, file) for photo in named}
        return bool(_BOXES.search(text)) or not all(values & {*map(plain, each)} for each in folders)

    def _agree(self, tables: Tables) -> bool:
        """Whether the labels only repeat or number the class folders."""
        samples = [(file, sample) for file, each in tables.items() for sample in each.train + each.valid]
        if not all(isinstance(sample.image, Path) for _, sample in samples):
            return False
        there = ((file, sample) for file, sample in samples if sample.image.exists())
        pairs = {("".join(self.classes(sample.image, file)[:1]), sample.label.casefold()) for file, sample in there}
        folders, labels = {folder for folder, _ in pairs}, {label for _, label in pairs}
        is_numbering = all(map(str.isdecimal, labels)) and len(pairs) == len(folders) == len(labels) > 1
        is_repeating = bool(pairs) and all(words(folder) == words(label) for folder, label in pairs)
        return "" not in folders and (is_numbering or is_repeating)

    def _joined(self, tables: Tables) -> Listing:
        joined, is_chosen = Listing(self.root), self.options.label_col is not None
        sets_apart = any(each.valid or role_and_rest(file.stem)[0] is Role.VALID for file, each in tables.items())
        sets_apart |= bool(self.tests) and not self.has_parts
        if not (is_chosen or sets_apart) and self._agree(tables):
            return joined
        parts: dict[Role, list[Sample]] = {role: [] for role in Role}
        sources: dict[Path, Path] = {}
        for file, listing in tables.items():
            joined.mistakes += [f"In {self.show(file)}: {mistake}" for mistake in listing.mistakes]
            joined.layout = joined.layout or listing.layout
            parts[Role.TEST if listing.valid_is_test else Role.VALID] += listing.valid
            for photo in filter(None, map(_file_of, listing.train + listing.valid)):
                if sources.setdefault(photo, file) != file:
                    both = f"{self.show(sources[photo])}, {self.show(file)}"
                    raise MVCNError(
                        f"Cannot tell which table in {self.root} holds the labels, of {both}: give its path."
                    )
            by_table = self.role(file) if self.has_parts or len(tables) > 1 else None  # a lone table is all there is
            for sample in listing.train:
                path = _file_of(sample)
                by_folder = path and words(path.parent.name) != words(sample.label) and self.role(path)  # bus/ train/
                parts[by_table or by_folder or Role.TRAIN].append(sample)
        unlisted = [photo for photo in self.photos if photo not in sources and self.role(photo) is not Role.TEST]
        unlisted = unlisted if self.has_parts or not self.tests else []  # the test table may list them
        if not (is_chosen or joined.mistakes):
            self._check_against_folders(tables, set(unlisted))
        joined.valid_is_test = not parts[Role.VALID]
        for role in Role if joined.valid_is_test or self.options.with_test else (Role.TRAIN, Role.VALID):
            for sample in parts[role]:
                joined.add(sample.label, [sample.image], is_valid=role is not Role.TRAIN)
        roles = set(map(self.role, sources))
        if not joined.mistakes and (unused := [self.show(each) for each in unlisted if self.role(each) in roles]):
            warnings.warn(f"Not used, being in no table of {self.root}: {abridge(unused)}.", stacklevel=2)
        return joined

    def _check_against_folders(self, tables: Tables, unlisted: set[Path]) -> None:
        """A table does not outrank class folders if it swaps their photos, lists only some, or is a model's answers."""
        for file, listing in tables.items():
            samples = [each for each in listing.train + listing.valid if isinstance(each.image, Path)]
            pairs = {(self.classes(each.image, file), each.label.casefold()) for each in samples}
            names = {name for folders, _ in pairs for name in folders}
            differing = {label for folders, label in pairs if folders and label not in folders}
            is_partial = any(self.classes(photo, file) for photo in self.below[self.home(file)] if photo in unlisted)
            if differing & names or (differing and (is_partial or "probability" in _start_of(file).split("\n")[0])):
                self._refuse(
                    file, "It and the folders give different classes: to use it, pass label_col (--label-col)."
                )


def _is_note(file: Path) -> bool:
    return file.suffix.lower() in LABEL_SUFFIXES


def _rank(file: Path) -> int:
    """Tools export the same labels in several forms, of which the plainest is read."""
    return 0 if file.name in _STANDARD else 1 if file.suffix.lower() in TABLE_SUFFIXES else 2


def _file_of(sample: Sample) -> Path | None:
    return Path(sample.image) if isinstance(sample.image, Path | Crop) else None


def _are_particulars(samples: list[Sample]) -> bool:
    """Whether the labels are measurements, checksums or captions, of which each photo has its own."""
    labels = {sample.label for sample in samples}
    return len(labels) == len(samples) and all(len(each) > 15 or math.isfinite(number(each)) for each in labels)


def _start_of(file: Path) -> str:
    """Enough of its text to find names in, whatever its encoding."""
    if not file.is_file():
        return ""
    try:
        with file.open("rb") as opened:
            return opened.read(_START).replace(b"\0", b"").decode(errors="replace")
    except OSError as error:
        raise MVCNError(f"Cannot read {file}: {error.strerror}.") from error
