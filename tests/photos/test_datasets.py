import json
import pickle
import shutil
from collections import Counter, OrderedDict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from mvcn_fast import MVCNError
from mvcn_fast._photos.datasets import hold_out, is_dataset, read_dataset
from mvcn_fast._photos.images import open_image
from mvcn_fast._photos.pickles import load_plain
from mvcn_fast._photos.samples import Sample


def pixels(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 6, 6, 3), dtype=np.uint8)


def counts(samples):
    return dict(Counter(sample.label for sample in samples))


def stacked(samples):
    return np.stack([np.asarray(open_image(sample.image)) for sample in samples])


def write_folders(root, classes, count):
    for name in classes:
        (root / name).mkdir(parents=True)
        for index, image in enumerate(pixels(count)):
            Image.fromarray(image).save(root / name / f"{index}.png")


@pytest.fixture
def mini(tmp_path):
    parts = {"train_phase_train": [0, 0, 1, 1], "train_phase_test": [1, 0], "test": [80, 81, 82]}
    for seed, (part, labels) in enumerate(parts.items()):
        content = {"data": pixels(len(labels), seed), "labels": labels}
        (tmp_path / f"miniImageNet_category_split_{part}.pickle").write_bytes(pickle.dumps(content, 2))
    return tmp_path


def write_tiered(root, save=np.savez):
    for seed, (part, labels) in enumerate({"train": [0] * 10 + [1] * 10, "test": [0, 0, 1]}.items()):
        save(root / f"{part}_images.npz", other=np.arange(3), images=pixels(len(labels), seed)[..., ::-1])
        (root / f"{part}_labels.pkl").write_bytes(pickle.dumps({"labels": np.array(labels)}))
    return root


def cells(texts):
    return np.array([[text] for text in texts], dtype=object)


@pytest.fixture
def xian(tmp_path):
    """Six images of three classes, of which the second is novel."""
    files = [f"/home/xian/Animals//JPEGImages/{name}/{index}.png" for name in ("ox", "bat", "rat") for index in (0, 1)]
    labels = np.array([[1], [1], [2], [2], [3], [3]], np.uint8)
    features = np.arange(24.0).reshape(6, 4).T
    savemat(tmp_path / "res101.mat", {"features": features, "labels": labels, "image_files": cells(files)})
    places = {"trainval_loc": [[5], [1]], "test_seen_loc": [[2], [6]], "test_unseen_loc": [[3], [4]]}
    places = {name: np.array(value, np.uint16) for name, value in places.items()}
    savemat(tmp_path / "att_splits.mat", {**places, "allclasses_names": cells(["ox", "bat", "rat"])})
    return tmp_path


@pytest.fixture
def imagenet(tmp_path):
    write_folders(tmp_path / "train", ["n01", "n02", "n03", "n04"], 5)
    write_folders(tmp_path / "val", ["n01", "n02", "n03", "n04"], 2)
    (tmp_path / "split.json").write_text(json.dumps({"base": ["n03", "n01"], "novel": ["n02"]}), encoding="utf-8-sig")
    return tmp_path


def test_mini_imagenet(mini):
    data = read_dataset(mini)
    assert counts(data.base.train) == {"base 000": 2, "base 001": 2}
    assert [sample.label for sample in data.base.valid] == ["base 001", "base 000"]
    assert counts(data.novel.train) == {"novel 000": 1, "novel 001": 1, "novel 002": 1}
    assert np.array_equal(stacked(data.novel.train), pixels(3, seed=2))
    assert not data.novel.valid and not data.is_features


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_tiered_imagenet_is_rgb_and_holds_base_images_out(tmp_path, save):
    data = read_dataset(write_tiered(tmp_path, save))
    assert np.array_equal(stacked(data.novel.train), pixels(3, seed=1))
    assert counts(data.base.valid) == {"base 000": 2, "base 001": 2}
    assert sorted(map(bytes, stacked(data.base.train + data.base.valid))) == sorted(map(bytes, pixels(20)))
    assert counts(data.novel.train) == {"novel 000": 2, "novel 001": 1}


