"""The public object, and what follows from its being the one way for a photo."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from colours import photo, write_photos
from PIL import Image, ImageDraw
from safetensors.torch import load_file
from tiny_models import OLD, TO_TENSOR, layers, timm_model
from torch import nn
from torchvision import transforms

import mvcn_fast
from mvcn_fast import Classifier, MVCNError
from mvcn_fast._solver.memory import Memory

pytestmark = pytest.mark.filterwarnings("ignore:This model cannot tell")


@pytest.fixture(scope="module")
def shop(colours, tmp_path_factory):
    """A saved model that knows the old colours, and remembers no photo."""
    torch.manual_seed(0)
    taught = Classifier.load(layers()[:-1], vocab=[], transform=TO_TENSOR).add(colours / "old")
    model = Classifier.load(taught.to_learner().model, vocab=OLD, transform=TO_TENSOR)
    return model.save(tmp_path_factory.mktemp("shop"))


def answers(model, *colours):
    return model.predict([photo(colour, 99) for colour in colours]).label.tolist()


def test_from_a_folder_to_answers_edits_and_a_saved_model(shop, colours, tmp_path):
    base = Classifier.load(shop)
    model = base.add(colours / "new")
    assert (base.classes, base.report) == (OLD, None) and model.report.images == {"007": 4, "white": 4}
    assert model.classes == [*OLD, "007", "white"] == json.loads(json.dumps(model.classes))
    assert answers(model, "red", "white") == ["red", "white"]

    edited = model.rename({"white": "snow"}).merge(["007", "snow"], into="pale").remove("blue")
    assert edited.classes == ["green", "red", "pale"] and edited.report is None and len(model.classes) == 5
    again = Classifier.load(edited.save(tmp_path / "edited"))
    assert again.classes == edited.classes and answers(again, "red", "white") == ["red", "pale"]

    result = model.evaluate({name: [photo(name, 99)] for name in model.classes}, before=shop)
    assert tuple(result) == (100, 100, 100) and result.before["forgetting"] == 0


def test_it_needs_no_fastai(shop, colours, tmp_path):
    program = """
import sys
from mvcn_fast import Classifier
shop, photos, output = sys.argv[1:]
model = Classifier.load(shop).add(photos + "/new").rename({"white": "snow"})
model.predict(photos + "/later"), model.evaluate(photos + "/old", before=shop), model.save(output)
assert "fastai" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, shop, colours, tmp_path / "model"], check=True)


def test_the_released_functions_take_it_and_give_the_same_model(shop, colours, tmp_path):
    base = Classifier.load(shop)
    model, learn = base.add(colours / "new"), mvcn_fast.add_classes(base, colours / "new")
    torch.testing.assert_close(Classifier.load(learn).head, model.head, atol=1e-4, rtol=0)
    assert mvcn_fast.classify(model, colours / "later").equals(model.predict(colours / "later"))
    assert mvcn_fast.evaluate(model, colours / "old") == model.evaluate(colours / "old")
    assert list(mvcn_fast.remove_classes(model, "007").dls.vocab) == model.remove("007").classes
    assert Classifier.load(mvcn_fast.save_classifier(model, tmp_path / "model")).classes == model.classes
    assert model.to_learner().report is model.report


def test_a_network_without_a_linear_head_only_predicts(colours):
    network = nn.Sequential(*layers(), nn.Tanh())
    with pytest.raises(MVCNError, match="not that of its last linear layer"):
        Classifier.load(network, vocab=OLD, transform=TO_TENSOR)
    learn = mvcn_fast.load_classifier(network, vocab=OLD, transform=TO_TENSOR)
    assert set(mvcn_fast.classify(learn, colours / "old").label) <= set(OLD)


def test_the_options_of_a_table_hold_for_the_new_photos_alone(shop, tmp_path, mvcn):
    """Both tables name files such as 0.png, each in its own folder."""
    for name, colour in (("new", "white"), ("old", "red")):
        (write_photos(tmp_path, [colour]) / colour).rename(tmp_path / name)
    (tmp_path / "new.csv").write_text("file,label\n" + "".join(f"{index}.png,white\n" for index in range(4)))
    (tmp_path / "old/old.csv").write_text("file,label\n" + "".join(f"{index}.png,red\n" for index in range(4)))
    options = ["--folder", tmp_path / "new", "--base-data", tmp_path / "old/old.csv", "--json"]
    assert not mvcn("add", shop, tmp_path / "new.csv", *options, "-o", tmp_path / "model")["conflicts"]

    in_python = Classifier.load(shop).add(
        tmp_path / "new.csv", folder=tmp_path / "new", base_data=tmp_path / "old/old.csv"
    )
    saved = Classifier.load(tmp_path / "model")
    assert saved.memory.counts.tolist() == [0, 0, 4, 4] and saved.memory.digests.equal(in_python.memory.digests)


