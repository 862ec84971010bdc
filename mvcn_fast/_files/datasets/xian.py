"""CUB, AWA1 and AWA2, in the proposed splits of Xian et al., Zero-Shot Learning: The Good, the Bad and the Ugly."""

from pathlib import Path
from typing import Any

import numpy as np

from mvcn_fast._errors import MVCNError
from mvcn_fast._files.datasets.common import Dataset, require_files
from mvcn_fast._files.samples import Sample, Split, clean_label

XIAN_FILES = ["res101.mat", "att_splits.mat"]
_PARTS = ("trainval_loc", "test_seen_loc", "test_unseen_loc")
_IMAGE_FOLDERS = ("images", "JPEGImages", "CUB_200_2011/images", "Animals_with_Attributes2/JPEGImages")


def read_xian(root: Path, features: bool) -> Dataset:
    """The images where they lie beside the two files, else their ResNet-101 features."""
    data_file, split_file = require_files(root, XIAN_FILES, "a data set of Xian et al.")
    folder = None if features else next((root / name for name in _IMAGE_FOLDERS if (root / name).is_dir()), None)
    data = _load(data_file, "labels", "image_files" if folder else "features")
    splits = _load(split_file, *_PARTS, optional="allclasses_names")

    # MATLAB counts from 1, and the numbers are stored as small unsigned integers or as floats.
    labels = data["labels"].ravel().astype(np.int64) - 1
    parts = [splits[part].ravel().astype(np.int64) - 1 for part in _PARTS]
    names = [clean_label(_text(cell)) for cell in np.ravel(splits.get("allclasses_names", []))]
    names = names or [f"class {number + 1:03}" for number in range(labels.max() + 1)]
    items: Any
    if folder:  # the listed paths are those of the authors' machine, down to CLASS/FILE
        items = [folder.joinpath(*_text(cell).split("/")[-2:]) for cell in data["image_files"].ravel()]
    else:
        items = np.ascontiguousarray(data["features"].T, np.float32)
    if len(items) != len(labels) or not _index(labels, names) or not all(_index(part, items) for part in parts):
        raise MVCNError(f"{' and '.join(XIAN_FILES)} in {root} do not fit together: take both from one data set.")

    train, valid, novel = ([Sample(items[at], names[labels[at]]) for at in np.sort(part)] for part in parts)
    return Dataset(Split(train, valid), Split(novel, []), is_features=folder is None)


def _load(path: Path, *keys: str, optional: str = "") -> dict[str, np.ndarray]:
    from scipy.io import loadmat  # slow to import, and no other reader needs it

    try:
        content = loadmat(path, variable_names=[*keys, optional])
    except MemoryError:
        raise
    except Exception as error:  # scipy has no one type for a damaged file
        raise MVCNError(f"{path} is damaged, or is not a MATLAB file of version 7 or older.") from error
    if missing := [key for key in keys if key not in content]:
        remedy = ": move the image folder away to use its features" if missing == ["image_files"] else ""
        raise MVCNError(f"{path} lacks {', '.join(missing)}{remedy}.")
    return content


def _text(cell: np.ndarray) -> str:
    return "".join(np.ravel(cell))


def _index(positions: np.ndarray, items: Any) -> bool:
    """Whether `positions` all lie within `items`."""
    return bool(((positions >= 0) & (positions < len(items))).all())
