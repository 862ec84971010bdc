import pytest

from mvcn_fast import MVCNError
from mvcn_fast._training.presets import PRESETS, get_preset
from mvcn_fast.recipes import Paper


@pytest.mark.parametrize(
    ("name", "shots", "expected"),
    [
        ("mini-imagenet", 1, (500, 0.005, 0.9, 5e-4, True, 500, 0.005)),
        ("mini-imagenet", 20, (500, 0.001, 0.9, 5e-4, True, 5, 0.001)),
        ("tiered-imagenet", 5, (500, 0.001, 0.9, 5e-4, True, 50, 0.01)),
        ("ImageNet-800", 1, (100, 0.003, 0.9, 1e-4, True, 500, 0.05)),
        ("cub", 5, (800, 0.0002, 0.1, 5e-4, False, None, None)),
        ("awa1", 2, (1000, 0.0005, 0.1, 5e-4, False, None, None)),
        ("awa2", 10, (500, 0.0001, 0.1, 5e-4, False, None, None)),
    ],
)
def test_fine_tuning_is_the_appendix(name, shots, expected):
    recipe = Paper(**get_preset(name).fine_tuning(shots))
    rows = recipe.steps, recipe.lr, recipe.momentum, recipe.weight_decay
    assert (*rows, recipe.linear_optimization, recipe.linear_steps, recipe.linear_lr) == expected


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_every_number_of_shots_has_its_settings(preset):
    listed = [preset.steps, preset.lr, preset.linear_steps, preset.linear_lr]
    assert {len(values) for values in listed if values} == {len(preset.shots)}


def test_rate_falls_at_the_milestones():
    settings = get_preset("tiered-imagenet").pretraining
    assert [settings.rate(epoch) for epoch in (59, 60, 89, 90)] == pytest.approx([0.1, 0.01, 0.01, 0.001])


def test_overrides():
    settings = get_preset("tiered-imagenet").pretraining
    assert settings.changed(lr=None) == settings
    assert settings.changed(epochs=12).milestones == (6, 9)
    assert settings.changed(epochs=12, milestones=[3]).milestones == (3,)
    assert settings.changed(model_args={"drop_rate": 0.2}).model_args == {"drop_block_rate": 0.1, "drop_rate": 0.2}
    assert settings.changed(arch="test_vit").model_args == {}


def test_unknown_preset_lists_the_choices():
    with pytest.raises(MVCNError, match="mini-imagenet, tiered-imagenet"):
        get_preset("mini")
