"""Reasons for an answer, the learning curve and bursts: on the page, in Python and on the command line."""

import io

import pytest
import torch
from colours import photo, write_photos
from PIL import Image

import mvcn_fast
from mvcn_fast._backbones.classes import Classes
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._evaluation.learning_curve import learning_curve
from mvcn_fast._recipes.task import Head
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.solve import solve
from mvcn_fast._web.page import explaining


def blend(share):
    Image.blend(photo("pink"), photo("white"), share).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_an_answer_and_its_runner_up_come_with_the_most_alike_photos(serve, backbone):
    page = serve(backbone)
    page.drop("teach", {f"{share}.png": blend(share) for share in (0, 0.1, 0.2, 0.3)}, "pink")
    page.drop("teach", {f"{share}.png": blend(share) for share in (0.7, 0.8, 0.9, 1)}, "white")
    page.drop("unsorted", {"asked.png": blend(0.5)})
    asked = page.view("sort")["photos"][0]
    reasons = page.fetch(f"/api/why/{asked['id']}")
    alike = {each["label"]: [other["name"] for other in each["alike"]] for each in reasons}
    assert alike == {"pink": ["0.3.png", "0.2.png", "0.1.png"], "white": ["0.7.png", "0.8.png", "0.9.png"]}
    assert reasons[0]["probability"] == pytest.approx(asked["probability"], abs=1e-3)
    taught = reasons[0]["alike"][0]
    assert taught not in page.fetch(f"/api/why/{taught['id']}")[0]["alike"]


def test_the_frames_of_a_burst_do_not_vouch_for_each_other(serve, refused):
    page = serve()
    page.add("teach", "pink", range(6), label="mixed", frame=True)
    assert page.view("see")["report"]["classes"] == [{"name": "mixed", "photos": 6, "estimate": None}]
    with refused("three photos"):
        page.fetch("/api/curve")
    bursts = [page.add("teach", colour, range(6), label="mixed", frame=True) for colour in ("white", "007")]
    assert page.view("see")["report"]["classes"][0]["photos"] == 18 and page.fetch("/api/curve")["photos"] == [1, 2]
    honest = page.view("see")["report"]["accuracy"]
    for step, colour in zip(bursts, ("white", "007"), strict=True):
        page.undo(step)
        page.add("teach", colour, range(10, 16), label="mixed")
    assert page.view("see")["report"]["accuracy"][0] > honest[0] + 20


def test_the_curve_is_worked_out_only_on_request_and_once(serve, monkeypatch):
    calls = []
    monkeypatch.setattr(explaining, "learning_curve", lambda model: calls.append(model) or learning_curve(model))
    page = serve()
    page.add("teach", "pink", range(8))
    assert page.view("see")["report"] and not calls
    assert page.fetch("/api/curve") == page.fetch("/api/curve") and len(calls) == 1


def test_the_curve_rises_towards_the_accuracy_on_unseen_photos_and_names_the_needy_class():
    generator, counts = torch.Generator().manual_seed(0), torch.tensor([32, 32, 32, 32, 8])
    centres = 0.4 * torch.randn(5, 40, generator=generator)

    def drawn(labels):
        return centres[labels] + torch.randn(len(labels), 40, generator=generator)

    labels, unseen = torch.arange(5).repeat_interleave(counts), torch.arange(5).repeat(400)
    memory = Memory.of(Head(torch.zeros(0, 40), torch.zeros(0))).with_classes(5, range(5))
    memory = memory.with_photos(drawn(labels), labels)
    curve = learning_curve(LabelledNetwork(None, None, Classes(list("abcde")), memory=memory))
    truth = 100 * float((solve(memory).head.logits(drawn(unseen)).argmax(1) == unseen).float().mean())
    assert curve.photos == [17, 34, 68, 106] and curve.most_to_gain[0] == "e"
    assert curve.accuracy[0] + 10 < curve.accuracy[-1] == pytest.approx(truth, abs=12)


def test_python_and_the_command_line_explain_too(models, colours, mvcn, tmp_path):
    mvcn("add", models / "base", colours / "new", "-o", model := tmp_path / "model")
    curve = mvcn("info", model, "--learning-curve", "--json")
    assert curve == mvcn_fast.learning_curve(model)._asdict() and curve["photos"] == [2, 4, 6]
    assert "about 100%" in mvcn("info", model, "--learning-curve")
    assert "three photos" in mvcn("info", models / "base", "--learning-curve", fails=True)

    (folder := write_photos(tmp_path / "test", ["red"]).joinpath("007")).mkdir()
    photo("white", 9).save(folder / "wrong.png")
    options = ["--taught", colours / "new", "--report", tmp_path / "report.html", "--json"]
    (wrong,) = mvcn("evaluate", model, tmp_path / "test", *options)["wrong"]
    (reasons,) = mvcn_fast.explain(model, folder / "wrong.png", colours / "new")
    assert reasons[0]["label"] == "white" and len(reasons[0]["alike"]) == 3
    assert [each["alike"] for each in wrong["why"]] == [each["alike"] for each in reasons]
    assert (tmp_path / "report.html").read_text().count("<img") == 1 + sum(len(each["alike"]) for each in reasons)
