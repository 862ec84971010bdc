"""Beside a model with a smaller input, the second backbone sees the photo at its own resolution."""

import numpy as np
import pytest
import torch

pytest.importorskip("fastai")
pytest.importorskip("transformers")

from colours import write_photos
from fastai.vision import all as vision
from PIL import Image
from tiny_models import OLD, TO_SMALL_TENSOR, loaders, transformers_folder, vision_learner
from torch import nn
from torchvision import transforms

from mvcn_fast import (
    Classifier,
    MVCNCallback,
    add_classes,
    classify,
    distil,
    evaluate,
    export_onnx,
    load_classifier,
    novel_learner,
    remove_classes,
    save_classifier,
)
from mvcn_fast._backbones.features import AFRESH
from mvcn_fast._fastai.view import carried

# Too fine for an input of 8 pixels, and large enough to be reduced when it is opened.
PHOTOS = [
    Image.fromarray(pixels).resize((900, 700), Image.Resampling.NEAREST)
    for pixels in np.random.default_rng(0).integers(0, 256, (3, 14, 18, 3), dtype=np.uint8)
]


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    """Its input has 16 pixels."""
    torch.manual_seed(0)
    return transformers_folder(tmp_path_factory.mktemp("second"), "Dinov2Model")


def plain(transform=TO_SMALL_TENSOR, channels=3):
    torch.manual_seed(0)
    layers = nn.Conv2d(channels, 8, 3), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)
    return load_classifier(nn.Sequential(*layers), vocab=OLD, transform=transform, device="cpu")


BASES = {
    "plain": lambda _: plain(),
    "grey": lambda _: plain(transforms.Compose([transforms.Grayscale(), TO_SMALL_TENSOR]), 1),
    "learner": lambda photos: vision_learner(photos, dls=loaders(photos, vision.Resize((8, 12)))),
}


def probabilities(model, photos=PHOTOS):
    return classify(model, photos, probabilities=True, device="cpu").iloc[:, -5:].to_numpy(float)


@pytest.mark.parametrize("kind", BASES)
def test_each_backbone_gets_what_it_would_get_alone_in_every_form(kind, second, colours, tmp_path):
    base = BASES[kind](colours / "old")
    learn = add_classes(base, colours / "new", second_backbone=second, device="cpu")
    own = AFRESH.features(Classifier.load(base, device="cpu").backbones, PHOTOS)
    general = AFRESH.features(Classifier.load(second).backbones, PHOTOS)[:, :12]
    found = AFRESH.features(Classifier.load(learn).backbones, PHOTOS)
    torch.testing.assert_close(found[:, :-12], own, atol=1e-6, rtol=1e-5)
    torch.testing.assert_close(found[:, -12:], nn.functional.normalize(general), atol=1e-2, rtol=0)

    learn.export(pickle := tmp_path / "model.pkl")
    saved = save_classifier(learn, tmp_path / "model")
    for again in (
        saved,
        load_classifier(pickle, trust_pickle=True),
        save_classifier(load_classifier(saved), saved, True),
    ):
        np.testing.assert_allclose(probabilities(again), probabilities(learn), atol=2e-3)
    assert str(tmp_path.parent).encode() not in pickle.read_bytes()
    assert learn.dls.decode_batch(learn.dls.one_batch())[0][0].shape == (3, 16, 16)


@pytest.mark.parametrize("standalone", [False, True])
@pytest.mark.filterwarnings("ignore:timm's transform cannot match")
def test_an_onnx_file_gives_the_same_answers(standalone, second, colours, tmp_path):
    pytest.importorskip("onnxruntime")
    learn = add_classes(
        BASES["learner" if standalone else "grey"](colours / "old"), colours / "new", second_backbone=second
    )
    export_onnx(learn, tmp_path / "model.onnx", standalone=standalone)
    np.testing.assert_allclose(probabilities(tmp_path / "model.onnx"), probabilities(learn), atol=2e-2)


def test_a_second_backbone_that_comes_later_knows_large_photos_again(second, tmp_path):
    for name, image in zip(["a", "b", "c"], PHOTOS, strict=True):
        (tmp_path / name).mkdir()
        image.save(tmp_path / name / "photo.jpg")
    later = add_classes(add_classes(plain(), tmp_path), tmp_path, extend=True, second_backbone=second)
    assert carried(later).memory.counts.tolist() == [0, 0, 0, 1, 1, 1] and carried(later).memory.is_whole.all()


@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_it_trains_on_augmented_views(recipe, second, colours):
    learn = novel_learner(plain(), colours / "new", second_backbone=second, views=2, device="cpu")
    learn.fit_one_cycle(5, cbs=MVCNCallback(recipe))
    assert carried(learn).head.weight[3:].any(1).all() and np.isfinite(probabilities(learn)).all()


def test_the_first_backbones_input_and_transform_still_work(second, colours, tmp_path):
    learn = add_classes(plain(), colours / "new", second_backbone=second, base_data=colours / "old", device="cpu")
    unseen = write_photos(tmp_path / "unseen", [*OLD, "007", "white"], count=6)
    files = sorted(unseen.glob("*/*5.png"))
    answers = learn.model.eval()(torch.stack([TO_SMALL_TENSOR(Image.open(file)) for file in files])).argmax(1)
    assert [learn.dls.vocab[row] for row in answers] == [file.parent.name for file in files] and len(files) == 5
    reopened = load_classifier(save_classifier(learn, tmp_path / "model"), transform=TO_SMALL_TENSOR)
    np.testing.assert_allclose(probabilities(reopened), probabilities(learn), atol=1e-4)
    assert carried(reopened).memory is not None and evaluate(reopened, unseen).mean == 100


def test_without_the_second_backbone_the_input_is_the_models_own_again(second, colours, tmp_path):
    learn = add_classes(plain(), colours / "new", second_backbone=second, device="cpu")
    unsorted = write_photos(tmp_path, [*OLD, "007", "white"], count=13)
    for result in (remove_classes(learn, ["007", "white"]), distil(learn, unsorted, epochs=1)):
        assert result.dls.test_dl(PHOTOS).one_batch()[0].shape[1:] == (3, 8, 8)
