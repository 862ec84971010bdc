import io

import numpy as np
import pytest
from odd_photos import picture
from PIL import Image, ImageDraw

from mvcn_fast._data import duplicates
from mvcn_fast._data.duplicates import without_duplicates
from mvcn_fast._data.listing import read_split
from mvcn_fast._data.samples import Crop, Sample


def saved(image, scale=1, **options):
    size = round(scale * image.width), round(scale * image.height)
    image.resize(size).save(file := io.BytesIO(), "JPEG" if options else "PNG", **options)
    return file.getvalue()


def part(seed=None, scratch=0, size=(320, 240)):
    """One scene, with a sensor's noise where there is a seed."""
    noise = 0 if seed is None else np.random.default_rng(seed).normal(0, 1.5, (*size[::-1], 3))
    marks = Image.new("L", size)
    ImageDraw.Draw(marks).line((100, 100, 120, 107), scratch)
    return Image.fromarray(np.uint8(np.clip(np.asarray(picture(0, size)) + noise - np.int16(marks)[..., None], 0, 255)))


def kept(*photos):
    return without_duplicates([Sample(photo, "a") for photo in photos])[0]


@pytest.mark.parametrize("options", [{}, {"quality": 90}])
def test_every_part_under_a_fixed_camera_counts(options):
    samples = [Sample(saved(part(at, 40 * (at % 2)), **options), ("good", "scratched")[at % 2]) for at in range(40)]
    assert without_duplicates(samples) == (list(range(40)), ([], []))


def test_parts_that_were_saved_in_different_ways_all_count():
    assert kept(*(saved(part(at), quality=70 + at) for at in range(20))) == list(range(20))


def test_a_copy_that_was_saved_with_a_higher_quality():
    photo = saved(part(0), quality=70)
    assert kept(photo, saved(Image.open(io.BytesIO(photo)), quality=95)) == [0]


@pytest.mark.parametrize("options", [{}, {"quality": 75}, {"quality": 90, "scale": 0.75}, {"scale": 0.5}])
def test_a_copy_counts_once_and_a_fine_scratch_makes_another_photo(options):
    assert kept(saved(part()), saved(part(), **options)) == [0]
    assert kept(saved(part()), saved(part(scratch=12), **options)) == [0, 1]
    assert kept(saved(part(scratch=12)), saved(part(), **options)) == [0, 1]


def test_one_pixel_that_a_reduced_photo_would_hide():
    first, second = part(size=(1400, 1400)), part(size=(1400, 1400))
    second.putpixel((9, 9), tuple(value ^ 1 for value in first.getpixel((9, 9))))
    assert kept(first, second, np.asarray(first)) == [0, 1]


def test_boxes_of_one_photo_are_copies_only_of_the_same_box(tmp_path):
    part().save(file := tmp_path / "a.png")
    boxes = [(0, 0, 99, 99), (0, 0, 100, 100), (0, 0, 99, 99)]
    positions, copies = without_duplicates([Sample(Crop(file, box), "a") for box in boxes])
    assert (positions, copies.duplicates) == ([0, 1], [["a/a.png#box=0,0,99,99"] * 2])


def test_a_file_is_decoded_again_only_when_it_has_changed(tmp_path, monkeypatch):
    files = [tmp_path / "a.png", tmp_path / "b.jpg", tmp_path / "lost.png"]
    part().save(files[0])
    part().save(files[1])
    assert kept(*files) == [0, 2]
    with monkeypatch.context() as patch:
        patch.setattr(duplicates, "open_image", None)
        assert kept(*files) == [0, 2]
    part(scratch=60).save(files[1])
    assert kept(*files) == [0, 1, 2]


def test_copies_of_real_photos_are_found_and_no_others(shared_data):
    photos = [sample.image for sample in read_split(shared_data / "images/waste").train[::3]]  # all on one board
    copies = [saved(Image.open(photo), (1, 0.75)[at % 2], quality=75) for at, photo in enumerate(photos)]
    positions = kept(*photos, *copies)
    assert positions[: len(photos)] == list(range(len(photos)))
    assert len(positions) <= 1.05 * len(photos)
