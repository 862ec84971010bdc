"""Class folders for the notebooks, written from images that scikit-learn ships."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits, load_sample_image

_scratch = tempfile.TemporaryDirectory()  # removed when Python exits


def scratch_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=_scratch.name))


def photo_folders() -> Path:
    """`train` and `valid` with two classes. Each class is crops of one photo, which makes it an easy one."""
    root, rng = scratch_folder(), np.random.default_rng(0)
    for name, file, (x, y) in [("dahlia", "flower.jpg", (310, 220)), ("pagoda", "china.jpg", (200, 220))]:
        photo = Image.fromarray(load_sample_image(file))
        for index in range(9):
            reach, (left, top) = rng.integers(90, 150), rng.integers(-50, 50, 2) + np.array([x, y])
            crop = photo.crop((left - reach, top - reach, left + reach, top + reach))
            _save(crop, root / ("train" if index < 5 else "valid") / name / f"{index}.jpg")
    return root


def digit_folders(digits: str, train: int, valid: int = 40, root: Path | None = None) -> Path:
    """`train` and `valid` with so many handwritten images of each of `digits`."""
    root, data = root or scratch_folder(), load_digits()
    for digit in digits:
        images = np.random.default_rng(0).permutation(data.images[data.target == int(digit)])
        for index, image in enumerate(images[: train + valid]):
            path = root / ("train" if index < train else "valid") / digit / f"{index}.png"
            _save(Image.fromarray((image * 255 / 16).astype(np.uint8)), path)
    return root


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
