"""How a Learner reads the rows of a DataFrame, as in `learn.dls.test_dl(frame)`."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from fastai.data.core import DataLoaders
from fastai.data.transforms import ColReader

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.boxes import box_columns
from mvcn_fast._photos.images import open_image
from mvcn_fast._photos.pixels import cropped
from mvcn_fast._photos.rows import InMemory, cell_text, flag
from mvcn_fast._photos.samples import Crop, TableLayout, clean_label


@dataclass(frozen=True)
class Columns:
    """Those of the tables that the Learner and its base were made from, the latest first."""

    files: tuple[int | str, ...] = (0,)
    labels: int | str = 1
    affixes: tuple[tuple[str, str], ...] = ()
    """What stood before and after a file's name to make its path."""
    suffixes: tuple[str, ...] = ()
    """The extensions that ids left out."""
    one_hot: tuple[int, ...] = ()
    """A column for each class, in place of `labels`."""

    def photo(self, row: pd.Series) -> Any:
        """The photo or the box that the row gives: in the usual column or, failing that, in any other."""
        if photo := next((cell for cell in map(cell_text, row) if isinstance(cell, InMemory)), None):
            return cropped(open_image(photo.photo), box) if (box := _box(row)) else photo.photo
        usual = [cell for column in self.files if (cell := _cell(row, column)) is not None]
        cells = [*usual, *(cell_text(cell) + suffix for cell in usual for suffix in self.suffixes), *row, row.name]
        paths = (Path(before, cell_text(cell) + after) for cell in cells for before, after in (*self.affixes, ("", "")))
        if (path := next(filter(os.path.isfile, paths), None)) is None:
            raise MVCNError(
                f"no cell of row {row.name} names a file, such as {cells[0]!r}: give the photos' full paths"
            )
        return Crop(path, box) if (box := _box(row)) else path

    def label(self, row: pd.Series) -> str:
        if self.one_hot:
            marked = [at for at in self.one_hot if flag(cell_text(_cell(row, at)))]
            if len(marked) != 1:
                raise MVCNError(f"row {row.name} marks {len(marked)} classes, but each photo needs one label")
            return clean_label(str(row.index[marked[0]]))
        if (cell := _cell(row, self.labels)) is None:
            raise MVCNError(f"the table has no column {self.labels!r} of labels")
        return clean_label(cell_text(cell))


def columns_of(inputs: Any) -> Columns | None:
    """Those of a `TfmdLists` that fastai reads from a table."""
    reader = next((step for step in inputs.tfms.fs if isinstance(step, ColReader)), None)
    return None if reader is None else Columns((reader.cols[0],), affixes=((str(reader.pref), reader.suff),))


def columns_for(
    data: Any,
    layout: TableLayout | None,
    fn_col: int | str | None,
    label_col: int | str | None,
    folder: str | Path | None,
    base: Columns,
) -> Columns:
    """For a Learner on `data`, with the options of `read_split` and the layout that it found."""
    own = columns_of(data.train_ds.tls[0]) if isinstance(data, DataLoaders) else None
    if own is None and layout is not None and not isinstance(data, DataLoaders):
        one_hot, affixes = layout.labels if layout.is_one_hot else (), ((str(layout.root), ""),)
        own = Columns((layout.files,), layout.labels[0], affixes, layout.suffixes, one_hot)
    elif own is None:
        path = Path(data).expanduser() if isinstance(data, str | os.PathLike) else Path()
        root = Path(folder).expanduser() if folder is not None else path if path.is_dir() else path.parent
        own = Columns(affixes=((str(root.resolve()), ""),))
    return replace(
        own,
        files=(*(() if fn_col is None else (fn_col,)), *own.files, *base.files),
        labels=own.labels if label_col is None else label_col,
        affixes=own.affixes + base.affixes,
        suffixes=own.suffixes + base.suffixes,
    )


def _box(row: pd.Series) -> tuple[float, ...]:
    columns = box_columns(list(map(str, row.index)))
    return columns.box([cell_text(_cell(row, at)) for at in columns.positions]) if columns else ()


def _cell(row: pd.Series, column: int | str) -> Any:
    cell = row.get(column) if isinstance(column, str) else row.iloc[column] if column < len(row) else None
    return None if isinstance(cell, float) and math.isnan(cell) else cell
