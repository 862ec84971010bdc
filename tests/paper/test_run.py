"""From a model and folders to results."""

import shutil
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.io
import torch
from PIL import Image

from mvcn_fast import MVCNError, fit_head
from mvcn_fast._paper import episode_features, run
from mvcn_fast._paper.episodes import draw_episodes
from mvcn_fast._paper.settings import Settings
from mvcn_fast._photos.listing import read_split
from mvcn_fast._storage.opening import open_network
from mvcn_fast._training import presets
from mvcn_fast.benchmark import METHODS
from mvcn_fast.recipes import Head, Paper, Recipe

# Few steps, but every method's own code.
QUICK = {name: replace(recipe, steps=min(recipe.steps, 8)) for name, recipe in METHODS.items()}


def assert_same_scores(found, expected, tolerance=1e-4):
    for key, score in found.scores.items():
        torch.testing.assert_close(score.episodes, expected.scores[key].episodes, atol=tolerance, rtol=0)


def test_an_episode_scores_as_a_model_fitted_on_its_images(run_small, colour_model, colour_data):
    recipe = Paper(steps=20, lr=0.02)
    results = run_small(methods=recipe, shots=3, views=1)
    classifier = open_network(colour_model)
    model, novel = classifier.network, read_split(colour_data / "novel")
    episodes = draw_episodes(novel, Settings(shots=[3], ways=3, queries=4, episodes=5))

    def features_of(samples):
        images = torch.stack([classifier.preprocessing(Image.open(sample.image)) for sample in samples])
        return model.forward_head(model.forward_features(images), pre_logits=True)

    new, old = features_of(novel.train), features_of(read_split(colour_data / "base").valid)
    support, queries = new[episodes.support[4].flatten()], new[episodes.queries[4].flatten()]
    head = Head(
        *fit_head(model.fc.weight, model.fc.bias, support, torch.arange(9) // 3, recipe, seed=episodes.seeds[4])
    )
    found = {name: float(values[4]) for name, values in results.scores["Paper", 3].episodes.items()}
    assert found["novel"] == pytest.approx(
        100 * np.mean((head.logits(queries).argmax(1) == 6 + torch.arange(12) // 4).numpy())
    )
    assert found["base"] == pytest.approx(100 * np.mean((head.logits(old).argmax(1) == torch.arange(24) // 4).numpy()))
    assert found["novel_weight_std"] == pytest.approx(float(head.weight[6:].std(1, correction=0).mean()), rel=1e-3)
    assert results.setup["base_before"] == pytest.approx(
        100 * np.mean((model.fc(old).argmax(1) == torch.arange(24) // 4).numpy())
    )
    assert 0 < found["base"] < found["novel"] < 100  # so that the comparisons above could fail


def test_every_method_runs_whatever_the_batch_size(run_small, monkeypatch):
    options = {"methods": QUICK, "shots": 3, "episodes": 3, "slow_episodes": 2}
    together = run_small(**options)
    slow = [row["method"] for row in together.rows() if row["episodes"] == 2]
    assert slow == ["cosine", "l1", "l2", "vb-in-training", "subspace"] and len(together.rows()) == len(METHODS)
    monkeypatch.setattr(run, "batch_size", lambda *sizes: 1)
    apart = run_small(**options)
    assert_same_scores(apart, together)
    assert torch.equal(apart.scores["paper", 3].confusion, together.scores["paper", 3].confusion)


def test_methods_that_train_alike_train_once_and_score_as_alone(run_small, monkeypatch):
    methods, trained = {name: QUICK[name] for name in ("mc", "plain", "mc+vb", "paper")}, []
    alone = run_small(methods={"paper": methods["paper"]}, shots=3)
    monkeypatch.setattr(run, "train", lambda *arguments, train=run.train: trained.append(1) or train(*arguments))
    together = run_small(methods=methods, shots=3)
    assert len(trained) == 2 and [row["method"] for row in together.rows()] == list(methods)
    assert_same_scores(alone, together, tolerance=0)


def test_only_methods_that_ask_for_base_images_see_them(run_small):
    seen = {}

    @dataclass(frozen=True, kw_only=True)
    class Spy(Recipe):
        asks: bool
        steps: int = 0

        @property
        def uses_base_data(self):
            return self.asks

        def finish(self, raw, task):
            seen[self.asks] = None if task.base_labels is None else task.base_labels.bincount().tolist()
            return raw

    run_small(methods={"without": Spy(asks=False), "with": Spy(asks=True)}, shots=2)
    assert seen == {False: None, True: [2] * 6}


def test_separate_folders_and_a_large_novel_set_give_the_same(run_small, colour_data, monkeypatch):
    whole = run_small(episodes=1)
    monkeypatch.setattr(episode_features, "_MANY_IMAGES", 10)
    apart = run_small(episodes=1, data=None, base=colour_data / "base" / "valid", novel=colour_data / "novel")
    assert_same_scores(apart, whole)


def test_separate_folders_take_the_options_that_their_errors_name(run_small, colour_data, tmp_path):
    for index, folder in enumerate(sorted((colour_data / "novel").iterdir())):
        shutil.copytree(folder, tmp_path / "novel" / f"group {index // 2}" / folder.name)
    rows = [f"{file},{file.parent.name},café" for file in (colour_data / "base" / "valid").glob("*/*")]
    (tmp_path / "base.csv").write_text("\n".join(["file,label,note", *rows]), encoding="cp1252")
    sides = {"data": None, "base": tmp_path / "base.csv", "novel": tmp_path / "novel"}
    assert_same_scores(run_small(episodes=1, encoding="cp1252", class_depth=2, **sides), run_small(episodes=1))
    with pytest.raises(MVCNError, match="in place of --data"):
        run_small(class_depth=2)


def test_a_preset_can_score_fewer_base_classes(run_small, monkeypatch):
    preset = replace(presets.PRESETS["tiered-imagenet"], scored_base_classes=4, steps=(2, 3, 4))
    monkeypatch.setitem(presets.PRESETS, "tiered-imagenet", preset)
    results = run_small(preset="tiered-imagenet", methods="paper+base", shots=3, episodes=1)
    assert (results.setup["base_classes"], results.setup["base_images"]) == (4, 16)
    assert (results.recipes["paper+base", 3].steps, results.recipes["paper+base", 3].linear_lr) == (2, 0.01)


def test_without_a_model_a_head_is_trained_on_the_features(run_small, colour_model, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(7).repeat(10)
    vectors = np.maximum(rng.normal(size=(7, 30))[labels] + 0.3 * rng.normal(size=(70, 30)), 0)
    scipy.io.savemat(tmp_path / "res101.mat", {"features": vectors.T, "labels": labels[:, None] + 1})
    places = np.arange(1, 71)
    splits = {"trainval_loc": places[:40:2], "test_seen_loc": places[1:40:2], "test_unseen_loc": places[40:]}
    scipy.io.savemat(tmp_path / "att_splits.mat", splits)
    results = run_small(model=None, data=tmp_path, preset="awa1", ways=None, shots=5, methods="paper", episodes=2)
    assert (results.setup["ways"], results.setup["views"], results.setup["base_before"]) == (3, 1, 100)
    assert results.rows()[0]["novel_bound"] > 50
    with pytest.raises(MVCNError, match="leave out the model"):
        run_small(model=colour_model, data=tmp_path)


def test_one_methods_divergence_spares_the_others(run_small):
    with pytest.warns(UserWarning, match="wild diverged"):
        wild, tame = run_small(methods={"wild": Recipe(steps=9, lr=1e30), "tame": QUICK["plain"]}, shots=1).rows()
    assert wild["novel"] == wild["novel_weight_mean"] == 0 and tame["base"] > 25


def test_mistakes_are_named_before_any_feature_is_extracted(run_small, colour_data, tmp_path):
    base, novel = colour_data / "base", colour_data / "novel"
    overlapping = shutil.copytree(novel, tmp_path / "novel")
    (overlapping / "new 0").rename(overlapping / "Old_1")
    mistakes = {
        "either a data set": {"novel": novel},
        "both --base and --novel": {"data": None, "base": base},
        "need a model": {"model": None, "data": None, "base": base, "novel": novel},
        "has no class 'new 0'": {"data": None, "base": novel, "novel": novel},
        "already has 'Old_1'": {"data": None, "base": base, "novel": overlapping},
        "trains on base images": {"data": None, "base": base / "valid", "novel": novel, "methods": "paper+base"},
        "too few images": {"shots": 4},
        "device 'abacus'": {"device": "abacus"},
    }
    for message, options in mistakes.items():
        with pytest.raises(MVCNError, match=message):
            run_small(cache=tmp_path / "cache", **options)
    assert not (tmp_path / "cache").exists()


def test_a_method_that_returns_too_few_rows_is_named(run_small):
    class BaseOnly(Recipe):
        def finish(self, raw, task):
            return task.base

    with pytest.raises(MVCNError, match="BaseOnly must give the joint head"):
        run_small(methods=BaseOnly(steps=0))


def test_the_benchmark_needs_no_fastai():
    code = "import sys, mvcn_fast.benchmark, mvcn_fast.plots; sys.exit('fastai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.cuda
def test_a_gpu_gives_the_cpus_scores(run_small, tmp_path, monkeypatch):
    monkeypatch.setattr("mvcn_fast._backbones.features.default_workers", lambda *_: 2)
    on_gpu = run_small(methods=QUICK, device="cuda", cache=tmp_path)
    assert on_gpu.setup["device"] == torch.cuda.get_device_name()
    assert_same_scores(on_gpu, run_small(methods=QUICK), tolerance=1e-3)
