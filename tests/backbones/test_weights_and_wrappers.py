"""Files of weights, and models that are wrapped, halved or without a head."""

import json

import pytest
import torch

pytest.importorskip("fastai")

import timm
from colours import photo, write_photos
from safetensors.torch import save_file
from tiny_models import LEVEL_FLAGS, LEVELS, OLD, settled, timm_model, torchvision_model, vision_learner, weights_file
from torch import nn
from torchvision import models

from mvcn_fast import MVCNCallback, MVCNError, add_classes, evaluate, load_classifier, novel_learner, save_classifier
from mvcn_fast._photos.class_lists import read_names
from mvcn_fast._storage.opening import open_network


def assert_same_logits(network, model):
    images = torch.randn(2, 3, 32, 32)
    expected = model.eval()(images).detach()
    rounding = 1e-5 * max(1, float(expected.abs().max()))  # a wider head sums in another order
    torch.testing.assert_close(network.cpu().eval()(images)[:, :3], expected, rtol=0, atol=rounding)


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod."])
def test_a_state_dict_with_any_prefix(tmp_path, prefix):
    model = settled(timm.create_model("test_resnet", num_classes=3))
    file = weights_file(model, tmp_path / "weights.pth", prefix)
    assert_same_logits(load_classifier(file, arch="test_resnet", vocab=OLD, size=32, **LEVELS).model, model)


def test_a_checkpoint_of_torchvisions_whose_head_has_dropout(tmp_path):
    model = torchvision_model()
    torch.save({"epoch": 3, "model_state_dict": model.state_dict()}, tmp_path / "last.pt")
    assert_same_logits(
        load_classifier(tmp_path / "last.pt", arch="shufflenet_v2_x0_5", vocab=OLD, size=32, **LEVELS).model, model
    )


def test_the_weights_tell_whose_architecture_a_shared_name_is(colours, tmp_path, mvcn):
    model = settled(models.efficientnet_b0(num_classes=3))
    save_file(model.state_dict(), file := tmp_path / "weights.safetensors")
    (tmp_path / "labels.txt").write_text("\n".join(OLD))
    described = ["--arch", "efficientnet_b0", "--labels", tmp_path / "labels.txt", "--size", 32, *LEVEL_FLAGS]
    mvcn("add", file, colours / "new", "-o", tmp_path / "model", *described)
    loaded = load_classifier(tmp_path / "model")
    assert_same_logits(loaded.model, model)
    assert list(loaded.dls.vocab)[:3] == OLD and loaded.dls.test_dl([photo("red")]).one_batch()[0].shape[-1] == 32


class Unknown:
    pass


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("weights.pth", "", "--arch"),
        ("weights.pth", "--arch test_resnet", "--labels"),
        ("weights.pth", "--arch test_resnet --labels a,b --size 32 --mean 0 --std 1", "2 names, but the model has 3"),
        ("weights.pth", "--arch test_resnet --labels nothing.txt", "nothing.txt"),
        ("weights.pth", "--arch test_vit --labels a,b,c", "not those of a test_vit"),
        ("weights.pth", "--arch torchvision:resnet81", "resnet18"),
        ("code.pth", "--arch test_resnet", "--trust-pickle"),
        ("cut.pth", "--arch test_resnet", "damaged"),
        ("absent.pth", "--arch test_resnet", "does not exist"),
    ],
)
def test_a_mistake_with_a_file_of_weights_is_named(colours, tmp_path, mvcn, name, options, message):
    weights_file(timm.create_model("test_resnet", num_classes=3), tmp_path / "weights.pth")
    torch.save({"state_dict": Unknown()}, tmp_path / "code.pth")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "weights.pth").read_bytes()[:999])
    assert message in mvcn("predict", tmp_path / name, colours / "new", *options.split(), fails=True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "\ufeff007\r\ncafe\u0301, au lait \r\n\r\n"),
        ("labels.json", json.dumps(["007", "café, au lait"])),
        ("labels.json", json.dumps({"1": "café, au lait", "0": "007"})),
        ("labels.json", json.dumps({"café, au lait": 1, "007": 0})),
    ],
)
def test_a_file_of_names_as_people_save_it(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_names(tmp_path / name) == ["007", "café, au lait"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("a.txt", b"a\n\nb", "Name 2"), ("a.txt", b"caf\xe9", "UTF-8"), ("a.json", b'{"a": 1, "b": 2}', "from 0")],
)
def test_an_unclear_file_of_names_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(MVCNError, match=message):
        read_names(tmp_path / name)


def with_a_compiled_part(model):
    model.layer1 = torch.compile(model.layer1)
    return model


@pytest.mark.parametrize(
    "wrap",
    [torch.compile, nn.DataParallel, with_a_compiled_part, nn.Module.half, nn.Module.bfloat16],
    ids=lambda wrap: wrap.__name__,
)
def test_a_wrapped_or_halved_model_gives_a_plain_timm_folder(colours, tmp_path, wrap):
    model = timm_model().bfloat16().half().float()  # weights that either half precision holds
    plain = timm_model()
    plain.load_state_dict(model.state_dict())
    save_classifier(add_classes(wrap(model), colours / "new", vocab=OLD), tmp_path / "model")
    assert_same_logits(timm.create_model(f"local-dir:{tmp_path / 'model'}", pretrained=True), plain)


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_learner_in_mixed_precision_live_or_exported(colours, tmp_path, device):
    base = vision_learner(colours / "old").to_fp16()
    base.dls.to(device)
    base.fit(1)
    base.export(tmp_path / "base.pkl")
    for index, each in enumerate([base, tmp_path / "base.pkl"]):
        learn = novel_learner(each, colours / "new", trust_pickle=True, device=device).to_fp16()
        learn.fit(2, cbs=MVCNCallback())
        assert_same_logits(load_classifier(save_classifier(learn, tmp_path / str(index))).model, base.model.cpu())


def test_four_channels_work_with_a_transform_that_supplies_them(colours):
    def with_brightness(image):
        rgb = torch.tensor(list(image.resize((32, 32)).tobytes())).view(32, 32, 3).permute(2, 0, 1) / 255
        return torch.cat([rgb, rgb.mean(0, keepdim=True)])

    model = timm.create_model("test_resnet", num_classes=3, in_chans=4)
    assert add_classes(model, colours / "new", vocab=OLD, transform=with_brightness).get_preds()[0].shape == (8, 5)


@pytest.mark.parametrize(
    "name", ["vit_pe_core_tiny_patch16_384.fb", "resnet50_clip.openai", "vit_small_patch16_224.dino"]
)
def test_a_published_embedding_is_not_taken_for_classes(name):
    assert not open_network(name, pretrained=False).classes.names


def test_torchvision_by_name_has_imagenets_classes():
    classes = open_network("torchvision:squeezenet1_1", pretrained=False).classes
    assert classes.names[0] == "tench" and len(classes.names) == 1000


def test_a_backbone_needs_two_classes_and_predicts_only_once_it_has_them(colours, tmp_path):
    with pytest.raises(MVCNError, match="two classes or more"):
        add_classes(timm_model(0), colours / "later")
    with pytest.raises(MVCNError, match="backbone without classes"):
        load_classifier(timm_model(0))
    torch.manual_seed(0)
    learn = novel_learner(timm_model(0), colours / "old", views=1)
    learn.fit_one_cycle(2, cbs=MVCNCallback())
    assert evaluate(learn, write_photos(tmp_path, OLD, count=6)) == (100, None, None)
    assert learn.report.estimated_base_loss is None and learn.report.typical_base_loss is None
