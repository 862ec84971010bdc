"""The paper's data sets, in the files in which they are distributed."""

import random
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.pickles import load_plain
from mvcn_fast._photos.samples import Sample, Split, clean_label


@dataclass(frozen=True)
class Dataset:
    base: Split
    """`train` is for pretraining, and `valid` for scoring."""
    novel: Split
    """Episodes are drawn from `train`. `valid` is empty unless the data set fixes the queries."""
    is_features: bool = False
    """Whether each `Sample.image` is a vector of features."""


def hold_out(samples: Sequence[Sample], share: float = 0.2, seed: int = 0, limit: int | None = 50) -> Split:
    """Set aside `share` of each class, up to `limit` images. A class keeps at least one image to train on.

    The defaults are for data sets that score no base images of their own. They never change, since a model must be
    scored on the images that its pretraining left out.
    """
    positions = defaultdict(list)
    for position, sample in enumerate(samples):
        positions[sample.label].append(position)
    held: set[int] = set()
    for label, members in positions.items():
        draw = random.Random(f"{seed} {label}")  # `random()` alone is promised to stay the same across Pythons
        count = min(max(1, round(share * len(members))), len(members) - 1, limit or len(members))
        held.update(sorted(members, key=lambda _: draw.random())[:count])
    return Split(
        [sample for position, sample in enumerate(samples) if position not in held],
        [samples[position] for position in sorted(held)],
    )


def require_files(root: Path, names: Sequence[str], title: str) -> list[Path]:
    if missing := [name for name in names if not (root / name).is_file()]:
        raise MVCNError(f"{root} looks like {title}, but lacks {', '.join(missing)}.")
    return [root / name for name in names]


MINI_FILES = [
    f"miniImageNet_category_split_{part}.pickle" for part in ("train_phase_train", "train_phase_test", "test")
]
TIERED_FILES = ["train_images.npz", "train_labels.pkl", "test_images.npz", "test_labels.pkl"]


def read_mini_imagenet(root: Path) -> Dataset:
    """As in the paper, `train_phase_test` scores the base classes and `test` holds the novel ones."""
    paths = require_files(root, MINI_FILES, "mini-ImageNet")
    train, valid, novel = map(_mini_part, paths, ("base", "base", "novel"))
    if {sample.label for sample in train} != {sample.label for sample in valid}:
        raise MVCNError(f"{MINI_FILES[0]} and {MINI_FILES[1]} in {root} have different classes: download them again.")
    return Dataset(Split(train, valid), Split(novel, []))


def read_tiered_imagenet(root: Path) -> Dataset:
    """Its splits share no class, so base classes are scored on images held out of `train`."""
    paths = require_files(root, TIERED_FILES, "tiered-ImageNet")
    base, novel = map(_tiered_part, paths[::2], paths[1::2], ("base", "novel"))
    return Dataset(hold_out(base), Split(novel, []))


def _mini_part(path: Path, role: str) -> list[Sample]:
    content = load_plain(path)
    return _samples(_entry(content, path, "data"), _entry(content, path, "labels"), role, path)


def _tiered_part(image_file: Path, label_file: Path, role: str) -> list[Sample]:
    labels = _entry(load_plain(label_file), label_file, "labels", "label_specific")  # the second in Ren et al.'s own
    return _samples(_npz_images(image_file)[..., ::-1], labels, role, image_file)  # stored as BGR


def _entry(content: Any, path: Path, *names: str) -> Any:
    """The entry under the first of `names` that the file has."""
    if not isinstance(content, Mapping) or not (found := [name for name in names if name in content]):
        raise MVCNError(f"{path} is not the expected file: it needs the entry {' or '.join(names)}.")
    return content[found[0]]


def _samples(images: Any, labels: Any, role: str, path: Path) -> list[Sample]:
    """Each file numbers its classes from a start of its own, so a class is named by its role and rank."""
    images, labels = np.asarray(images), np.asarray(labels)
    if images.ndim != 4 or images.shape[3] != 3 or images.dtype != np.uint8 or labels.shape != images.shape[:1]:
        raise MVCNError(
            f"{path} needs uint8 images of shape (N, height, width, 3) and N labels, "
            f"but has {images.dtype} {images.shape} and labels {labels.shape}."
        )
    ranks = np.unique(labels, return_inverse=True)[1].tolist()
    return [Sample(image, f"{role} {rank:03}") for image, rank in zip(images, ranks, strict=True)]


def _npz_images(path: Path) -> np.ndarray:
    """Mapped where the archive is not compressed: the training images take 9.5 GB, and scoring needs few of them."""
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive, archive.open("images.npy") as member:
            # Opening the member leaves the file at its first byte.
            is_stored = archive.getinfo("images.npy").compress_type == zipfile.ZIP_STORED
            if is_stored and np.lib.format.read_magic(file) == (1, 0):
                shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
                if dtype == np.uint8 and not is_fortran:
                    return np.memmap(path, dtype, "r", file.tell(), shape)
            return np.lib.format.read_array(member, allow_pickle=False)
    except MemoryError:
        raise
    except Exception as error:  # zipfile, zlib and numpy each fail in ways of their own
        raise MVCNError(f"{path} is damaged, or has no plain array named images: download it again.") from error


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
