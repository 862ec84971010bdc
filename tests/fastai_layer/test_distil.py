"""A model of digits, with the bare pixels as its second backbone, becomes one network again."""

from dataclasses import replace

import numpy as np
import pytest
import torch

pytest.importorskip("fastai")

import timm
from colours import photo
from digits import digits, pixels
from fastai.callback.core import Callback
from fastai.learner import load_learner
from PIL import Image
from tiny_models import transformers_folder

from mvcn_fast import Classifier, MVCNError, add_classes, classify, distil, evaluate, load_classifier, save_classifier
from mvcn_fast._backbones.features import AFRESH
from mvcn_fast._fastai.view import network_of
from mvcn_fast._photos.digests import digests_of
from mvcn_fast._photos.samples import Sample, Split
from mvcn_fast._training import distillation
from mvcn_fast._training import student as loop

pytestmark = pytest.mark.filterwarnings("ignore:This model cannot tell")

BASE, NOVEL = digits(seed=0)
TEST = BASE.valid + NOVEL.valid[::3]
UNSORTED = BASE.train[::4] + NOVEL.valid[1::3]
PHOTOS = [sample.image for sample in UNSORTED]
FEW = PHOTOS[::5]
TAUGHT = NOVEL.train + NOVEL.valid[2::3]


def accuracy(model, labels="0123456789"):
    samples = [sample for sample in TEST if sample.label in labels]
    return 100 * (classify(model, [each.image for each in samples]).label == [each.label for each in samples]).mean()


@pytest.fixture(scope="module")
def one_backbone(digit_model):
    return Classifier.load(digit_model).add(Split(TAUGHT, []))


@pytest.fixture(scope="module")
def teacher(digit_model):
    old = Split(BASE.train[1::3], [])
    taught = Classifier.load(digit_model).add(Split(TAUGHT, []), second_backbone=pixels(), base_data=old)
    return replace(taught, classes=replace(taught.classes, descriptions={9: "a loop with a tail"}))


@pytest.fixture(scope="module")
def student(teacher):
    return distil(teacher, PHOTOS, epochs=4, device="cpu")


def test_the_student_keeps_the_gain_and_reports_its_agreement(student, teacher, one_backbone):
    low, high, ours = map(accuracy, (one_backbone, teacher, student))
    assert high > low + 2 and ours > (low + high) / 2

    report, unseen = student.report, [sample.image for sample in TEST]
    agreement = 100 * (classify(student, unseen).label == classify(teacher, unseen).label).mean()
    assert report.agreement_range[0] < agreement < report.agreement_range[1] + 1  # the test photos are a sample too
    assert report.held_out == len(PHOTOS) // 10 and report.trained_on + report.held_out == len(PHOTOS)
    assert not report.unshown


def test_it_is_a_plain_timm_model_with_its_past_that_takes_further_classes(student, teacher, digit_model, tmp_path):
    folder = save_classifier(student, tmp_path / "student")
    plain, original = (timm.create_model(f"local-dir:{each}", pretrained=True) for each in (folder, digit_model))
    assert plain.state_dict().keys() == original.state_dict().keys()
    assert plain.pretrained_cfg["label_names"] == list("0123456789")

    loaded = Classifier.load(folder)
    assert loaded.memory is None and loaded.history == list(teacher.history)
    assert (loaded.classes.added, loaded.classes.descriptions) == ([7, 8, 9], {9: "a loop with a tail"})
    # Of one digit, so that they resemble each other as a class's photos do.
    inverted = [Sample(255 - sample.image, "inverted") for sample in BASE.train if sample.label == "0"][:80]
    grown = add_classes(folder, Split(inverted[:20], []), device="cpu")
    assert evaluate(grown, Split([], inverted[20:])).novel > 80 and accuracy(grown) > accuracy(student) - 10


@pytest.mark.filterwarnings("ignore:load_learner")
def test_the_student_flags_noise_without_a_memory_however_it_is_saved(student, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (10, 32, 32, 3), dtype=np.uint8)
    photos = [*noise, *(sample.image for sample in TEST[::3])]
    expected = classify(student, photos)
    assert expected.unknown[:10].all() and expected.unknown[10:].mean() < 0.12
    student.export(tmp_path / "student.pkl")
    for saved in (save_classifier(student, tmp_path / "student"), load_learner(tmp_path / "student.pkl")):
        loaded = Classifier.load(saved)
        assert loaded.memory is None
        assert list(loaded.predict(photos).familiarity) == pytest.approx(list(expected.familiarity), abs=1e-4)


def test_classes_that_the_photos_do_not_show_are_named_and_do_not_fade(teacher, monkeypatch):
    answers = classify(teacher, PHOTOS).label
    photos = [each.image for each, label in zip(UNSORTED, answers, strict=True) if {each.label, label} <= {*"01789"}]
    spared = distil(teacher, photos, epochs=4, device="cpu")
    assert spared.report.unshown == list("23456") and "2, 3, 4" in str(spared.report)

    monkeypatch.setattr(loop, "floor_rare_logits", lambda answers, *_: answers)
    monkeypatch.setattr(distillation, "_OWN_RATE", loop.UNTRAINED_RATE)
    monkeypatch.setattr(loop, "StillBackbone", Callback)
    unspared = distil(teacher, photos, epochs=4, device="cpu")
    before, after, faded = (accuracy(model, "23456") for model in (teacher, spared, unspared))
    assert after > 94 and faded < before - 10


