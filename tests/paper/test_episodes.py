"""Drawing episodes, and scoring heads on them."""

import numpy as np
import pytest
import scipy.stats
import torch

from mvcn_fast import MVCNError
from mvcn_fast._paper import scores
from mvcn_fast._paper.episode_features import Labelled
from mvcn_fast._paper.episodes import draw_base_images, draw_episodes
from mvcn_fast._paper.scores import score_heads
from mvcn_fast._paper.settings import Settings, make_settings
from mvcn_fast._photos.samples import Sample, Split
from mvcn_fast.recipes import Head

NOVEL = Split([Sample(None, label) for label in "abcdefgh" for _ in range(30)], [])


def test_an_episode_has_distinct_images_of_distinct_classes():
    episodes = draw_episodes(NOVEL, Settings(episodes=40))
    images = torch.cat([episodes.support, episodes.queries], -1)
    assert episodes.support.shape == (40, 5, 10) and episodes.queries.shape == (40, 5, 15)
    for episode in images:
        assert len(episode.unique()) == 5 * 25
        assert (episode // 30 == episode[:, :1] // 30).all() and len((episode // 30).unique()) == 5
    assert len(images.unique()) == 240 and len(set(episodes.seeds)) == 40


def test_an_episode_depends_on_the_seed_and_its_number_alone():
    many, few = (draw_episodes(NOVEL, Settings(episodes=n, shots=[k])) for n, k in ((9, 10), (4, 2)))
    assert torch.equal(many.support[:4, :, :2], few.support) and torch.equal(many.queries[:4], few.queries)
    assert many.seeds[:4] == few.seeds
    assert not torch.equal(draw_episodes(NOVEL, Settings(episodes=9, seed=1)).queries, many.queries)


def test_validation_images_are_the_queries():
    episodes = draw_episodes(Split(NOVEL.train[::3], NOVEL.train), Settings(episodes=10))
    assert episodes.support.max() < 80 <= episodes.queries.min()
    assert torch.equal(episodes.support[..., 0] // 10, (episodes.queries[..., 0] - 80) // 30)


def test_compacting_keeps_the_images():
    episodes = draw_episodes(NOVEL, Settings(episodes=2, shots=[1], queries=2))
    used, compact = episodes.compact()
    assert len(used) <= 30
    assert torch.equal(torch.tensor(used)[compact.support], episodes.support)
    assert torch.equal(torch.tensor(used)[compact.queries], episodes.queries)


def test_base_images_are_balanced_and_repeat_only_in_a_small_class():
    labels = torch.tensor([0] * 9 + [2] * 2 + [5] * 4)
    picks = draw_base_images(labels, 3, seed=0)
    assert labels[picks].tolist() == [0, 0, 0, 2, 2, 2, 5, 5, 5] and len(picks.unique()) == 8
    assert not torch.equal(picks, draw_base_images(labels, 3, seed=1))


def test_options_win_over_a_preset_and_that_over_the_defaults():
    cub = make_settings("cub", episodes=None)
    assert (cub.shots, cub.ways, cub.episodes, cub.augmentation) == ((1, 2, 5, 10), None, 600, "paper")
    assert draw_episodes(NOVEL, make_settings("cub", episodes=1)).support.shape == (1, 8, 10)
    assert make_settings("cub", [5, 1, 5], ways=3) == Settings(preset="cub", shots=(1, 5), ways=3, augmentation="paper")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ways": 9}, "there are 8: lower --ways"),
        ({"shots": 16}, "too few images for 16 shots and 15 queries: 'a', 'b'"),
        ({"shots": 0}, "shots must be at least 1"),
        ({"shots": []}, "at least one number"),
        ({"ways": 0}, "ways must be at least 1"),
        ({"episodes": 0}, "episodes must be at least 1"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"augmentation": "mixup"}, "no augmentation 'mixup'"),
        ({"preset": "mini"}, "no preset 'mini'"),
    ],
)
def test_impossible_settings_are_named(options, message):
    with pytest.raises(MVCNError, match=message):
        draw_episodes(NOVEL, make_settings(**options))


@pytest.mark.parametrize(("n_base", "groups"), [(4, 4), (205, 69)])
def test_scores_are_those_of_their_definitions(n_base, groups, monkeypatch):
    monkeypatch.setattr(scores, "_LOGITS", 500)  # several chunks
    torch.manual_seed(0)
    rows, labels = torch.randn(n_base + 3, 16), torch.randint(n_base, (60,))
    heads = Head(rows + 0.5 * torch.randn(6, n_base + 3, 16), torch.randn(6, n_base + 3))
    queries = rows[n_base:, None] + 2 * torch.randn(6, 3, 10, 16)
    base = Labelled(rows[labels] + torch.randn(60, 16), labels)
    score = score_heads(heads, n_base, queries, base)

    for episode, head in enumerate(map(Head, *heads)):
        new, old, own = head.logits(queries[episode].flatten(0, 1)), head.logits(base.features), torch.arange(30) // 10
        hits = {
            "novel": new.argmax(1) == n_base + own,
            "base": old.argmax(1) == labels,
            "novel_bound": new[:, n_base:].argmax(1) == own,
            "base_bound": old[:, :n_base].argmax(1) == labels,
        }
        expected = {name: 100 * float(found.double().mean()) for name, found in hits.items()}
        pair = expected["novel"], expected["base"]
        expected |= {"mean": np.mean(pair), "harmonic": scipy.stats.hmean(pair)}
        expected["novel_weight_mean"] = float(head.weight[n_base:].mean())
        expected["base_weight_std"] = float(head.weight[:n_base].std(1, correction=0).mean())
        assert {name: float(score.episodes[name][episode]) for name in expected} == pytest.approx(expected, abs=1e-5)

    summary, values = score.summary(), score.episodes["mean"].numpy()
    _, upper = scipy.stats.t.interval(0.95, 5, values.mean(), scipy.stats.sem(values))
    assert summary["mean"] + summary["mean_ci"] == pytest.approx(upper)
    assert summary["novel"] < summary["novel_bound"] and summary["base"] <= summary["base_bound"]
    assert score.confusion.shape == (groups + 3, groups + 3) and score.confusion.sum() == 6 * 90
    assert score.confusion.diagonal()[groups:].sum() == round(summary["novel"] * 1.8)


def test_one_episode_without_a_hit_has_no_interval_and_a_harmonic_mean_of_zero():
    heads = Head(torch.zeros(1, 3, 2), torch.tensor([[1.0, 0, 0]]))
    summary = score_heads(heads, 2, torch.ones(1, 1, 1, 2), Labelled(torch.ones(1, 2), torch.tensor([1]))).summary()
    assert (summary["harmonic"], summary["harmonic_ci"]) == (0, None)
