"""Every kind of model goes in, comes out as a folder, and then does what people do with any model."""

import warnings

import numpy as np
import pytest
import torch

pytest.importorskip("fastai")
pytest.importorskip("transformers")

import pandas as pd
from colours import photo, write_photos
from fastai.vision import all as vision
from learnable import flat, with_trained_head
from PIL import Image
from tiny_models import KINDS, OLD

from mvcn_fast import add_classes, evaluate, load_classifier, save_classifier

NEW = ["007", "white"]


@pytest.fixture(scope="module", params=KINDS)
def grown(request, colours, tmp_path_factory):
    """The base with its options, the Learner that it became, and its folder."""
    torch.manual_seed(0)
    scratch = tmp_path_factory.mktemp("kind")
    base, options = KINDS[request.param](colours / "old", scratch)
    learn = add_classes(base, colours / "new", device="cpu", **options).remove_cb(vision.ProgressCallback)
    return (base, options), learn, save_classifier(learn, scratch / "model")


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    """Two photos of each new class beyond the four that are taught."""
    return write_photos(tmp_path_factory.mktemp("unseen"), NEW, count=6)


def probabilities(learn, items):
    with learn.no_bar():
        return learn.get_preds(dl=learn.dls.test_dl(items, num_workers=0))[0]


def batch_of(learn, *names):
    return learn.dls.test_dl([photo(name, 9) for name in names]).one_batch()[0]


def test_the_old_classes_keep_their_odds(grown, colours, unseen):
    (base, options), learn, _ = grown
    files = sorted((colours / "old").glob("*/0.png"))
    if list(learn.dls.vocab) == NEW:
        assert evaluate(learn, unseen).novel == 100
        return
    assert list(learn.dls.vocab) == OLD + NEW
    old = probabilities(learn, files)[:, :3]
    before = probabilities(load_classifier(base, device="cpu", **options), files)
    torch.testing.assert_close(old / old.sum(1, keepdim=True), before)


def test_the_folder_predicts_the_same_without_pickle(grown, colours, unseen, mvcn, monkeypatch):
    _, learn, folder = grown
    monkeypatch.delattr(torch, "load")
    assert {path.suffix for path in folder.iterdir()} <= {".json", ".md", ".safetensors", ".tensors"}
    files = sorted(colours.glob("*/*/1.png"))
    expected = probabilities(learn, files)
    torch.testing.assert_close(probabilities(load_classifier(folder, device="cpu"), files), expected, atol=1e-4, rtol=0)
    answers = [row["predictions"][0] for row in mvcn("predict", folder, *files, "--device", "cpu", "--json")]
    assert [answer["probability"] for answer in answers] == pytest.approx(expected.amax(1).tolist(), abs=1e-4)
    assert evaluate(str(folder), unseen, device="cpu") == evaluate(learn, unseen)


def test_the_folder_takes_further_classes(grown, colours, mvcn, tmp_path):
    (base, _), learn, folder = grown
    text_half = ["--second-backbone", base] if learn.report.names_trust is not None else []
    mvcn("add", folder, colours / "later", *text_half, "-o", tmp_path / "later", "--device", "cpu")
    later, files = load_classifier(tmp_path / "later", device="cpu"), sorted(colours.glob("[nl]*/*/1.png"))
    assert list(later.dls.vocab) == [*learn.dls.vocab, "pink"]
    unsaved = add_classes(learn, colours / "later", device="cpu")
    torch.testing.assert_close(probabilities(later, files), probabilities(unsaved, files), atol=1e-2, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_further_class_is_learnt_beside_the_earlier_ones(kind, colours, tmp_path):
    torch.manual_seed(0)
    base, options = KINDS[kind](colours / "old", tmp_path)
    if "backbone" not in kind:
        base, options = with_trained_head(base, options), {}
    for part, name in [("new", "007"), ("new", "white"), ("later", "pink")]:
        (tmp_path / part / name).mkdir(parents=True)
        for index in (0, 2, 4, 6):
            flat(name, index).save(tmp_path / part / name / f"{index}.png")
    later = add_classes(add_classes(base, tmp_path / "new", views=1, **options), tmp_path / "later", views=1)
    names = list(later.dls.vocab)
    given = probabilities(later, [flat(name, 3) for name in names])
    assert given.argmax(1).tolist() == list(range(len(names)))
    assert given[-1, -1] > 1 / 3 > given[-3:-1, -1].max()


def test_gradients_reach_the_backbone_for_grad_cam(grown):
    _, learn, folder = grown
    for each in (learn, load_classifier(folder, device="cpu")):
        first = next(module for module in each.model.modules() if isinstance(module, torch.nn.Conv2d))
        with vision.hook_output(first, detach=False) as hook:
            score = each.model.eval()(batch_of(each, "white"))[0, -1]
        assert torch.autograd.grad(score, hook.stored)[0].abs().sum() > 0


def test_torchscript_and_torch_export(grown):
    _, learn, _ = grown
    example, images = (batch_of(learn, *names).as_subclass(torch.Tensor) for names in (["red", "007"], NEW))
    model = learn.model.eval()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TorchScript is deprecated, and says so
        compiled = [torch.jit.trace(model, example), torch.export.export(model, (example,)).module()]
        if hasattr(model, "pretrained_cfg") or "torchvision" in type(model).__module__:  # the others never could be
            compiled.append(torch.jit.script(model))
    for each in compiled:
        torch.testing.assert_close(each(images), model(images), atol=1e-4, rtol=1e-4)


def test_a_dataframe_goes_into_test_dl(grown, colours):
    _, learn, _ = grown
    files = sorted(colours.glob("new/*/2.png"))
    frame = pd.DataFrame({"file": [str(file) for file in files], "label": NEW})
    assert torch.equal(probabilities(learn, frame), probabilities(learn, files))
    labels = learn.dls.test_dl(frame, with_labels=True).one_batch()[1]
    assert list(learn.dls.vocab[labels]) == NEW


def test_an_array_gives_what_its_file_gives_by_each_way_in(grown, tmp_path):
    _, learn, _ = grown
    arrays = [np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8) for shape in [(24, 24), (24, 24, 4)]]
    files = [tmp_path / f"{index}.png" for index in range(2)]
    for array, file in zip(arrays, files, strict=True):
        Image.fromarray(array).save(file)
        assert torch.equal(learn.predict(array)[2], learn.predict(file)[2])
    assert torch.equal(probabilities(learn, arrays), probabilities(learn, files))

    def last_rows(items):
        blocks, nothing = (vision.ImageBlock, vision.CategoryBlock), vision.IndexSplitter([])
        block = vision.DataBlock(blocks, get_x=lambda at: items[at], get_y=lambda _: "noise", splitter=nothing)
        more = add_classes(learn, block.dataloaders([0, 1], bs=1, num_workers=0), views=1, device="cpu")
        return more.model(batch_of(learn, "red"))

    assert torch.equal(last_rows(arrays), last_rows(files))
