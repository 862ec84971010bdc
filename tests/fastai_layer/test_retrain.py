"""A model of digits trains its whole network on labelled photos."""

import shutil
import warnings
from dataclasses import replace

import pytest
import torch

pytest.importorskip("fastai")

import numpy as np
import timm
from digits import digits, pixels
from fastai.optimizer import Lamb
from PIL import Image

from mvcn_fast import Classifier, MVCNCallback, MVCNError, classify, load_classifier, retrain, save_classifier
from mvcn_fast._photos.samples import Sample, Split
from mvcn_fast._training import retraining
from mvcn_fast._training import student as loop

pytestmark = pytest.mark.filterwarnings("ignore:This model cannot tell")

BASE, NOVEL = digits(seed=0)
TEST = BASE.valid[::2] + NOVEL.valid[::4]
NOISE = list(np.random.default_rng(0).integers(0, 256, (40, 32, 32, 3), dtype=np.uint8))


def first(samples, count, labels="0123456789"):
    return [sample for label in labels for sample in [each for each in samples if each.label == label][:count]]


MANY = first(BASE.train + NOVEL.valid[1::4], 24)


def accuracy(model, labels="0123456789"):
    samples = first(TEST, None, labels)
    return 100 * (classify(model, [each.image for each in samples]).label == [each.label for each in samples]).mean()


@pytest.fixture(scope="module")
def few(digit_model):
    return Classifier.load(digit_model).add(Split(NOVEL.train, []))


@pytest.fixture(scope="module")
def retrained(few):
    return few.retrain(Split(MANY, []), epochs=8)


def test_it_beats_the_head_and_reports_on_held_out_photos(few, retrained):
    assert accuracy(retrained) > accuracy(few) + 5 and accuracy(retrained, "0123456") > accuracy(few, "0123456") - 3
    report = retrained.report
    assert (report.trained_on, report.held_out, report.is_worse) == (220, 20, False)
    assert report.accuracy_range[0] < accuracy(retrained) < report.accuracy_range[1]
    assert "New classes:" in str(report) and "Old classes:" in str(report)


def test_it_is_a_plain_timm_model_that_keeps_its_past_flags_strays_and_grows(few, retrained, tmp_path):
    plain = timm.create_model(f"local-dir:{retrained.save(tmp_path / 'quick')}", pretrained=True)
    assert plain.num_classes == 10
    loaded, photos = Classifier.load(tmp_path / "quick"), [sample.image for sample in TEST]
    assert loaded.classes.added == [7, 8, 9] and [change.action for change in loaded.history] == ["add", "retrain"]
    assert loaded.evaluate(Split([], MANY + TEST)).remembered == len(MANY)
    assert loaded.predict(NOISE).unknown.all() and loaded.predict(photos).unknown.mean() < 0.12

    inverted = [Sample(255 - sample.image, "inverted") for sample in first(BASE.train, 40, "0")]
    grown = loaded.add(Split(inverted[:10], []))
    answers = grown.predict([sample.image for sample in inverted[10:]])
    assert (answers.label == "inverted").mean() > 0.8 and answers.unknown.mean() < 0.3
    assert accuracy(grown) > accuracy(retrained) - 3
    assert few.head.weight.data_ptr() != retrained.head.weight.data_ptr() and len(few.memory.labels) == 15


def test_the_report_suggests_it_once_every_class_has_enough_photos(few, retrained):
    assert not few.add(
        Split(first(MANY, 19, "0123456") + first(MANY, 24, "789"), []), extend=True
    ).report.suggests_retraining
    assert "mvcn retrain" in str(few.add(Split(MANY, []), extend=True).report)
    assert not retrained.add(Split(TEST[:1], []), extend=True).report.suggests_retraining


def test_unlabelled_photos_stand_for_the_old_classes_and_two_backbones_become_one(digit_model):
    large = Classifier.load(digit_model).add(Split(NOVEL.train[:10], []), second_backbone=pixels())
    unlabelled = [sample.image for sample in first(BASE.train, 20)]
    learn = retrain(large, Split(first(MANY, 24, "789"), []), unlabelled)
    assert len(Classifier.load(learn).backbones) == 1 and list(learn.dls.vocab) == list("0123456789")
    assert accuracy(learn, "0123456") > 88 and accuracy(learn, "789") > 75
    assert learn.report.after.old is None and "were not tested" in str(learn.report)