def test_tiered_imagenet_with_its_original_label_files(tmp_path):
    expected = read_dataset(write_tiered(tmp_path))
    for part, labels in {"train": [0] * 10 + [1] * 10, "test": [0, 0, 1]}.items():
        content = {
            "label_general": np.zeros(len(labels), np.int32),
            "label_general_str": ["dog"],
            "label_specific": np.array(labels, np.int32),
            "label_specific_str": ["pug", "collie"],
        }
        (tmp_path / f"{part}_labels.pkl").write_bytes(pickle.dumps(content, protocol=2))
    data = read_dataset(tmp_path)
    assert counts(data.novel.train) == {"novel 000": 2, "novel 001": 1}
    assert np.array_equal(stacked(data.base.valid), stacked(expected.base.valid))


def test_tiered_imagenet_is_not_read_into_memory(tmp_path):
    source = read_dataset(write_tiered(tmp_path)).base.train[0].image
    while not isinstance(source, np.memmap | None):
        source = source.base
    assert source is not None


def test_xian_features(xian):
    data = read_dataset(xian)
    assert data.is_features
    assert [(sample.label, sample.image[0]) for sample in data.base.train] == [("ox", 0), ("rat", 16)]
    assert [(sample.label, sample.image[0]) for sample in data.base.valid] == [("ox", 4), ("rat", 20)]
    assert [sample.image.tolist() for sample in data.novel.train] == [[8, 9, 10, 11], [12, 13, 14, 15]]
    assert data.novel.train[0].image.dtype == np.float32


@pytest.mark.parametrize("folder", ["JPEGImages", "CUB_200_2011/images"])
def test_xian_images_win_unless_features_are_asked_for(xian, folder):
    write_folders(xian / folder, ["ox", "bat", "rat"], 2)
    data = read_dataset(xian)
    assert not data.is_features
    assert data.base.valid == [Sample(xian / folder / name / "1.png", name) for name in ("ox", "rat")]
    assert read_dataset(xian, features=True).is_features


def test_xian_files_of_different_data_sets(xian):
    savemat(xian / "att_splits.mat", {"trainval_loc": [[1]], "test_seen_loc": [[2]], "test_unseen_loc": [[7]]})
    with pytest.raises(MVCNError, match="do not fit together"):
        read_dataset(xian)


def test_split_file(imagenet):
    data = read_dataset(imagenet, imagenet / "split.json")
    assert counts(data.base.train) == {"n01": 5, "n03": 5}
    assert counts(data.base.valid) == {"n01": 2, "n03": 2}
    assert counts(data.novel.train) == {"n02": 5} and not data.novel.valid


def test_pretraining_never_sees_the_images_that_are_scored(imagenet):
    scored = read_dataset(imagenet / "train", imagenet / "split.json").base.valid
    trained = read_dataset(imagenet / "train", imagenet / "split.json", for_pretraining=True).base.train
    assert counts(scored) == {"n01": 1, "n03": 1} and counts(trained) == {"n01": 4, "n03": 4}
    assert not set(scored) & set(trained)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("base: n01", "not JSON"),
        ('["n01"]', "two lists"),
        ('{"base": ["n01"], "novel": []}', "two lists"),
        ('{"base": ["n01"], "novel": ["n09"]}', "no training images.*n09"),
        ('{"base": ["n01", "n02"], "novel": ["n02"]}', "both base and novel: n02"),
    ],
)
def test_bad_split_file(imagenet, content, message):
    (imagenet / "split.json").write_text(content)
    with pytest.raises(MVCNError, match=message):
        read_dataset(imagenet, imagenet / "split.json")


def test_base_and_novel_folders(tmp_path):
    for part, classes, count in [("base/train", "ab", 3), ("base/valid", "ab", 1), ("novel/train", "c", 2)]:
        write_folders(tmp_path / part, classes, count)
    write_folders(tmp_path / "novel/valid", "c", 4)
    data = read_dataset(tmp_path)
    assert (counts(data.base.train), counts(data.base.valid)) == ({"a": 3, "b": 3}, {"a": 1, "b": 1})
    assert (counts(data.novel.train), counts(data.novel.valid)) == ({"c": 2}, {"c": 4})
    assert is_dataset(tmp_path) and not is_dataset(tmp_path / "base")
    shutil.rmtree(tmp_path / "base/train/b")
    with pytest.raises(MVCNError, match="none to train on: b"):
        read_dataset(tmp_path)


