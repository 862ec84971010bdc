"""A model of images and text gives its image embedding as features, and its text half when a name needs it."""

import json
import shutil
import socket
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

pytest.importorskip("transformers")

import transformers
from huggingface_hub import constants
from huggingface_hub.errors import EntryNotFoundError
from tiny_models import OLD, TO_TENSOR, encoder_folder, image_text_folder, layers, transformers_folder

from mvcn_fast import Classifier, MVCNError, add_classes, export_onnx
from mvcn_fast._backbones import published
from mvcn_fast._backbones.classes import Classes
from mvcn_fast._backbones.preprocessing import probe_image
from mvcn_fast._backbones.published import download_size
from mvcn_fast._backbones.text_encoder import in_words
from mvcn_fast._storage.opening import open_network
from mvcn_fast._teaching.class_texts import _texts
from mvcn_fast._teaching.second_backbone import with_second_backbone

NAMES = ["Oat_Milk", "iced-tea", "x" * 200]
SIGLIP = published.SHORT_NAMES["siglip"]


@pytest.fixture(scope="module", params=["SiglipModel", "Siglip2Model", "CLIPModel"])
def whole(request, tmp_path_factory):
    return image_text_folder(tmp_path_factory.mktemp("private"), request.param)


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """Where the hub's cache holds the files of "siglip", on a computer that is offline."""
    repository = tmp_path / "cache" / f"models--{SIGLIP.replace('/', '--')}"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("0" * 40)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return repository / "snapshots" / ("0" * 40)


def features(classifier, images):
    return torch.cat([backbone.features(images) for backbone in classifier.backbones], 1)


def embed_texts(classifier, texts):
    return classifier.backbones[-1].text_encoder(texts)


def joined(second, base=None):
    base = base or Classifier.load(layers(), vocab=OLD, transform=TO_TENSOR)
    return with_second_backbone(base, open_network(second, named=False))


@pytest.mark.parametrize("as_object", [False, True])
def test_features_and_names_are_the_models_own_embeddings(whole, as_object):
    model, processor = transformers.AutoModel.from_pretrained(whole), transformers.AutoProcessor.from_pretrained(whole)
    photo, prompts = probe_image((64, 64)), ["a photo of oat milk", "a photo of iced tea", f"a photo of {NAMES[2]}"]
    padding = {"padding": "max_length", "max_length": 48, "truncation": True}
    with torch.no_grad():
        tokens = processor(text=prompts, return_tensors="pt", **padding)
        wanted = model(**tokens, **processor.image_processor(photo, return_tensors="pt"))

    backbone = Classifier.load(model if as_object else whole)
    assert not backbone.classes.names and hasattr(model, "text_model")
    assert not [name for name in backbone.backbones[0].network.state_dict() if "text" in name]
    found = features(backbone, backbone.backbones[0].preprocessing(photo)[None])
    torch.testing.assert_close(found, wanted.image_embeds, atol=5e-3, rtol=0)
    torch.testing.assert_close(embed_texts(backbone, NAMES), wanted.text_embeds)
    assert F.pdist(wanted.text_embeds).min() > 1e-3


def test_a_saved_model_holds_no_path_and_asks_for_its_text_half(whole, tmp_path):
    model = joined(whole)
    names = embed_texts(model, NAMES)
    model.save(tmp_path / "model")
    model.save(tmp_path / "model.pkl")
    stored = [(tmp_path / "model.pkl").read_bytes(), *(file.read_bytes() for file in (tmp_path / "model").rglob("*.*"))]
    assert not any(whole.name.encode() in content for content in stored)

    again, images = Classifier.load(tmp_path / "model"), torch.randn(2, 3, 16, 16)
    assert torch.equal(features(again, images), features(model, images))
    assert torch.equal(
        features(Classifier.load(tmp_path / "model.pkl", trust_pickle=True), images), features(model, images)
    )
    with pytest.raises(MVCNError, match="give the whole model again"):
        embed_texts(again, NAMES)
    assert torch.equal(embed_texts(joined(whole, again), NAMES), names)


