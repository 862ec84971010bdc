"""Take a folder's labels from the files in it that list its photos. Such a file is used, or named in a refusal."""

import math
import re
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.annotations import BOX_HEADER, voc_rows
from mvcn_fast._photos.images import is_image, placeholder
from mvcn_fast._photos.photo_names import PhotoNames, is_file_header, role_below
from mvcn_fast._photos.rows import TABLE_SUFFIXES, Row, number, spread
from mvcn_fast._photos.samples import Crop, Listing, ReadingOptions, Sample, abridge, clean_label
from mvcn_fast._photos.table import ROBOFLOW_TABLE, open_table, read_table
from mvcn_fast._photos.table_columns import Table, Undecided, split_columns
from mvcn_fast._photos.walking import Role, all_files, is_generic, names_no_class, role_and_rest, role_of, words

_STANDARD = ("metadata.csv", "metadata.jsonl", "metadata.parquet", ROBOFLOW_TABLE)
_READABLE = (*TABLE_SUFFIXES, ".json", ".txt", ".lst", ".list", ".dat")
_PACKED = (".ods", ".mat", ".parquet")  # their bytes show no names
LABEL_SUFFIXES = (*_READABLE, *_PACKED, ".xml", ".yaml", ".yml", ".ndjson", ".manifest", ".xls")
_START = 10**6  # the bytes of a file in which we look for the photos' names
_BOXES = re.compile(r'<bndbox>|<box |"bbox"|"shapes"|^\d+( +[\d.e-]+){4}', re.MULTILINE)  # VOC, CVAT, COCO, YOLO
_VOC = re.compile(r"<annotation[\s>]")
_EXPORT = (
    "It cannot be read as a table of these photos: export the labels as one CSV, with a line for each photo or box."
)
_NO_COLUMN = "It lists the photos, but has no column of labels: add one headed 'label'."

Tables = dict[Path, Listing]


