import pytest
import torch
import torch.nn.functional as F

from mvcn_fast import MVCNError
from mvcn_fast._paper.linear_probe import train_linear_head
from mvcn_fast._training.presets import get_preset

SETTINGS = get_preset("awa1").pretraining.changed(epochs=10, batch_size=16)
LABELS = torch.arange(90) % 3
FEATURES = 3 * F.one_hot(LABELS, 8) + torch.rand(90, 8, generator=torch.Generator().manual_seed(0))


def test_learns_and_is_seeded():
    with torch.no_grad():
        head, again, other = (train_linear_head(FEATURES[:60], LABELS[:60], SETTINGS, seed) for seed in (0, 0, 1))
    assert torch.equal(head.logits(FEATURES[60:]).argmax(1), LABELS[60:])
    assert torch.equal(head.weight, again.weight) and not torch.equal(head.weight, other.weight)
    assert not head.weight.requires_grad


def test_bad_features():
    with pytest.raises(MVCNError, match="one row per label"):
        train_linear_head(FEATURES, LABELS[1:], SETTINGS)
    with pytest.raises(MVCNError, match="not finite"):
        train_linear_head(FEATURES / 0, LABELS, SETTINGS)