def test_the_teacher_first_learns_from_the_photos_and_is_left_as_it_was(digit_model):
    large, digests = Classifier.load(digit_model).add(NOVEL, second_backbone=pixels()), digests_of(PHOTOS)
    features, truth = AFRESH.features(large.backbones, PHOTOS), torch.tensor([int(each.label) for each in UNSORTED])
    before, after = large.head.logits(features), distillation.adapt_teacher(large, features, digests)
    assert (after.argmax(1) == truth).sum() > (before.argmax(1) == truth).sum()
    assert len(large.memory.labels) == len(NOVEL.train) and torch.equal(large.head.logits(features), before)
    assert torch.equal(distillation.adapt_teacher(replace(large, memory=None), features, digests), before)


def test_another_architecture_learns_the_classes_that_are_shown(teacher, digit_model):
    answers = classify(teacher, PHOTOS).label
    with pytest.warns(UserWarning, match="hardly show 4"):
        photos = [each for each, label in zip(PHOTOS, answers, strict=True) if label != "4"]
        learn = distil(teacher, photos, str(digit_model), size=24, epochs=3, device="cpu")
    assert network_of(learn).example().shape == (1, 3, 24, 24) and accuracy(learn, "012356789") > 70
    with pytest.raises(MVCNError, match="hardly show 2, 3"):
        distil(teacher, [each for each, label in zip(PHOTOS, answers, strict=True) if label < "2"], "resnet12")


def test_a_transformers_model_stays_one(colours, tmp_path):
    transformers = pytest.importorskip("transformers")
    base = transformers_folder(tmp_path / "base")
    large = add_classes(base, colours / "new", second_backbone=pixels(), device="cpu")
    before = {name: tensor.clone() for name, tensor in large.model.state_dict().items()}
    learn = distil(large, [photo(name, index) for name in large.dls.vocab for index in range(12)], epochs=1)
    pipeline = transformers.pipeline("image-classification", str(save_classifier(learn, tmp_path / "student")))
    (best, *_), ours = pipeline(photo("white", 99)), classify(learn, photo("white", 99)).iloc[0]
    assert (best["label"], best["score"]) == (ours.label, pytest.approx(ours.probability, abs=1e-4))
    torch.testing.assert_close(large.model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("photos", "options", "message"),
    [
        (PHOTOS[:59], {}, "at least 60 different photos, and there are 59"),
        (PHOTOS[:30] * 3, {}, "there are 30"),
        (FEW, {"epochs": 0}, "epochs must be"),
        (FEW, {"size": 16}, "keeps its size"),
        (FEW, {"arch": "resnet_18"}, "did you mean resnet18"),
    ],
)
def test_refusals(photos, options, message, teacher):
    with pytest.raises(MVCNError, match=message):
        distil(teacher, photos, **options)


def test_one_backbone_needs_another_architecture(one_backbone):
    with pytest.raises(MVCNError, match="one plain network already"):
        distil(one_backbone, FEW)


def test_a_stopped_command_goes_on_without_the_teacher_as_if_it_had_not_stopped(teacher, mvcn, tmp_path, monkeypatch):
    large, folder, output = tmp_path / "large", tmp_path / "photos", tmp_path / "small"
    teacher.save(large)
    folder.mkdir()
    for index, image in enumerate(FEW):
        Image.fromarray(image).save(folder / f"{index}.png")
    command = ["distil", large, folder, "--epochs", 3, "--device", "cpu", "-o"]
    assert "erase the large model" in mvcn(*command, large, "--overwrite", fails=True)
    whole = mvcn(*command, tmp_path / "whole", "--json")

    def stop_in_third_epoch(run):
        if run.epoch == 2:
            raise OSError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(loop.Checkpointer, "after_batch", stop_in_third_epoch, raising=False)
        assert "stopped" in mvcn(*command, output, fails=True)
    assert not output.exists() and "seed was 0, is 1" in mvcn(*command, output, "--seed", 1, fails=True)

    epochs = []
    monkeypatch.setattr(loop.Checkpointer, "after_batch", lambda run: epochs.append(run.epoch), raising=False)
    monkeypatch.setattr(distillation.distil, "__defaults__", (None,))  # no extractor
    assert mvcn(*command, output, "--json") == {**whole, "output": str(output)}
    assert {*epochs} == {2} and not (tmp_path / "small.checkpoint").exists()
    resumed, unbroken = (load_classifier(each).model.state_dict() for each in (output, tmp_path / "whole"))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_a_checkpoint_of_other_photos_under_the_same_names_is_refused(teacher, tmp_path):
    def distil_from(photos):
        for index, image in enumerate(photos):
            Image.fromarray(image).save(tmp_path / f"{index}.bmp")  # whose size says nothing of its pixels
        return teacher.distil(sorted(tmp_path.glob("*.bmp")), epochs=1, checkpoint=tmp_path / "checkpoint")

    assert distil_from(FEW).report == distil_from(FEW).report
    with pytest.raises(MVCNError, match="data was"):
        distil_from(FEW[::-1])
