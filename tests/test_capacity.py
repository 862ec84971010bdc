"""Large heads stay within memory, and a job that would not is refused."""

import pytest
import torch
from torch import nn
from torchvision import transforms

from mvcn_fast import Classifier, MVCNError
from mvcn_fast._backbones.backbone import Backbone
from mvcn_fast._common.devices import memory_limit
from mvcn_fast._solver import solve

CLASSES = 21_843


@pytest.fixture(scope="module")
def large():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(48, 16), nn.ReLU(), nn.Linear(16, CLASSES))
    transform = transforms.Compose([transforms.Resize((4, 4)), transforms.ToTensor()])
    return Classifier.load(network, vocab=[f"c{row}" for row in range(CLASSES)], transform=transform)


def test_no_step_of_the_solve_or_the_report_allocates_by_the_square_of_the_classes(large, colours):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        report = large.add(colours / "new").report
    assert report.images == {"007": 4, "white": 4}
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < 50e6


def test_a_job_that_cannot_fit_is_refused_before_the_network_runs(large, colours, monkeypatch):
    assert memory_limit() > 1e9
    monkeypatch.setattr(solve, "memory_limit", lambda: 1.003e9)
    large.add(colours / "new")
    monkeypatch.setattr(Backbone, "features", None)
    with pytest.raises(MVCNError, match="20 photos on a head of 21,845 classes take about"):
        large.add(colours / "new", unlabelled=colours / "old")
