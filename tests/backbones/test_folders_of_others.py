"""Folders that a user, git or another library has had a hand in."""

import shutil
from pathlib import Path

import pytest
import torch

pytest.importorskip("fastai")
pytest.importorskip("transformers")

import transformers
from timm.models._hub import save_for_hf
from tiny_models import OLD, processor, timm_model, transformers_folder, transformers_model

from mvcn_fast import MVCNError
from mvcn_fast._storage.card import _is_unedited
from mvcn_fast._storage.folder import save_folder
from mvcn_fast._storage.opening import open_network

STORED = Path(__file__).parent.parent / "stored"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 46807446\n"


@pytest.fixture(params=["timm", "transformers"])
def ours(request, tmp_path):
    base = timm_model() if request.param == "timm" else transformers_folder(tmp_path / "base")
    save_folder(open_network(base, vocab=OLD), tmp_path / "ours")
    save_folder(open_network(tmp_path / "ours"), tmp_path / "ours", overwrite=True)
    return tmp_path / "ours"


@pytest.mark.parametrize(
    "edit",
    [
        lambda card: "# Parts on line 3\n".encode("utf-16"),
        lambda card: card + b"Ask the night shift.\n",
        lambda card: card.replace(b"- 007", b"- 007 the grey ones"),
        lambda card: card.replace(b"# test_resnet", b"# Our model"),
    ],
)
@pytest.mark.parametrize("has_checksum", [False, True])
def test_an_edit_in_place_keeps_a_readme_with_the_users_words(tmp_path, mvcn, edit, has_checksum):
    readme = shutil.copytree(STORED / "format_1/model", tmp_path / "model") / "README.md"
    if has_checksum:
        mvcn("remove", readme.parent, "red", "-o", readme.parent, "--overwrite")
    assert (b"Checksum" in readme.read_bytes()) == has_checksum
    readme.write_bytes(theirs := edit(readme.read_bytes()))
    mvcn("remove", readme.parent, "007", "-o", readme.parent, "--overwrite")
    assert readme.read_bytes() == theirs


@pytest.mark.parametrize("stored", ["format_1/model", "format_2/transformers", "format_2/two_backbones"])
def test_a_card_that_is_as_we_wrote_it_follows_the_model(tmp_path, mvcn, stored):
    readme = shutil.copytree(STORED / stored, tmp_path / "model") / "README.md"
    for name, count in [("007", 4), ("red", 3)]:
        mvcn("remove", readme.parent, name, "-o", readme.parent, "--overwrite")
        assert f"with {count} classes" in readme.read_text(encoding="utf-8")


def test_every_stored_card_counts_as_unedited():
    cards = list(STORED.glob("*/*/README.md"))
    assert cards and not [card for card in cards if not _is_unedited(card.parent)]


def test_a_sharded_folder_is_overwritten_and_keeps_no_shard(tmp_path, mvcn):
    transformers_model().save_pretrained(folder := tmp_path / "model", max_shard_size="5kB")
    processor().save_pretrained(folder)
    assert len(list(folder.glob("model-*"))) > 1
    mvcn("remove", folder, "red", "-o", folder, "--overwrite")
    assert [file.name for file in folder.glob("model*")] == ["model.safetensors"]
    assert transformers.AutoModelForImageClassification.from_pretrained(folder).config.num_labels == 2


@pytest.mark.parametrize("place", ["ours", "elsewhere"])
def test_our_folder_opens_after_further_training_in_transformers(ours, place):
    model = transformers.AutoModelForImageClassification.from_pretrained(ours)
    for parameter in model.parameters():
        parameter.data = parameter.data + 0.01
    model.save_pretrained(tuned := ours.with_name(place))
    transformers.AutoImageProcessor.from_pretrained(ours).save_pretrained(tuned)
    opened = open_network(tuned)
    assert list(opened.classes.names) == OLD
    torch.testing.assert_close(opened.network(opened.example()), model(opened.example()).logits)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights[:-1] + bytes([weights[-1] ^ 1]), "damaged.*checksum"),
        (lambda weights: POINTER.encode(), "git lfs pull"),
        (lambda weights: b"\n<!DOCTYPE html><title>Sign in</title>", "web page"),
    ],
)
def test_what_became_of_the_weights_is_named(ours, change, message):
    (ours / "model.safetensors").write_bytes(change((ours / "model.safetensors").read_bytes()))
    with pytest.raises(MVCNError, match=message):
        open_network(ours)


def test_a_pointer_that_is_not_needed_does_no_harm(ours):
    (ours / "pytorch_model.bin").write_text(POINTER)
    assert list(open_network(ours).classes.names) == OLD


def test_a_trainers_output_folder_points_to_a_checkpoint(tmp_path):
    transformers_folder(tmp_path / "checkpoint-500")
    with pytest.raises(MVCNError, match=r"no config\.json.*checkpoint-500"):
        open_network(tmp_path)


def test_a_timm_folder_with_a_bin_or_an_unknown_architecture_is_not_called_damaged(tmp_path):
    save_for_hf(model := timm_model(), tmp_path, safe_serialization=False)
    with pytest.raises(MVCNError, match="--trust-pickle"):
        open_network(tmp_path)
    opened = open_network(tmp_path, trust_pickle=True)
    torch.testing.assert_close(opened.network(opened.example()), model(opened.example()))
    (tmp_path / "config.json").write_text('{"architecture": "of_next_year"}')
    with pytest.raises(MVCNError, match="does not know the architecture"):
        open_network(tmp_path)
