"""What every form of a model keeps, which is its photos' depth, and what a form to hand on leaves out."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from mvcn_fast import Classifier, MVCNError, classify, load_classifier
from mvcn_fast._backbones.classes import Classes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def grey(seed):
    return np.random.default_rng(seed).integers(0, 100 + 30 * (seed % 5), (32, 32), dtype=np.uint8)


def in_14_bits(seed):
    return grey(seed).astype(np.uint16) << 6 | 1


def tiny(seed=0, size=32, **options):
    torch.manual_seed(seed)
    network = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay={"input_size": (3, size, size)})
    return Classifier.load(network, vocab=["ant", "bee", "cat"], **options)


def taught(model, photo, **options):
    return model.add({"dark": [photo(0), photo(5)], "light": [photo(4), photo(9)]}, **options)


def probabilities(model, photo):
    return classify(model, photo, probabilities=True, trust_pickle=True).iloc[0, -5:].to_numpy(float)


@pytest.mark.parametrize("second_size", [None, 48])
def test_the_depth_is_saved_with_the_model(second_size, tmp_path):
    second = second_size and tiny(1, second_size)
    Image.fromarray(in_14_bits(3)).save(file := tmp_path / "deep.png")
    wanted = probabilities(taught(tiny(), grey, second_backbone=second), grey(3))
    model = taught(tiny(pixel_bits=14), in_14_bits, second_backbone=second)
    pickled = model.save(tmp_path / "model.pkl")
    again = Classifier.load(pickled, trust_pickle=True).save(tmp_path / "again")
    for form in (model, pickled, again):
        assert probabilities(form, file) == pytest.approx(wanted, abs=1e-4)
    assert load_classifier(again).predict(file)[2].numpy() == pytest.approx(wanted, abs=1e-4)
    assert probabilities(again, torch.from_numpy(in_14_bits(3))) == pytest.approx(wanted, abs=1e-4)


def test_an_unstated_depth_is_refused_until_the_option_gives_it(mvcn, tmp_path):
    for seed in range(2):
        (tmp_path / "new/dark").mkdir(parents=True, exist_ok=True)
        Image.fromarray(in_14_bits(seed)).save(tmp_path / f"new/dark/{seed}.png")
    command = ["add", tiny().save(tmp_path / "base"), tmp_path / "new", "-o", tmp_path / "taught"]
    assert "--pixel-bits" in mvcn(*command, "--skip-unreadable", fails=True)
    mvcn(*command, "--pixel-bits", 14)
    assert len(mvcn("predict", tmp_path / "taught", tmp_path / "new", "--json")) == 2
    with pytest.raises(MVCNError, match="from 8 to 16"):
        tiny(pixel_bits=17)


def test_exports_hold_the_depth_and_todays_classes_and_no_earlier_name(mvcn, tmp_path):
    pytest.importorskip("onnxruntime")
    base = tiny(pixel_bits=14)
    base = base.changed(classes=Classes(base.classes.names, {"n_of_ant": [0], "n_of_bee": [1]}, (), {2: "Secret pet"}))
    model = base.add({"Secret one": [grey(0)], "Secret two": [grey(4)], "light": [grey(9)]})
    model = Classifier.load(model.save(tmp_path / "before")).remove("Secret one")
    model = model.rename({"Secret two": "dark", "ant": "emmet"}).rename({"emmet": "bee", "bee": "insect"})
    model = model.rename({"insect": "emmet"})
    (out := tmp_path / "out").mkdir()
    mvcn("export", model.save(tmp_path / "model"), "-o", out / "folder")
    model.save(out / "model.pkl", keep_statistics=False)
    model.to_onnx(out / "model.onnx")
    for file in filter(lambda each: each.is_file(), out.rglob("*")):
        assert not [word for word in (b"Secret", b"n_of_", b"insect") if word in file.read_bytes()], file
    for form in out.iterdir():
        assert probabilities(form, in_14_bits(3)) == pytest.approx(probabilities(model, grey(3)), abs=1e-3)
    photos = {name: [grey(20 + at)] for at, name in enumerate(model.classes)}
    compared = model.evaluate(photos, before=out / "model.onnx").before
    assert (compared["photos"], compared["forgetting"]) == (5, 0)


def test_a_class_that_kept_its_name_keeps_its_wordnet_id(tmp_path):
    base = tiny()
    model = base.changed(classes=Classes(base.classes.names, {"n1": [0], "n2": [1]})).rename({"ant": "emmet"})
    assert Classifier.load(model.save(tmp_path / "model", keep_statistics=False)).classes.aliases == {"n2": [1]}
