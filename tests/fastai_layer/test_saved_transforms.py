"""A Learner's folder and ONNX file preprocess as the Learner did."""

import json
import shutil

import numpy as np
import pytest
import torch

pytest.importorskip("fastai")

import pandas as pd
import timm
from colours import photo
from fastai.vision import all as vision
from PIL import Image
from tiny_models import exported, loaders, timm_model, vision_learner
from torchvision import models

from mvcn_fast import MVCNError, add_classes, evaluate, export_onnx, load_classifier, save_classifier
from mvcn_fast._backbones.preprocessing import Steps
from mvcn_fast._fastai.learner_transforms import preprocessing_of


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8))


def input_of(learn, image):
    return learn.dls.test_dl([image], num_workers=0).one_batch()[0][0].as_subclass(torch.Tensor).cpu()


@pytest.mark.parametrize(
    ("item", "batch"),
    [
        (vision.Resize((24, 31)), []),
        (vision.Resize(32, "squish"), vision.aug_transforms()),
        (vision.Resize(32, "pad"), []),
        (vision.Resize(32, "pad", "zeros"), []),
        (vision.RandomResizedCrop((24, 32)), []),
        (vision.CropPad(36), []),
        (vision.Resize(70), vision.aug_transforms(size=20)),
        (vision.Resize((40, 80)), vision.aug_transforms(size=32, min_scale=0.75)),
    ],
    ids=["crop", "squish", "reflect", "zeros", "random crop", "no scaling", "presized", "presized with a crop"],
)
def test_the_steps_give_fastais_pixels(colours, item, batch):
    learn = vision.Learner(loaders(colours / "old", item, batch), timm_model())
    learn.dls.train.one_batch()  # which leaves its mark on the random transforms
    steps = Steps(json.loads(json.dumps(preprocessing_of(learn.dls).steps())))
    for image in (noise(67, 50), noise(33, 41)):
        torch.testing.assert_close(steps(image), input_of(learn, image), atol=1e-3, rtol=0)


@pytest.mark.parametrize("arch", [models.resnet18, models.squeezenet1_1], ids=lambda arch: arch.__name__)
def test_a_vision_learner_is_saved_as_it_is(colours, tmp_path, arch):
    learn = vision_learner(colours / "old", arch)
    loaded = load_classifier(save_classifier(learn, tmp_path / "model"), device="cpu")
    torch.testing.assert_close(loaded.predict(noise(67, 50))[2], learn.predict(noise(67, 50))[2])


@pytest.fixture
def unsized(colours):
    """Trained on photos of 48 x 40, with no `Resize`."""
    return vision.Learner(loaders(colours / "old", None), timm_model())


@pytest.fixture
def mixed(colours, tmp_path):
    folder = shutil.copytree(colours / "new", tmp_path / "mixed")
    photo("white").resize((90, 60)).save(folder / "white/large.png")
    return folder


@pytest.mark.parametrize("way", ["as it is", "grown", "grown from its export"])
def test_a_learner_without_resize_keeps_its_photos_size(unsized, colours, mixed, tmp_path, way):
    base = exported(unsized, tmp_path / "base.pkl") if "export" in way else unsized
    learn = base if way == "as it is" else add_classes(base, colours / "new", trust_pickle=True, device="cpu")
    folder, image = save_classifier(learn, tmp_path / "model"), noise(48, 40)
    config = timm.data.resolve_model_data_config(timm.create_model(f"local-dir:{folder}"))
    for saved in (input_of(load_classifier(folder), image), timm.data.create_transform(**config)(image)):
        torch.testing.assert_close(saved, input_of(unsized, image), atol=1e-3, rtol=0)
    if way != "as it is":
        assert evaluate(folder, mixed) == evaluate(learn, mixed)


def test_its_onnx_file_has_that_size(unsized, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    export_onnx(unsized, tmp_path / "model.onnx")
    metadata = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta().custom_metadata_map
    saved = timm.data.create_transform(**json.loads(metadata["preprocessing"]))(noise(48, 40))
    torch.testing.assert_close(saved, input_of(unsized, noise(48, 40)), atol=1e-3, rtol=0)


def test_mixed_sizes_are_resized_where_the_size_is_known_and_else_named(unsized, mixed, tmp_path):
    assert add_classes(unsized, mixed).dls.one_batch()[0].shape[2:] == (40, 48)
    with pytest.raises(MVCNError, match=r"48 x 40.*large\.png \(90 x 60\)"):
        add_classes(exported(unsized, tmp_path / "base.pkl"), mixed, trust_pickle=True)
    with pytest.raises(MVCNError, match="what size"):
        export_onnx(load_classifier(tmp_path / "base.pkl", trust_pickle=True), tmp_path / "model.onnx")


def test_test_dl_reads_a_table_as_the_base_and_the_new_data_were_read(colours):
    def table(name):
        files = sorted((colours / name).glob("*/*"))
        return files, pd.DataFrame(
            {"kind": [f.parent.name for f in files], "name": [f"{f.parent.name}/{f.stem}" for f in files]}
        )

    (old_files, old), (new_files, new) = table("old"), table("new")
    columns = {"fn_col": "name", "label_col": "kind"}
    dls = vision.ImageDataLoaders.from_df(
        old, colours / "old", suff=".png", item_tfms=vision.Resize(32), bs=4, **columns
    )
    new["name"] += ".png"
    learn = add_classes(vision.Learner(dls, timm_model()), new, folder=colours / "new", **columns)
    for frame, files in [(old, old_files), (new, new_files)]:
        images, labels = learn.dls.test_dl(frame, with_labels=True, num_workers=0).one_batch()
        assert torch.equal(images, learn.dls.test_dl(files, num_workers=0).one_batch()[0])
        assert list(learn.dls.vocab[labels]) == list(frame.kind)
    with pytest.raises(MVCNError, match="names a file"):
        learn.dls.test_dl(new.assign(name="gone.png"), num_workers=0).one_batch()
