"""Models of `transformers` stay models of `transformers`, and timm's load there too."""

import json
import os
import shutil
import sys

import pytest
import torch

pytest.importorskip("fastai")
pytest.importorskip("transformers")

import transformers
from colours import photo
from huggingface_hub.errors import EntryNotFoundError
from safetensors.torch import load_file
from tiny_models import OLD, TO_TENSOR, processor, timm_model, transformers_folder, transformers_model

from mvcn_fast import MVCNCallback, MVCNError, add_classes, load_classifier, novel_learner, save_classifier
from mvcn_fast._backbones import published
from mvcn_fast._storage.folder import save_folder
from mvcn_fast._storage.opening import open_network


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
        ({"problem_type": "regression"}, "regression"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "needs custom code"),
        ({"architectures": ["MyViT"], "auto_map": {"AutoModel": "mine.MyViT"}}, "needs custom code"),
        ({"model_type": "of_next_year"}, "does not know the model type"),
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

    monkeypatch.setattr(published, "hf_hub_download", unreachable)
    with pytest.raises(MVCNError, match=r"no folder here.*no route"):
        load_classifier("models/mine")


def assert_same_logits(source, model, **hints):
    opened = open_network(source, **hints)
    torch.testing.assert_close(opened.network(opened.example()), model(opened.example()).logits, atol=1e-5, rtol=0)
    return opened