def test_a_base_given_again_gains_no_second_backbone(whole):
    base = Classifier.load(whole)
    assert len(joined(whole, base).backbones) == 1


@pytest.mark.parametrize("role", ["base", "second"])
def test_a_grown_model_gives_its_scores_from_onnx_and_from_a_pickle(role, colours, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    if role == "base":
        learn = add_classes(image_text_folder(tmp_path / "whole", "CLIPModel"), colours / "new", device="cpu")
    else:
        options = {"vocab": OLD, "transform": TO_TENSOR, "second_backbone": image_text_folder(tmp_path / "whole")}
        learn = add_classes(layers(), colours / "new", device="cpu", **options)
    export_onnx(learn, tmp_path / "model.onnx")
    learn.export(tmp_path / "model.pkl")
    images = torch.rand(3, 3, 16, 16)
    (logits,) = runtime.InferenceSession(tmp_path / "model.onnx").run(["logits"], {"images": images.numpy()})
    unpickled = torch.load(tmp_path / "model.pkl", weights_only=False).model.eval()
    torch.testing.assert_close(torch.from_numpy(logits), unpickled(images), atol=1e-3, rtol=1e-3)


def test_many_names_are_embedded_as_each_alone(whole):
    names = [f"item {number % 990}" for number in range(1000)]
    rows = embed_texts(Classifier.load(whole), names)
    alone = Classifier.load(transformers.AutoModel.from_pretrained(whole))
    assert len(rows) == 1000
    torch.testing.assert_close(rows[[989]], embed_texts(alone, [names[989]]))


def test_a_model_without_a_text_half_has_no_source(tmp_path):
    assert joined(transformers_folder(tmp_path, "Dinov2Model")).backbones[-1].text_encoder is None


def test_a_folder_without_its_tokenizer_gives_no_made_up_rows(tmp_path):
    for file in image_text_folder(tmp_path, "CLIPModel").glob("tokenizer*"):
        file.unlink()
    with pytest.raises(MVCNError, match=r"tokenizer.* is missing"):
        embed_texts(Classifier.load(tmp_path), NAMES)


def test_a_trained_classifier_of_transformers_keeps_its_own_features(tmp_path):
    model = transformers.SiglipForImageClassification.from_pretrained(image_text_folder(tmp_path / "whole"))
    model.save_pretrained(tmp_path / "trained")
    transformers.AutoImageProcessor.from_pretrained(tmp_path / "whole").save_pretrained(tmp_path / "trained")
    trained, images = Classifier.load(tmp_path / "trained"), torch.randn(2, 3, 16, 16)
    torch.testing.assert_close(trained.head.logits(features(trained, images)), model(images).logits)
    assert trained.backbones[0].text_encoder is None


def test_a_hub_name_survives_saving_and_offline_a_folder_stands_in(hub_cache, tmp_path):
    shutil.copytree(image_text_folder(hub_cache), tmp_path / "copy")
    joined("siglip").save(tmp_path / "model")
    assert download_size("siglip") == 0
    (hub_cache / "model.safetensors").unlink()

    again = Classifier.load(tmp_path / "model")
    assert download_size("siglip") is None
    with pytest.raises(MVCNError, match=f"text half of {SIGLIP}.*--second-backbone.*hf download"):
        embed_texts(again, NAMES)
    assert len(embed_texts(joined(tmp_path / "copy", again), NAMES)) == 3


def test_a_folder_wins_over_a_short_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = Classifier.load(image_text_folder(tmp_path / "dinov2").name)
    monkeypatch.chdir(tmp_path / "dinov2")
    assert len(embed_texts(model, NAMES)) == 3 and download_size(str(tmp_path / "dinov2")) == 0


@pytest.mark.parametrize(("files", "size"), [(["model.safetensors"], 400), (["1.safetensors", "2.safetensors"], 800)])
def test_a_download_tells_its_size_first(files, size, hub_cache, tmp_path, monkeypatch, capsys):
    (index := tmp_path / "index").write_text(json.dumps({"weight_map": dict(enumerate(files))}))
    fetched = {}

    def download(_, name, revision):
        if name.endswith(".json") and len(files) == 1:
            raise EntryNotFoundError(name)
        if name in files:
            fetched[name] = capsys.readouterr().err
        return index

    monkeypatch.setattr(published, "hf_hub_download", download)
    monkeypatch.setattr(published, "get_hf_file_metadata", lambda _: SimpleNamespace(size=400_000_000))
    assert download_size("siglip") == size * 10**6 and not fetched
    published.Published(SIGLIP).fetch_weights()
    assert list(fetched) == files and f"{SIGLIP} ({size} MB)" in fetched[files[0]]


@pytest.mark.parametrize(
    ("names", "read"),
    [
        (["001.Bluebell", "/c/crocus", "n02085620-Chihuahua"], ["bluebell", "crocus", "chihuahua"]),
        (["099_Iris", "100_Lily", "101_Rose"], ["iris", "lily", "rose"]),
        (["1.5 l", "15 l", "1,500 ml"], ["1 point 5 l", "15 l", "1500 ml"]),
        (["01.euro", "02.euro", "7 up"], ["01 euro", "02 euro", "7 up"]),
        (["colt's foot", "salt/pepper", "A+"], ["colts foot", "salt pepper", "a plus"]),
    ],
)
def test_a_name_is_read_as_its_words(names, read):
    memory = SimpleNamespace(added=torch.ones(3, dtype=torch.bool))
    assert list(map(in_words, _texts(Classes(names), memory))) == read


@pytest.mark.parametrize("is_silent", [False, True])
def test_a_cached_model_needs_no_answer_from_the_hub(is_silent, hub_cache, monkeypatch):
    image_text_folder(hub_cache)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1)
    monkeypatch.setattr(published, "_PATIENCE", 0.1)
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waits for the hub"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as hub:
        hub.bind(("127.0.0.1", 0))
        if is_silent:
            hub.listen()
        address = f"http://127.0.0.1:{hub.getsockname()[1]}"
        files = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        model = Classifier.load("siglip")
        assert len(embed_texts(model, NAMES)) == 3 and model.backbones[0].network.hub_name == SIGLIP


