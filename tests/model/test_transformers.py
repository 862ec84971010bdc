"""Models of `transformers` stay models of `transformers`, and timm's load there too."""

import json
import sys

import pytest
import torch

pytest.importorskip("fastai")
pytest.importorskip("transformers")

import transformers
from colours import photo
from tiny_models import OLD, TO_TENSOR, processor, timm_model, transformers_folder, transformers_model

from mvcn_fast import MVCNCallback, MVCNError, add_classes, load_classifier, novel_learner, save_classifier
from mvcn_fast._model.adapters import transformers_models


def assert_the_pipeline_agrees(learn, folder, tolerance=1e-4):
    answers = transformers.pipeline("image-classification", str(folder), device="cpu")(photo("white", 9), top_k=9)
    expected = dict(zip(learn.dls.vocab, learn.predict(photo("white", 9))[2].tolist(), strict=True))
    assert {answer["label"]: answer["score"] for answer in answers} == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("kind", "transform"),
    [
        ("ResNetForImageClassification", processor),
        ("DeiTForImageClassificationWithTeacher", processor),
        ("Dinov2Model", processor),
        ("ViTModel", lambda: TO_TENSOR),
    ],
)
def test_the_result_loads_in_a_plain_pipeline(colours, tmp_path, kind, transform):
    model = transformers_model(kind)
    labels = dict(model.config.id2label)
    learn = novel_learner(model, colours / "new", transform=transform(), device="cpu")
    learn.fit_one_cycle(2, cbs=MVCNCallback())
    assert_the_pipeline_agrees(learn, save_classifier(learn, tmp_path / "model"), 2e-3)
    assert model.config.id2label == labels


def test_a_timm_folder_loads_in_a_plain_pipeline(colours, tmp_path):
    learn = add_classes(timm_model(), colours / "new", vocab=OLD, device="cpu")
    assert_the_pipeline_agrees(learn, save_classifier(learn, tmp_path / "model"))


def test_a_loaded_object_finds_its_own_processor_and_forgets_its_path(colours, tmp_path):
    model = transformers.AutoModelForImageClassification.from_pretrained(transformers_folder(tmp_path / "base"))
    learn = add_classes(model, colours / "new", device="cpu")
    assert_the_pipeline_agrees(learn, folder := save_classifier(learn, tmp_path / "model"))
    learn.export(tmp_path / "model.pkl")
    assert not any(bytes(tmp_path) in path.read_bytes() for path in [*folder.iterdir(), tmp_path / "model.pkl"])
    again = load_classifier(tmp_path / "model.pkl", trust_pickle=True, device="cpu")
    assert_the_pipeline_agrees(again, save_classifier(again, tmp_path / "again"))


def test_a_folder_that_transformers_trained_further_is_not_called_damaged(colours, tmp_path, mvcn):
    base = transformers_folder(tmp_path / "base")
    mvcn("add", base, colours / "new", "-o", base, "--overwrite")
    model = transformers.AutoModelForImageClassification.from_pretrained(base)
    model.classifier.bias.data += torch.arange(5)
    model.save_pretrained(tmp_path / "further"), processor().save_pretrained(tmp_path / "further")
    assert list(load_classifier(tmp_path / "further").dls.vocab) == [*OLD, "007", "white"]


def test_what_cannot_be_used_is_named(colours, tmp_path, monkeypatch):
    folder = transformers_folder(tmp_path / "base")
    with pytest.raises(MVCNError, match="transform="):
        add_classes(transformers_model(), colours / "new")
    config = json.loads((folder / "config.json").read_text())
    for change, message in [
        ({"problem_type": "multi_label_classification"}, "multi-label"),
        ({"num_hidden_layers": 2}, "lacks weights"),
        ({"model_type": "bert", "architectures": None}, "no image classifier"),
    ]:
        (folder / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(MVCNError, match=message):
            load_classifier(folder)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(MVCNError, match=r"pip install 'transformers"):
        load_classifier(folder)


def test_a_hub_name_that_gives_nothing_is_named(monkeypatch):
    def unreachable(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr(transformers_models, "hf_hub_download", unreachable)
    with pytest.raises(MVCNError, match=r"no folder here.*no route"):
        load_classifier("models/mine")


def test_a_hub_model_keeps_its_labels_and_is_scored_by_wordnet_id(shared_data, tmp_path, mvcn):
    flowers, fish = shared_data / "images/five_flowers/train", min((shared_data / "images/imagenet_val").iterdir())
    (tmp_path / "old").mkdir(), (tmp_path / "old" / fish.name).symlink_to(fish)
    mvcn("add", "microsoft/resnet-50", flowers, "-o", tmp_path / "model", "--views", 1)
    assert mvcn("evaluate", tmp_path / "model", flowers, tmp_path / "old", "--json")["mean"] > 90
    pipeline = transformers.pipeline("image-classification", str(tmp_path / "model"), device="cpu")
    assert pipeline.model.config.id2label[0] == "tench, Tinca tinca"
    assert pipeline(str(file := min(flowers.glob("*/*"))))[0]["label"] == file.parent.name
