import io

import numpy as np
import pytest
from odd_photos import picture
from PIL import Image, ImageDraw

from mvcn_fast._photos import digests
from mvcn_fast._photos.samples import Crop, Sample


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


def without_duplicates(samples):
    return digests.without_duplicates(samples, digests.digests_of([sample.image for sample in samples]))


def kept(*photos):
    return without_duplicates([Sample(photo, "a") for photo in photos])[0]


@pytest.mark.parametrize("options", [{}, {"quality": 90}])
def test_every_part_under_a_fixed_camera_counts(options):
    samples = [Sample(saved(part(at, 40 * (at % 2)), **options), ("good", "scratched")[at % 2]) for at in range(40)]
    assert without_duplicates(samples) == (list(range(40)), ([], []))


def test_parts_that_were_saved_in_different_ways_all_count():
    assert kept(*(saved(part(at), quality=70 + at) for at in range(20))) == list(range(20))


def test_the_same_pixels_count_once_in_any_form_and_a_fine_scratch_makes_another_photo():
    photo = saved(part(), quality=75)
    decoded = Image.open(io.BytesIO(photo))
    assert kept(photo, decoded, np.asarray(decoded), saved(decoded), saved(part(scratch=12), quality=75)) == [0, 4]


def test_the_same_values_in_another_shape_are_another_photo():
    assert kept(Image.new("RGB", (20, 30)), Image.new("RGB", (30, 20))) == [0, 1]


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
    files = [tmp_path / "a.png", tmp_path / "b.bmp", tmp_path / "lost.png"]
    part().save(files[0])
    part().save(files[1])
    assert kept(*files) == [0, 2]
    with monkeypatch.context() as patch:
        patch.setattr(digests, "open_image", None)
        assert kept(*files) == [0, 2]
    part(scratch=60).save(files[1])
    assert kept(*files) == [0, 1, 2]