@pytest.mark.parametrize(
    "kind",
    [
        "DINOv3ConvNextModel",
        "CLIPVisionModel",
        "CLIPVisionModelWithProjection",
        "SiglipVisionModel",
        "Siglip2VisionModel",
    ],
)
def test_a_model_without_a_classifier_gives_its_own_embedding(kind, tmp_path):
    torch.manual_seed(0)
    folder, photo = encoder_folder(tmp_path / "encoder", kind), probe_image((64, 64))
    model = getattr(transformers, kind).from_pretrained(folder)
    output = model(**transformers.AutoImageProcessor.from_pretrained(folder)(photo, return_tensors="pt"))
    wanted = F.normalize(output.image_embeds if "Projection" in kind else output.pooler_output)
    for backbone in map(Classifier.load, (folder, model)):
        found = features(backbone, backbone.backbones[0].preprocessing(photo)[None])
        torch.testing.assert_close(found, wanted, atol=2e-2, rtol=0)  # DINOv3's processor does not round its pixels
    joined(folder).save(tmp_path / "model")  # which checks the scores of what it wrote


def test_a_tuned_naflex_classifier_is_refused_for_that(tmp_path):
    model = transformers.Siglip2ForImageClassification.from_pretrained(image_text_folder(tmp_path, "Siglip2Model"))
    model.save_pretrained(tmp_path)
    with pytest.raises(MVCNError, match="NaFlex classifier"):
        Classifier.load(tmp_path)
