"""The benchmark takes every kind of model, and gives the same scores for the same weights."""

import json
import subprocess
import sys

import pytest
import torch
from torch import nn

from mvcn_fast import MVCNError
from mvcn_fast._storage.opening import open_network

SMALL = ["--shots", 3, "--ways", 3, "--queries", 4, "--episodes", 2, "--views", 1, "-m", "auto", "--device", "cpu"]


@pytest.fixture
def opened(colour_model):
    return open_network(colour_model)


@pytest.fixture
def command(mvcn, colour_data, tmp_path):
    options = ["--data", colour_data, "--cache", tmp_path / "cache", *SMALL, "--json"]
    return lambda *arguments, **keywords: mvcn("benchmark", *arguments, *options, **keywords)


def test_a_module_scores_as_its_folder_and_stays_as_it_was(run_small, opened):
    module = nn.Sequential(opened.network).train()
    results = run_small(model=module, vocab=opened.classes.names, transform=opened.preprocessing)
    assert results.rows() == run_small().rows() and results.setup["model"] == "Sequential"
    assert module.training and all(tensor.is_contiguous() for tensor in module.parameters())


def test_a_file_of_weights_scores_as_its_folder(command, opened, colour_model, tmp_path):
    # In another order than the sorted one, which must not be put in the place of the user's.
    weights = {
        key: part.flip(0) if key.startswith("fc.") else part for key, part in opened.network.state_dict().items()
    }
    torch.save({"state_dict": weights, "args": {"crop_pct": 1.0}}, file := tmp_path / "best.pth")
    step = opened.preprocessing.steps()[-1]
    levels = [word for name in ("mean", "std") for word in (f"--{name}", ",".join(map(str, step[name])))]
    described = [file, "--arch", "test_resnet", "--size", 16, *levels]
    found, expected = command(*described, "--labels", ",".join(opened.classes.names[::-1])), command(colour_model)
    assert found["setup"]["base_before"] == expected["setup"]["base_before"] > 50
    assert found["results"][0]["novel_bound"] == expected["results"][0]["novel_bound"]
    assert "--labels" in command(*described, fails=True)
    assert "has 2 names, but the model has 6" in command(*described, "--labels", "a,b", fails=True)


def test_a_learner_and_its_export_score_as_their_folder(run_small, command, colour_model, tmp_path):
    pytest.importorskip("fastai")
    from mvcn_fast import load_classifier

    learn = load_classifier(colour_model, device="cpu")
    assert run_small(model=learn).rows() == run_small().rows()
    learn.export(file := tmp_path / "model.pkl")
    assert command(file, "--trust-pickle")["results"] == command(colour_model)["results"]
    assert "--trust-pickle" in command(file, fails=True)


def test_a_description_needs_a_model(run_small):
    with pytest.raises(MVCNError, match="describe a model"):
        run_small(model=None, arch="resnet18")


def test_opening_a_folder_needs_no_fastai(colour_model, colour_data, tmp_path):
    options = {"shots": 1, "ways": 2, "queries": 1, "episodes": 1, "methods": "auto", "cache": str(tmp_path)}
    call = f"run_benchmark(*sys.argv[1:], **{json.dumps(options)})"
    code = f"import sys; from mvcn_fast.benchmark import run_benchmark; {call}; sys.exit('fastai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, colour_model, colour_data], check=False).returncode == 0