def pickled(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder


@pytest.mark.parametrize("config", [{"model_type": "vit"}, {"architecture": "resnet18"}])
def test_a_hub_model_with_only_a_bin_reaches_no_library_without_trust(tmp_path, monkeypatch, config):
    def download(repository, name, revision):
        if name != "config.json":
            raise EntryNotFoundError(name)
        return tmp_path / name

    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(published, "hf_hub_download", download)
    monkeypatch.setattr(published.Published, "bytes_to_fetch", lambda _: None)
    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", lambda *_, **__: transformers.ViTConfig())
    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", pytest.fail)
    monkeypatch.setattr("timm.create_model", pytest.fail)
    with pytest.raises(MVCNError, match="--trust-pickle"):
        open_network("owner/private")


def test_a_trusted_bin_opens_with_the_conversion_switched_off(tmp_path, monkeypatch, mvcn):
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    folder = pickled(transformers_folder(tmp_path / "base"))
    assert "--trust-pickle" in mvcn("remove", folder, "red", "-o", folder, "--overwrite", fails=True)
    mvcn("remove", folder, "red", "-o", folder, "--overwrite", "--trust-pickle")
    assert os.environ["DISABLE_SAFETENSORS_CONVERSION"] == "true" and not (folder / "pytorch_model.bin").exists()


def test_a_model_trained_with_mixup_predicts_and_says_how_to_add_to_it(colours, tmp_path, mvcn):
    model = transformers_model()
    model(torch.zeros(1, 3, 16, 16), labels=torch.tensor([[0.3, 0.7, 0]]))
    model.save_pretrained(folder := tmp_path / "base"), processor().save_pretrained(folder)
    file = min((colours / "old/red").iterdir())
    with pytest.warns(UserWarning, match="MixUp"):
        assert_same_logits(folder, model)
    (answer,) = mvcn("predict", folder, file, "--labels", ",".join(OLD), "--json")
    theirs = transformers.pipeline("image-classification", str(folder), device="cpu")(str(file))
    assert [each["label"] for each in answer["predictions"]] == [each["label"] for each in theirs]
    assert "single_label_classification" in mvcn("add", folder, colours / "new", "-o", tmp_path / "out", fails=True)


@pytest.mark.parametrize("given", ["folder", "object"])
def test_a_grey_model_takes_classes(colours, tmp_path, given):
    config = transformers_model().config
    config.num_channels = 1
    model = transformers.ViTForImageClassification(config).eval()
    own = transformers.ViTImageProcessor(size={"height": 16, "width": 16}, image_mean=[0.4], image_std=[0.2])
    model.save_pretrained(tmp_path / "base"), own.save_pretrained(tmp_path / "base")
    base, hints = (tmp_path / "base", {}) if given == "folder" else (model, {"transform": own})
    grown = open_network(save_classifier(add_classes(base, colours / "new", views=1, **hints), tmp_path / "out"))
    wanted = own(photo("red").convert("L"), return_tensors="pt")["pixel_values"][0]
    assert len(grown.classes.names) == 5 and torch.equal(grown.preprocessing(photo("red")), wanted)


def test_a_head_that_was_replaced_by_hand_is_never_dropped(tmp_path):
    model = transformers_model()
    processor().save_pretrained(tmp_path)
    model.classifier = torch.nn.Linear(12, 2)
    model.save_pretrained(tmp_path)
    assert_same_logits(tmp_path, model, vocab=["a", "b"])
    with pytest.raises(MVCNError, match="does not name its classes"):
        open_network(tmp_path)
    model.classifier = torch.nn.Sequential(torch.nn.Linear(12, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
    model.save_pretrained(tmp_path)
    with pytest.raises(MVCNError, match="head of its own making"):
        open_network(tmp_path)


def with_lora(base, **labels):
    peft = pytest.importorskip("peft")
    model = transformers.AutoModelForImageClassification.from_pretrained(base, ignore_mismatched_sizes=True, **labels)
    targets = r".*\.(query|value|q_proj|v_proj)"
    config = peft.LoraConfig(r=2, target_modules=targets, modules_to_save=["classifier"], init_lora_weights=False)
    model = peft.get_peft_model(model, config).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * parameter.requires_grad * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("given", ["adapter", "beside its base", "PeftModel", "from_pretrained"])
def test_a_lora_adapter_is_merged(tmp_path, given):
    model = with_lora(base := transformers_folder(tmp_path / "base"))
    model.save_pretrained(source := base if given == "beside its base" else tmp_path / "tuned")
    if given == "from_pretrained":
        source = transformers.AutoModelForImageClassification.from_pretrained(source)
    opened = assert_same_logits(model if given == "PeftModel" else source, model)
    assert list(opened.classes.names) == OLD
    save_folder(opened, base, overwrite=True)
    assert_same_logits(base, model)


@pytest.mark.parametrize("kind", ["ViTModel", "ViTForImageClassification"])
def test_a_lora_adapter_with_other_classes_asks_for_their_names(tmp_path, monkeypatch, kind):
    model = with_lora(base := transformers_folder(tmp_path / "base", kind), num_labels=2)
    model.save_pretrained(tuned := tmp_path / "tuned")
    assert_same_logits(tuned, model, vocab=["a", "b"])
    with pytest.raises(MVCNError, match="does not name its classes"):
        open_network(tuned)
    base.rename(tmp_path / "moved")
    with pytest.raises(MVCNError, match="only an adapter"):
        open_network(tuned)
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(MVCNError, match="pip install peft"):
        open_network(tuned)


def test_a_hub_model_keeps_its_labels_and_is_scored_by_wordnet_id(shared_data, tmp_path, mvcn):
    flowers, fish = shared_data / "images/five_flowers/train", min((shared_data / "images/imagenet_val").iterdir())
    (tmp_path / "old").mkdir(), (tmp_path / "old" / fish.name).symlink_to(fish)
    for name in sorted(flowers.iterdir())[:2]:
        shutil.copytree(name, tmp_path / "new" / name.name)
    mvcn("add", "microsoft/resnet-50", tmp_path / "new", "-o", tmp_path / "model")
    result = mvcn("evaluate", tmp_path / "model", tmp_path / "old", "--json")
    assert result["base"] == 100 and result["classes"][0]["label"].startswith("tench")
    pipeline = transformers.pipeline("image-classification", str(tmp_path / "model"), device="cpu")
    assert pipeline.model.config.id2label[0] == "tench, Tinca tinca"
    assert pipeline(str(file := min(flowers.glob("*/*"))))[0]["label"] == file.parent.name