@pytest.mark.parametrize(
    ("labels", "unlabelled", "message"),
    [
        ("789", "", "no photo clearly shows 0, 1, 2, 3, 4, 5, 6, which"),
        ("012356789", "", "no photo clearly shows 4, which"),
        ("789", "012356", "no photo clearly shows 4, which"),
        ("789", "789", "no photo clearly shows 0, 1, 2, 3, 4, 5, 6, which"),
    ],
)
def test_it_names_the_classes_that_would_fade(labels, unlabelled, message, few):
    photos = [sample.image for sample in first(BASE.train + NOVEL.valid[2::4], 30, unlabelled)]
    with pytest.raises(MVCNError, match=message):
        few.retrain(Split(first(MANY, 24, labels), []), photos or None)


def test_too_few_photos_are_refused(few):
    with pytest.raises(MVCNError, match="10 labelled photos are too few"):
        few.retrain(Split(first(MANY, 1), []))


def test_the_model_from_before_is_tested_without_the_held_out_photos_that_it_remembers(few, monkeypatch):
    wrong = [Sample(sample.image, str(at % 10)) for at, sample in enumerate(first(MANY, 4))]
    learnt = few.add(Split(wrong, []), extend=True, second_backbone=pixels())
    assert (learnt.predict([each.image for each in wrong]).label == [each.label for each in wrong]).mean() > 0.7
    monkeypatch.setattr(loop.PretrainLearner, "fit", lambda *_, **__: None)
    assert learnt.retrain(Split(wrong, [])).report.before.overall <= 40


def test_its_optimiser_takes_the_steps_of_fastais():
    results = []
    for make in (Lamb, loop._lamb):
        torch.manual_seed(0)
        layer = torch.nn.Linear(4, 3)
        torch.nn.init.zeros_(layer.bias)
        optimizer = make(list(layer.parameters()), lr=0.1)
        for _ in range(3):
            layer(torch.randn(5, 4)).square().sum().backward()
            optimizer.step()
        results.append(layer.state_dict())
    torch.testing.assert_close(*results)


def test_a_clearly_worse_model_replaces_no_other(few, retrained, monkeypatch, tmp_path):
    retrained.save(tmp_path / "unrelated")
    shutil.copytree(few.save(tmp_path / "better"), tmp_path / "copy")
    few.save(tmp_path / "better.pkl")
    monkeypatch.setattr(retraining, "_RATE", 0.5)
    ruined = retrain(tmp_path / "better", Split(first(MANY, 6), TEST[::4]), epochs=1)
    assert ruined.report.is_worse and "clearly worse" in str(ruined.report) and ruined.report.held_out == len(TEST[::4])
    for name in ("better", "copy", "better.pkl", "unrelated"):
        with pytest.raises(MVCNError, match="clearly worse"):
            Classifier.load(ruined).save(tmp_path / name, overwrite=True)
    assert accuracy(tmp_path / "better") == accuracy(few)
    for _ in range(2):
        save_classifier(ruined, tmp_path / "new", overwrite=True)


def test_a_model_that_keeps_no_memory_keeps_only_the_flag(few):
    private = replace(few, memory=None, keeps_memory=False).retrain(Split(first(MANY, 6), []), epochs=1)
    assert private.memory is None and private.predict(NOISE).unknown.all()


def test_a_stopped_command_goes_on_as_if_it_had_not_stopped(few, mvcn, tmp_path, monkeypatch):
    for index, sample in enumerate(first(MANY, 6)):
        (folder := tmp_path / ("old" if sample.label < "7" else "new") / sample.label).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(sample.image).save(folder / f"{index}.png")
    command = ["retrain", few.save(tmp_path / "few"), tmp_path / "old", tmp_path / "new", "--epochs", 2, "-o"]
    whole, output = mvcn(*command, tmp_path / "whole", "--json"), tmp_path / "resumed"

    def stop_in_second_epoch(run):
        if run.epoch == 1:
            raise OSError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(loop.Checkpointer, "after_batch", stop_in_second_epoch, raising=False)
        assert "stopped" in mvcn(*command, output, fails=True)
    monkeypatch.setattr(retraining, "teach", None)
    assert mvcn(*command, output, "--json") == {**whole, "output": str(output)}
    resumed, unbroken = (load_classifier(each).model.state_dict() for each in (output, tmp_path / "whole"))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
    assert not (tmp_path / "resumed.checkpoint").exists()


def test_fine_tune_on_a_novel_learner_says_once_that_only_the_head_learns(new_learner):
    learn = new_learner()
    with warnings.catch_warnings(record=True) as caught, learn.no_logging():
        warnings.simplefilter("always")
        learn.fine_tune(1, cbs=MVCNCallback())
        learn.unfreeze()
    assert sum("`retrain(" in str(each.message) for each in caught) == 1
