"""The main job on real photos, with timm's default ResNet-18."""

import pytest
import torch

pytest.importorskip("fastai")

from mvcn_fast import Classifier, MVCNCallback, add_classes, load_classifier, novel_learner
from mvcn_fast._backbones.features import stream_plain
from mvcn_fast._photos.given import read_held_out


@pytest.fixture(scope="module")
def flowers(shared_data):
    return shared_data / "images/five_flowers"


@pytest.fixture(scope="module")
def score(shared_data, flowers):
    """From a Learner to its novel accuracy and its loss on base images. The backbone runs once for all of them."""
    classifier, held_out = Classifier.load("resnet18").add(flowers / "train"), []
    for folder in (flowers / "valid", shared_data / "images/imagenet_val"):
        samples = classifier.classes.respelt(read_held_out(folder))
        features = torch.cat(list(stream_plain(classifier.backbones, [sample.image for sample in samples], "")))
        held_out.append((features, torch.tensor([classifier.classes.rows(sample.label)[0] for sample in samples])))

    @torch.no_grad()
    def accuracies(learn):
        return [
            100 * (learn.model.fc(x.to(learn.dls.device)).cpu().argmax(1) == y).float().mean().item()
            for x, y in held_out
        ]

    before = accuracies(load_classifier("resnet18"))[1]
    assert before == pytest.approx(80.3, abs=0.2)
    return lambda learn: (accuracies(learn)[0], before - accuracies(learn)[1])


def test_the_default_recipe_learns_and_does_not_forget(flowers, score):
    novel, lost = score(add_classes("resnet18", flowers / "train"))
    assert novel >= 86 and lost <= 2


def test_the_method_as_printed_forgets(flowers, score):
    assert score(add_classes("resnet18", flowers / "train", "paper"))[1] > 40


def test_fit_one_cycle_does_as_well_at_any_sensible_rate(flowers, score):
    results = []
    for factor in (1, 3, 1 / 3):
        learn = novel_learner("resnet18", flowers / "train")
        learn.fit_one_cycle(30, learn.lr * factor, cbs=MVCNCallback())
        results.append(score(learn))
    (novel, lost), *others = results
    assert novel >= 86 and lost <= 2
    assert all(other == pytest.approx((novel, lost), abs=3) for other in others)