def test_photos_that_only_the_second_backbone_tells_apart_are_two_photos():
    def screen(seed, has_bar):
        image = Image.fromarray(np.random.default_rng(seed).integers(90, 160, (4, 4, 3), np.uint8)).resize((64, 32))
        ImageDraw.Draw(image).rectangle((0, 0, 12, 32), fill="red" if has_bar else None, width=0)
        return image

    torch.manual_seed(0)
    centre = transforms.Compose([transforms.CenterCrop(32), transforms.Resize(8), transforms.ToTensor()])
    pixels = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 3))
    base, second = Classifier.load(pixels, vocab=OLD, transform=centre), timm_model(0)
    second.pretrained_cfg |= {"crop_mode": "squash", "crop_pct": 1.0}
    ok, error = ([screen(seed, has_bar) for seed in range(5)] for has_bar in (False, True))
    model = base.add({"ok": ok}, second_backbone=second).add({"error": error})
    own = model.memory.features[:, : model.memory.own_width]
    assert model.memory.counts.tolist() == [0, 0, 0, 5, 5] and own[:5].equal(own[5:])


def test_remembered_photos_are_found_by_their_digests_alone(shop, colours, monkeypatch):
    """So neither a GPU's other digits nor the number of photos matters."""
    model = Classifier.load(shop).add(colours / "new", unlabelled=colours / "old/red")
    model.memory.features.mul_(1.01)
    monkeypatch.setattr(Memory, "_find_by_features", None)
    assert model.evaluate([colours / "old", colours / "new"]).remembered == 12
    assert model.add(colours / "new", extend=True).memory.counts.equal(model.memory.counts)


def test_photos_of_an_earlier_format_are_known_by_their_features_until_they_come_again(colours):
    model = Classifier.load(Path(__file__).parent / "stored/format_3/timm")
    assert (
        not model.memory.digests.any() and model.evaluate([colours / "old", {"red": photo("red", 99)}]).remembered == 12
    )
    again = model.add({"green": colours / "old/green"}, extend=True).memory
    assert again.counts.equal(model.memory.counts) and again.digests.count_nonzero() == 4


def test_a_copy_to_share_holds_no_digest(shop, colours, tmp_path, mvcn):
    model = Classifier.load(shop).add(colours / "new")
    mvcn("export", model.save(tmp_path / "model"), "-o", tmp_path / "shared")
    digests = [each.numpy().tobytes() for each in load_file(tmp_path / "model/statistics.tensors")["digests"]]
    assert len({*digests}) == 8
    assert not any(digest in file.read_bytes() for digest in digests for file in (tmp_path / "shared").iterdir())


@pytest.mark.parametrize("through_learners", [False, True])
def test_the_second_of_two_changes_of_one_model_is_not_saved_over_the_first(shop, colours, tmp_path, through_learners):
    load, add, save = Classifier.load, Classifier.add, Classifier.save
    if through_learners:
        load, add, save = mvcn_fast.load_classifier, mvcn_fast.add_classes, mvcn_fast.save_classifier
    base = load(folder := Classifier.load(shop).save(tmp_path / "shop"))
    first, second = add(base, colours / "new"), add(base, colours / "later")
    third = add(first, colours / "later")
    for _ in range(2):
        save(first, folder, overwrite=True)
    with pytest.raises(MVCNError, match="has changed since"):
        save(second, folder, overwrite=True)
    save(third, folder, overwrite=True)  # it was made from the first, so nothing is lost
    assert Classifier.load(folder).classes == [*OLD, "007", "white", "pink"]


def test_a_misspelt_option_is_refused_by_name(shop):
    with pytest.raises(TypeError, match=r"Classifier.add.*'unlabeled'"):
        Classifier.load(shop).add(descriptions={"rose": "a rose"}, unlabeled="photos")


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, "1 1 True"), ({"ORT_DISABLE_TELEMETRY": "0", "HF_HUB_DISABLE_TELEMETRY": "0"}, "0 0 False")],
)
def test_no_library_reports_unless_the_user_says_so(given, expected):
    environment = {name: value for name, value in os.environ.items() if not name.endswith(("TELEMETRY", "_TRACK"))}
    code = """
import os, sys, huggingface_hub.constants as hub, mvcn_fast
assert 'onnxruntime' not in sys.modules
print(os.environ['ORT_DISABLE_TELEMETRY'], os.environ['HF_HUB_DISABLE_TELEMETRY'], hub.HF_HUB_DISABLE_TELEMETRY)
"""
    assert subprocess.check_output([sys.executable, "-c", code], env=environment | given, text=True).strip() == expected


def test_a_learner_shares_no_tensor_with_its_classifier(shop, colours):
    model = Classifier.load(shop).add(colours / "new", second_backbone=timm_model(0))
    before = model.predict(colours / "later")
    for learn in (model.to_learner(), mvcn_fast.novel_learner(model, colours / "later")):
        for tensor in learn.model.half().state_dict().values():
            tensor.zero_()
    assert model.predict(colours / "later").equals(before)
