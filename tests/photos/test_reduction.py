import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile

from mvcn_fast import MVCNError
from mvcn_fast._photos.images import ahead, find_unreadable, open_image


def gradient(width, height):
    return Image.merge("RGB", [Image.linear_gradient("L").rotate(turn) for turn in (0, 90, 180)]).resize(
        (width, height)
    )


@pytest.mark.parametrize(("suffix", "size"), [(".jpg", (375, 500)), (".png", (375, 500))])
def test_a_large_photo_comes_upright_at_the_size_needed(tmp_path, suffix, size):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    gradient(2000, 1500).save(file := tmp_path / f"photo{suffix}", exif=exif)
    small = open_image(file, min_side=336)
    assert small.size == size
    assert np.abs(np.asarray(small, int) - np.asarray(open_image(file).reduce(4))).mean() < 1
    assert open_image(small, min_side=336).size == size


def test_a_photo_of_less_than_twice_that_size_is_untouched(tmp_path):
    gradient(900, 671).save(file := tmp_path / "photo.jpg")
    assert open_image(file, min_side=336).tobytes() == open_image(file).tobytes()


@pytest.mark.parametrize(("centre", "ends"), [(True, (127, 128)), (False, (2, 253))])
def test_a_strip_loses_its_ends_only_where_nothing_looks_at_them(centre, ends):
    strip = np.tile(np.linspace(0, 255, 30000).round().astype(np.uint8), (2, 1))
    short = np.asarray(open_image(strip, 336, centre))[0, :, 0]
    assert len(short) == 64 and (short[0], short[-1]) == pytest.approx(ends, abs=1)


def test_a_photo_that_exceeds_the_memory_is_named(tmp_path, monkeypatch):
    gradient(8, 8).save(file := tmp_path / "huge.png")

    def fail(_):
        raise MemoryError

    monkeypatch.setattr(ImageFile.ImageFile, "load", fail)
    with pytest.raises(MVCNError, match=r"huge\.png: too large for the memory"):
        open_image(file)
    assert "memory" in find_unreadable([file])[file]


def test_decoding_keeps_the_order_and_runs_only_a_little_ahead():
    asked = []
    results = ahead(lambda number: asked.append(number) or -number, range(1000))
    assert [next(results) for _ in range(3)] == [0, -1, -2]
    results.close()
    assert len(asked) <= 20
