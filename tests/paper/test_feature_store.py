"""Features are extracted once, and again whenever something that they depend on changes."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from mvcn_fast import Classifier, MVCNError
from mvcn_fast._backbones import feature_store
from mvcn_fast._paper.stored_views import stored_views
from mvcn_fast._storage.opening import open_network


@pytest.fixture
def files(colour_data, tmp_path):
    return sorted(shutil.copytree(colour_data / "novel" / "new 0", tmp_path / "images").iterdir())


@pytest.fixture
def model(colour_model):
    return open_network(colour_model).network


@pytest.fixture
def extract(model, tmp_path, monkeypatch):
    """Returns the features, and how many inputs the model saw. The seven images make three entries."""
    monkeypatch.setattr(feature_store, "_AT_ONCE", 3)

    def run(images, *options):
        backbones, seen = Classifier.load(model, device="cpu").backbones, []
        with backbones[0].network.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0]))):
            return stored_views(backbones, tmp_path / "cache", images, *options), sum(seen)

    return run


@pytest.mark.parametrize("augmentation", ["crop", "paper"])
def test_the_first_view_is_plain_and_the_others_depend_on_the_image_alone(extract, model, files, augmentation):
    features, passes = extract(files, 3, augmentation)
    inputs = torch.stack([open_network(model).preprocessing(Image.open(file)) for file in files])
    torch.testing.assert_close(model.fc(features[0]), model(inputs), atol=1e-4, rtol=0)
    assert passes == 21 and (features[1] - features[0]).abs().max() > 0.01 < (features[1] - features[2]).abs().max()
    torch.testing.assert_close(extract(files[::-1], 2, augmentation)[0], features[:2].flip(1), atol=1e-4, rtol=0)


def test_a_second_run_reads_the_cache_also_after_the_files_move(extract, files, tmp_path):
    first, _ = extract(files, 2)
    second, passes = extract(sorted(files[0].parent.rename(tmp_path / "moved").iterdir()), 2)
    assert passes == 0 and torch.equal(first, second)


def test_the_key_covers_files_weights_preprocessing_and_views(extract, model, files):
    extract(files, 2)
    Image.open(files[4]).rotate(90).save(files[4])
    assert extract(files, 2)[1] == 2
    assert extract(files, 2, "paper")[1] == 2 * 7
    assert extract(files, 1)[1] == 7
    model.bn1.running_mean[0] += 1
    assert extract(files, 1)[1] == 7
    model.pretrained_cfg["mean"] = (0.1, 0.2, 0.3)
    assert extract(files, 1)[1] == 7


def test_images_in_memory_are_keyed_by_their_pixels(extract, files):
    arrays = [np.array(Image.open(file)) for file in files]
    assert torch.equal(extract(arrays)[0], extract(files)[0])
    arrays[6][0, 0, 0] ^= 1
    assert extract(arrays)[1] == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda content, other: b"",
        lambda content, other: content[:-5],
        lambda content, other: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content, other: content.replace(b"F32", b"I32"),
        lambda content, other: other,
    ],
    ids=["empty", "truncated", "flipped bit", "other type", "other entry"],
)
def test_a_damaged_entry_is_recomputed(extract, files, tmp_path, damage):
    first, _ = extract(files[:6])
    entry, other = (tmp_path / "cache").iterdir()
    entry.write_bytes(damage(entry.read_bytes(), other.read_bytes()))
    again, passes = extract(files[:6])
    assert passes == 3 and torch.equal(first, again) and extract(files[:6])[1] == 0


def test_an_interrupted_run_keeps_its_finished_entries(extract, files):
    content = files[4].read_bytes()
    files[4].write_bytes(b"no image")
    with pytest.raises(MVCNError, match="Cannot read"):
        extract(files)
    files[4].write_bytes(content)
    assert extract(files)[1] == 4


def test_features_are_in_full_precision_whatever_the_user_has_set(extract, model, files):
    convolutions, seen = torch.backends.cudnn.conv, []
    model.register_forward_pre_hook(lambda *_: seen.append(convolutions.fp32_precision))
    recurrent = torch.backends.cudnn.rnn
    usual, recurrent.fp32_precision = recurrent.fp32_precision, "ieee"  # from here on, the legacy flag raises
    try:
        extract(files)
    finally:
        recurrent.fp32_precision = usual
    assert seen[-1] == "ieee" and convolutions.fp32_precision == "tf32"