def test_only_the_images_that_the_job_needs_are_opened(imagenet):
    arguments = imagenet, imagenet / "split.json"
    (imagenet / "train/n01/0.png").write_bytes(b"broken")
    assert len(read_dataset(*arguments).base.train) == 10
    with pytest.raises(MVCNError, match=r"n01.0\.png.*--skip-unreadable"):
        read_dataset(*arguments, for_pretraining=True)
    (imagenet / "train/n02/1.png").write_bytes(b"")
    with pytest.warns(UserWarning, match=r"n02.1\.png"):
        assert len(read_dataset(*arguments, skip_unreadable=True).novel.train) == 4


def test_held_out_images_never_change():
    """A model that an earlier release pretrained must not be scored on its training images."""
    samples = [Sample(index, "base 000") for index in range(20)]
    assert [sample.image for sample in hold_out(samples).valid] == [2, 12, 14, 18]
    assert hold_out(samples, seed=1).valid != hold_out(samples).valid


def test_hold_out_sizes():
    samples = [Sample(index, label) for label, count in {"a": 1, "b": 2, "c": 1300}.items() for index in range(count)]
    assert counts(hold_out(samples).valid) == {"b": 1, "c": 50}
    assert counts(hold_out(samples, 0.1, limit=None).valid) == {"b": 1, "c": 130}


def test_mistakes_are_named(mini):
    novel = mini / "miniImageNet_category_split_test.pickle"
    with pytest.raises(MVCNError, match="no features"):
        read_dataset(mini, features=True)
    with pytest.raises(MVCNError, match="not a folder"):
        read_dataset(novel)
    for content, message in [
        (novel.read_bytes()[:200], "damaged"),
        (pickle.dumps({"image_data": pixels(1)}), "needs the entry data"),
        (pickle.dumps({"data": pixels(2), "labels": [0]}), "N labels"),
    ]:
        novel.write_bytes(content)
        with pytest.raises(MVCNError, match=message):
            read_dataset(mini)
    novel.unlink()
    with pytest.raises(MVCNError, match=f"lacks {novel.name}"):
        read_dataset(mini)


def test_unknown_folder(tmp_path):
    with pytest.raises(MVCNError, match="no known data set"):
        read_dataset(tmp_path)


class CreatesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["train_labels.pkl", "train_images.npz"])
def test_no_code_runs(tmp_path, name):
    write_tiered(tmp_path)
    payload = CreatesFile(marker := tmp_path / "ran")
    if name.endswith(".pkl"):
        (tmp_path / name).write_bytes(pickle.dumps({"labels": payload}))
    else:
        np.savez(tmp_path / name, images=np.array([payload]))
    with pytest.raises(MVCNError, match="plain"):
        read_dataset(tmp_path)
    assert not marker.exists()
    pickle.loads(pickle.dumps(payload))
    assert marker.exists()


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_plain_data_loads_in_every_protocol(tmp_path, protocol):
    arrays = [pixels(2), np.arange(6, dtype=">i4").reshape(2, 3).T, np.array(["é", "ab"])]
    (tmp_path / "p").write_bytes(pickle.dumps([arrays, OrderedDict(a=[np.int64(3), b"\xff", None])], protocol))
    loaded, rest = load_plain(tmp_path / "p")
    assert all(np.array_equal(*pair) for pair in zip(loaded, arrays, strict=True))
    assert rest == {"a": [3, b"\xff", None]}


def test_python_2_array(tmp_path):
    """There an array's bytes are a `str`, which is not ASCII."""
    (tmp_path / "p").write_bytes(
        b"\x80\x02cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x02\x85"
        b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x02\x07\xfetb."
    )
    assert load_plain(tmp_path / "p").tolist() == [7, 254]


def test_arrays_of_objects_are_refused(tmp_path):
    (tmp_path / "p").write_bytes(pickle.dumps(np.array([1, None])))
    with pytest.raises(MVCNError, match="array of object"):
        load_plain(tmp_path / "p")
