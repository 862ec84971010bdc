"""A second backbone, and the old and unlabelled photos that it learns from, through a Learner and the command line."""

import json
import shutil

import pytest
import torch

pytest.importorskip("fastai")
pytest.importorskip("transformers")

import timm
from colours import COLOURS, photo, write_photos
from fastai.vision import all as vision
from PIL import ImageEnhance
from tiny_models import KINDS, OLD, TO_TENSOR, layers, processor, timm_model, transformers_folder, transformers_model
from torchvision import transforms

from mvcn_fast import (
    MVCNCallback,
    MVCNError,
    add_classes,
    evaluate,
    export_onnx,
    load_classifier,
    novel_learner,
    save_classifier,
)
from mvcn_fast._fastai.view import carried

PHOTOS = [photo(name, 99) for name in COLOURS]


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    torch.manual_seed(0)
    return transformers_folder(tmp_path_factory.mktemp("second"), "Dinov2Model")


@pytest.fixture(scope="module")
def base(colours, tmp_path_factory):
    """It knows the old colours, and has only two features: too few for more."""
    torch.manual_seed(0)
    narrow = torch.nn.Sequential(*layers()[:-1], torch.nn.Linear(36, 2))
    learn = add_classes(narrow, colours / "old", vocab=[], transform=TO_TENSOR, device="cpu", keep_statistics=False)
    model = load_classifier(save_classifier(learn, tmp_path_factory.mktemp("base") / "first"), device="cpu").model
    plain = load_classifier(model, vocab=OLD, transform=TO_TENSOR)
    return save_classifier(plain, tmp_path_factory.mktemp("base") / "model")


@pytest.fixture(scope="module")
def unsorted(tmp_path_factory):
    """Each in another light, so that even the base's two features tell one photo from the next."""
    folder = tmp_path_factory.mktemp("unsorted")
    for index in range(60):
        dimmed = ImageEnhance.Brightness(photo([*OLD, "007", "white"][index % 5], 200 + index))
        dimmed.enhance(0.99 - index // 5 / 100).save(folder / f"{index}.png")
    return folder


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    """Two photos of each class beyond the four that are taught."""
    return write_photos(tmp_path_factory.mktemp("unseen"), [*OLD, "007", "white"], count=6)


@torch.no_grad()
def logits(learn):
    images = learn.dls.test_dl(PHOTOS, num_workers=0).one_batch()[0]
    return learn.model.eval()(images).as_subclass(torch.Tensor).cpu()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "backbone" not in kind and kind != "torchvision"])
def test_any_base_keeps_its_logits_and_is_saved_with_both_backbones(kind, second, colours, tmp_path):
    model, options = KINDS[kind](colours / "old", tmp_path)
    own = shutil.copytree(second, tmp_path / "second")
    alone, joined = (
        add_classes(model, colours / "new", device="cpu", second_backbone=each, **options) for each in (None, own)
    )
    assert torch.equal(logits(joined)[:, :3], logits(alone)[:, :3]) and joined.model.second_head.weight[3:].any()
    folder = save_classifier(joined, tmp_path / "model")
    shutil.rmtree(own)
    torch.testing.assert_close(logits(load_classifier(folder, device="cpu")), logits(joined), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ["timm", "timm backbone", "transformers folder", "vision_learner on timm"])
def test_any_model_is_a_second_backbone(kind, base, colours, tmp_path):
    learn = add_classes(base, colours / "new", second_backbone=KINDS[kind](colours / "old", tmp_path)[0], device="cpu")
    loaded = load_classifier(save_classifier(learn, tmp_path / "model"), device="cpu")
    torch.testing.assert_close(logits(loaded), logits(learn))