class LabelFiles:
    def __init__(self, root: Path, options: ReadingOptions) -> None:
        files = list(all_files(root, set()))
        notes = [file for file in files if _is_note(file) and "submission" not in words(file.stem)]
        photos = [file for file in files if not _is_note(file) and is_image(file)] if notes else []
        self.root, self.photos, self.options, self.show = root, photos, options, Listing(root).show
        by_name = {name: photo for photo in photos for name in (photo.name, photo.stem)}
        others = [file for file in notes if file.suffix.lower() not in TABLE_SUFFIXES]
        owners = {file: by_name.get(file.stem) or by_name.get(file.stem.rpartition(".")[0]) for file in others}
        crowds = Counter((file.parent, file.suffix) for file in others if not owners[file])
        self.sidecars = {file: each for file, each in owners.items() if each or crowds[file.parent, file.suffix] > 20}
        """A file for each photo, of its name or one of too many to read, with that photo."""
        self.notes = [file for file in notes if file not in self.sidecars]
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

    def read(self, *, folders_first: bool) -> Listing:
        """What the tables say. That is nothing where there are none, or where they add nothing to the class folders.

        With `folders_first`, only a held-out part without class folders takes its labels from a file.
        """
        notes, sidecars = self.notes, list(self.sidecars)
        if folders_first and self.options.label_col is None and self._has_folders():
            bare = {Role.VALID, Role.TEST} & set(map(self.role, self.photos if notes else ()))
            bare -= {self.role(photo) for photo in self.photos if bare and self.classes(photo, self.root / "*")}
            notes, sidecars = [file for file in notes if self.role(file) in bare], []
        tests = {file for file in notes if self.role(file) is Role.TEST}
        if self.has_parts or any(file.suffix.lower() in TABLE_SUFFIXES for file in set(notes) - tests):
            self.tests = tests  # or else there is nothing else to train on
        listing = self._read([file for file in notes if self.options.with_test or file not in self.tests], sidecars)
        listing.has_unread_test = bool(self.tests)
        return listing

    def table(self, file: Path) -> Table | None:
        """None for a file that is no table of these photos."""
        if file.suffix.lower() not in _READABLE:
            return None
        photos = self.below[self.home(file)]
        table = open_table(file, self.options, self.home(file), photos)
        has_classes = any(self.classes(photo, file) for photo in photos)
        return table if file.name in _STANDARD or self._lists_photos(table, has_classes) else None

    def named_in(self, file: Path) -> list[Path]:
        """The photos whose names occur in a file of any format."""
        tokens = set(re.split(r"""[\s,;|:="'<>/\\?]+""", _start_of(file)))
        tokens |= {token[9:] for token in tokens if token[8:9] == "-"}  # as Label Studio names an upload
        photos = self.below[self.home(file)]
        return [each for each in photos if each.name.split()[-1] in tokens or (each.stem[4:] and each.stem in tokens)]

    def _has_folders(self) -> bool:
        return not all(is_generic(each.name) or role_of(each.name) for each in self.below if each != self.root)

    def _is_in_classes(self, folder: Path) -> bool:
        return any(self.classes(photo, self.root / "*") for photo in self.below[folder])

    def _read(self, notes: list[Path], sidecars: list[Path]) -> Listing:
        files = sorted(notes, key=lambda file: (_rank(file), file))
        for rank in range(3):
            if rank == 2 and (boxes := self._voc(notes + sidecars)):
                return self._joined(boxes)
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
            photo = self.sidecars[file] or next(iter(self.below[self.home(file)]), None)
            if photo and (_BOXES.search(_start_of(file)) or not self.classes(photo, file)):
                self._refuse(file, _EXPORT)
        return Listing(self.root)

    def _voc(self, files: list[Path]) -> Tables:
        """Pascal VOC's files together are one table."""
        files = [file for file in files if file.suffix.lower() == ".xml" and _VOC.search(_start_of(file))]
        if not (rows := [Row(*row) for row in voc_rows(files, self.photos)]):
            return {}
        file, table = self.root / "*.xml", Table(BOX_HEADER, rows, PhotoNames(self.root))
        return {file: read_table(file, self.options, table)}

    def _refuse(self, file: Path, cause: str) -> NoReturn:
        other_way = " If the folders name the classes, move that file away or pass class_depth=1 (--class-depth 1)."
        raise MVCNError(
            f"Cannot take the labels of {self.root} from {self.show(file)}. {cause}{other_way * self._has_folders()}"
        )

    def _labels_in(self, file: Path) -> Listing | None:
        """None if `file` gives no labels. It then joins the doubts, unless it is sure to have none to give."""
        photos, suffix = self.below[self.home(file)], file.suffix.lower()
        has_classes = any(self.classes(photo, file) for photo in photos)
        try:
            table = self.table(file)
        except MVCNError as error:
            is_wanted = suffix in TABLE_SUFFIXES and not has_classes and "is empty" not in str(error)
            if is_wanted or self._may_hold_labels(file, has_classes):
                self.doubts[file] = _EXPORT if suffix == ".json" and "JSON object" in str(error) else str(error)
            return None
        if table is None:
            if self._may_hold_labels(file, has_classes):
                self.doubts[file] = _EXPORT
            return None
        if self._is_outside_parts(file, table):
            warnings.warn(f"Not used, being outside train/ and valid/ in {self.root}: {self.show(file)}.", stacklevel=2)
            return None
        if len((table := self._without_bare_boxes(table)).header) == 1 and self._is_in_classes(self.home(file)):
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
            elif not columns and suffix in TABLE_SUFFIXES and not split_columns(table.header, table.rows, ()):
                warnings.warn(f"Took the classes from the folders, and did not use {file}. {error}", stacklevel=2)
        except MVCNError as error:
            self.doubts[file] = str(error)
        return None

    def _is_outside_parts(self, file: Path, table: Table) -> bool:
        """Whether, beside the training set's own table and folder, it lists other photos, such as a legend's."""
        if not self.has_parts or self.role(file) or file.name in _STANDARD:
            return False
        photos = [photo for row in spread(table.rows) for cell in row.cells for photo in table.photos.found(cell)]
        has_own = any(role_of(each.stem) is Role.TRAIN and _rank(each) == _rank(file) for each in self.notes)
        has_folder = any(role_of(folder.name) is Role.TRAIN for folder in self.below if folder != self.root)
        return has_own and has_folder and bool(photos) and not any(map(self.role, photos))

    def _without_bare_boxes(self, table: Table) -> Table:
        """Where class folders have whole photos, four numbers without a header add nothing to a photo and its class."""
        if any(table.header) or len(table.header) not in (5, 6):
            return table
        rows = [row._replace(cells=row.cells[: len(table.header) - 4]) for row in table.rows]
        folders = {folder.name for folder in self.below if folder != self.root and not names_no_class(folder.name)}
        are_boxes = all(cell.isdecimal() for row in table.rows for cell in row.cells[len(table.header) - 4 :])
        if are_boxes and folders and all(cell in folders for row in rows for cell in row.cells[1:]):
            return Table(["file", "label"][: len(table.header) - 4], rows, table.photos)
        return table

    def _lists_photos(self, table: Table, has_classes: bool) -> bool:
        """Beside class folders, a few numbers that are also photos' names are more likely prices or epochs."""
        rows = spread(table.rows)
        if table.header == ["file", "label"]:  # as any JSON object is read, though it only has a photo for its title
            rows = [row._replace(cells=row.cells[:1]) for row in rows]
        if not has_classes or len(table.header) == 1:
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
        if len(named := self.named_in(file)) < min(3, len(self.below[self.home(file)]) or 1):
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
                is_class = path and words(path.parent.name) == words(sample.label)  # as train/ is beside bus/
                by_folder = path and self.role(path.parent if is_class else path)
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
            is_skipping = self._skips_a_class(file, tables, unlisted)
            if (
                is_skipping
                or differing & names
                or (differing and (is_partial or "probability" in _start_of(file).split("\n")[0]))
            ):
                self._refuse(
                    file, "It and the folders give different classes: to use it, pass label_col (--label-col)."
                )

    def _skips_a_class(self, file: Path, tables: Tables, unlisted: set[Path]) -> bool:
        """Whether boxes leave out a whole folder, such as `good/` beside `dent/`. Masks have their photos' names."""
        samples = [sample for each in tables.values() for sample in each.train + each.valid]
        boxed = {each.image.path for each in samples if isinstance(each.image, Crop)}
        stems, roles = {photo.stem for photo in boxed}, set(map(self.role, boxed))
        rest = [each for each in self.below[self.home(file)] if each in unlisted and each.stem not in stems]
        skipped = {self.classes(photo, file) for photo in rest if self.role(photo) in roles}
        return any(skipped - {self.classes(photo, file) for photo in boxed})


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
