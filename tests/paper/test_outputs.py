"""The table, JSON, CSV and pictures, from Python and from the command line."""

import json
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from typer.testing import CliRunner

from mvcn_fast import MVCNError, plots
from mvcn_fast._cli.app import app
from mvcn_fast._paper import pictures
from mvcn_fast.recipes import Paper, Recipe

ODD_NAME = '=HYPERLINK("x") | <b>$\\frac$\n'


@pytest.fixture(scope="module")
def results(run_small):
    methods = {ODD_NAME: Recipe(steps=20, lr=0.02), "paper": Paper(steps=20, lr=0.02, linear_steps=5)}
    return run_small(methods=methods, shots=3, linear_curve=True)


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes most of a save's time."""
    monkeypatch.setattr(pictures, "pictures", lambda results: [Figure((1, 1)), None, None, None])


def test_the_files_agree_and_a_name_stays_text(results, tmp_path):
    results.save(tmp_path)
    stored = json.loads((tmp_path / "results.json").read_text())
    summary, episodes = pd.read_csv(tmp_path / "results.csv"), pd.read_csv(tmp_path / "episodes.csv")
    table = (tmp_path / "table.md").read_text(encoding="utf-8").splitlines()
    odd, paper = stored["results"]
    assert stored == json.loads(json.dumps(results.to_dict())) and "linear_steps=5" in paper["recipe"]
    assert summary["mean"][1] == pytest.approx(paper["mean"]) == episodes["mean"][5:].mean()
    assert f"{paper['mean']:.2f} ± {paper['mean_ci']:.2f}" in table[-1]

    assert odd["method"] == ODD_NAME and summary["method"][0] == episodes["method"][0] == f"'{ODD_NAME}"
    assert table[-2].startswith(r'| =HYPERLINK("x") \| \<b\>\$\\frac\$')
    for name in ("weights", "upper_bounds", "confusion", "linear_steps"):
        assert np.array(Image.open(tmp_path / f"{name}.png")).std() > 10


def test_only_earlier_results_are_replaced_and_only_on_request(results, tmp_path, no_pictures):
    (tmp_path / "results.json").write_text("{}")
    with pytest.raises(MVCNError, match="other files than a benchmark's results"):
        results.save(tmp_path, overwrite=True)
    results.save(folder := tmp_path / "out")
    with pytest.raises(MVCNError, match="--overwrite"):
        results.save(folder)
    (folder / "notes.txt").write_text("mine")
    (folder / "linear_steps.png").write_text("of the earlier run")
    results.save(folder, overwrite=True)
    assert (folder / "notes.txt").read_text() == "mine" and not (folder / "linear_steps.png").exists()


def test_a_failed_save_leaves_the_earlier_results_whole(results, tmp_path, no_pictures, monkeypatch):
    def full_disk(*arguments, **options):
        raise OSError("No space left on device")

    results.save(folder := tmp_path / "out")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    monkeypatch.setattr(Figure, "savefig", full_disk)
    with pytest.raises(OSError, match="No space"):
        replace(results, setup=results.setup | {"base_before": 0}).save(folder, overwrite=True)
    assert {file: file.read_bytes() for file in folder.iterdir()} == before and list(tmp_path.iterdir()) == [folder]


def test_the_pictures_show_the_results(results):
    paper = results.rows()[1]
    (bars,) = plots.upper_bounds(results, ["paper"]).axes
    assert [bar.get_width() for bar in bars.patches] == [
        paper[n] for n in ("novel_bound", "novel", "base_bound", "base")
    ]

    matrix = plots.confusion_matrices(results, ["paper"]).axes[0]
    assert matrix.lines[0].get_xdata()[0] == matrix.lines[1].get_ydata()[0] == 5.5
    assert matrix.images[0].get_array().diagonal()[6:].mean() == pytest.approx(paper["novel"])

    (curve,) = plots.linear_steps(results).axes
    assert (
        list(curve.lines[1].get_xdata()[:3]) == ["no VB", "0", "5"] and curve.lines[1].get_ydata()[2] == paper["base"]
    )


def test_weights_are_drawn_from_any_head():
    weight = torch.randn(12, 50, requires_grad=True) + (torch.arange(12) >= 10)[:, None]
    figure = plots.weight_distributions({"mine": weight.split([10, 2])})
    means = [line.get_xdata()[0] for line in figure.axes[0].lines]
    assert means == pytest.approx([weight[:10].mean().item(), weight[10:].mean().item()], abs=1e-6)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_only_the_chosen_heads_are_drawn():
    heads = {name: torch.randn(12, 50).split([10, 2]) for name in ("a", "b", "c")}
    assert [ax.get_title() for ax in plots.weight_distributions(heads, ["c", "a"]).axes] == ["c", "a"]


def test_a_picture_of_what_did_not_run_is_refused(results):
    with pytest.raises(MVCNError, match="no method teen"):
        plots.weight_distributions(results, ["teen"])
    with pytest.raises(MVCNError, match="for 3 shots, not 5"):
        plots.confusion_matrices(results, shots=5)
    with pytest.raises(MVCNError, match="linear_curve=True"):
        plots.linear_steps(replace(results, linear_steps={}))


@pytest.fixture
def command(colour_model, colour_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])  # as an installed command has it
    start = ["benchmark", str(colour_model), "--data", str(colour_data), "--cache", "cache", "--device", "cpu"]
    small = "--ways 3 --queries 4 --episodes 5 --views 2 --seed 1"
    return lambda options: CliRunner().invoke(app, start + f"{small} {options}".split(), catch_exceptions=False)


def test_the_command_runs_a_method_from_the_users_file(command, run_small, tmp_path, no_pictures):
    (tmp_path / "my_methods.py").write_text("from mvcn_fast.recipes import Paper\nquick = Paper(steps=7)\n")
    printed = json.loads(command("-m teen,my_methods:quick --shots 3 --shots 2 --json -o out").stdout)
    expected = run_small(methods={"teen": "teen", "my_methods:quick": Paper(steps=7)}, shots=[2, 3], seed=1)
    assert printed["results"] == expected.to_dict()["results"]
    assert printed == json.loads((tmp_path / "out" / "results.json").read_text())
    assert command("-m teen --shots 2").stdout.splitlines()[-1].startswith("| teen ")


@pytest.mark.parametrize(
    ("options", "message"),
    [("--shots five", "whole numbers"), ("-m nothing", "no method"), ("-o taken", "other files")],
)
def test_the_command_names_a_mistake_before_the_work(command, tmp_path, options, message):
    (tmp_path / "taken" / "photos").mkdir(parents=True)
    with pytest.raises(MVCNError, match=message):
        command(options)
    assert not (tmp_path / "cache").exists()