def test_the_second_backbone_sees_what_its_own_processor_would_give_it(base, colours, tmp_path):
    dino, squash = transformers_model("Dinov2Model"), processor()
    squash.size = {"height": 16, "width": 16}
    squash.resample = 2
    dino.save_pretrained(tmp_path), squash.save_pretrained(tmp_path)
    learn = novel_learner(base, colours / "new", second_backbone=tmp_path, device="cpu")
    expected = dino(**squash(PHOTOS, return_tensors="pt")).pooler_output
    found = learn.model.second(learn.dls.test_dl(PHOTOS).one_batch()[0].as_subclass(torch.Tensor))
    torch.testing.assert_close(found, torch.nn.functional.normalize(expected), atol=2e-2, rtol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("views", [2, None])
def test_every_option_works_under_the_callback(base, second, unsorted, unseen, colours, views, device):
    options = {"second_backbone": second, "base_data": colours / "old", "unlabelled": unsorted, "revise_old": True}
    learn = novel_learner(base, colours / "new", views=views, device=device, **options)
    learn.fit_one_cycle(2, cbs=MVCNCallback())
    solved = add_classes(base, colours / "new", views=views, device="cpu", **options)
    torch.testing.assert_close(logits(learn), logits(solved), atol=5e-2, rtol=1e-2)
    assert learn.model.second_head.weight[:3].any() and learn.report.measured_base_loss is not None
    assert evaluate(learn, unseen).mean == 100


def test_further_additions_need_no_option_again(base, second, unsorted, unseen, colours, tmp_path, mvcn):
    model, options = tmp_path / "model", ["--base-data", colours / "old", "--unlabelled", unsorted, "--revise-old"]
    report = mvcn("add", base, colours / "new", "-o", model, "--second-backbone", second, *options, "--json")
    assert len(report["accuracy_range"]) == 2 and report["measured_base_loss"] is not None
    mvcn("add", model, colours / "later", "-o", model, "--overwrite")
    later = load_classifier(model, device="cpu")
    assert later.model.second_head.weight.any(1).all()
    assert (carried(later).memory.labels + 1).bincount().tolist() == [60, *[4] * 6]
    assert mvcn("evaluate", model, unseen, "--json")["mean"] == 100
    assert json.loads((model / "config.json").read_text())["mvcn_fast"] == {"format_version": 5}

    more = write_photos(tmp_path / "more", ["café, au lait"])
    assert mvcn("add", model, more, "-o", tmp_path / "again", "--second-backbone", second, "--json")["classes"] == 7
    with pytest.raises(MVCNError, match="another second backbone"):
        add_classes(model, more, second_backbone=timm_model(0))


def test_it_exports_as_one_graph_and_as_a_pickle_without_the_photos(base, second, unsorted, colours, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    learn = add_classes(base, colours / "new", second_backbone=second, unlabelled=unsorted, device="cpu")
    export_onnx(learn, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    described = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    images = torch.stack(list(map(timm.data.create_transform(**described), PHOTOS))).numpy()
    torch.testing.assert_close(
        torch.from_numpy(session.run(None, {"images": images})[0]), logits(learn), atol=1e-2, rtol=1e-3
    )
    learn.export(export := tmp_path / "model.pkl")
    assert bytes(tmp_path.parent) not in export.read_bytes()
    with pytest.warns(UserWarning, match="pickle"):
        assert torch.equal(logits(vision.load_learner(export)), logits(learn))


def test_a_larger_input_is_scaled_down_in_onnx_too(second, colours, tmp_path):
    pytest.importorskip("onnxruntime")
    learn = add_classes(timm_model(), colours / "new", vocab=OLD, second_backbone=second, device="cpu")
    assert export_onnx(learn, tmp_path / "model.onnx") < 1e-3


def test_what_cannot_work_is_named(base, second, unsorted, colours, tmp_path):
    rooted = transforms.Compose([TO_TENSOR, torch.sqrt])
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    for model, options, message in [
        (base, {"transform": rooted}, "resized and normalised"),
        (base, {"unlabelled": [unsorted, tmp_path]}, r"cut\.png"),
        (base, {"unlabelled": tmp_path / "nothing"}, "No such file"),
    ]:
        with pytest.raises(MVCNError, match=message):
            add_classes(model, colours / "new", second_backbone=second, **options)
