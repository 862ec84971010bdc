import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image, ImageFile

from mvcn_fast import add_classes, export_onnx, save_classifier
from mvcn_fast._photos.answers import NO_FAMILIARITY

onnx = pytest.importorskip("onnx")


@pytest.fixture(scope="module")
def models(digit_model, digit_folders, tmp_path_factory):
    root, learn = tmp_path_factory.mktemp("models"), add_classes(digit_model, digit_folders / "novel/train", views=1)
    export_onnx(learn, root / "model.onnx")
    return {"folder": save_classifier(learn, root / "model"), "onnx": root / "model.onnx"}


@pytest.fixture
def photos(digit_folders, tmp_path):
    return shutil.copytree(digit_folders / "novel/valid", tmp_path / "photos")


@pytest.fixture
def warned(monkeypatch):
    monkeypatch.setattr("warnings.warn", lambda message, *_, **__: messages.append(str(message)))
    messages = []
    return messages


def test_an_onnx_file_answers_as_its_folder_does_without_torch(mvcn, models, photos, tmp_path):
    options = [photos, "--json", "-k", "2", "--unknown-rate", "0"]
    wanted = mvcn("predict", models["folder"], *options, "--sort-into", tmp_path / "a")
    without = "import sys; sys.modules.update(torch=None, onnx=None); from mvcn_fast._cli.app import main; main()"
    command = [sys.executable, "-c", without, "predict", models["onnx"], *options, "--sort-into", tmp_path / "b"]
    done = subprocess.run([*command, "--csv", tmp_path / "b.csv"], check=True, capture_output=True, text=True)
    found = json.loads(done.stdout)
    assert done.stderr.count(NO_FAMILIARITY) == 1 and ",,," in (tmp_path / "b.csv").read_text().splitlines()[1]
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.pop("predictions") == [pytest.approx(each, abs=1e-3) for each in theirs.pop("predictions")]
        assert ours == {"file": theirs["file"], "familiarity": None, "unknown": None}
    first, second = ({file.relative_to(tmp_path / x) for file in (tmp_path / x).rglob("*")} for x in "ab")
    assert first == second and not (tmp_path / "b/unknown").exists()


def test_the_quick_exit_loses_no_output_and_no_clean_up(mvcn, models, photos, tmp_path):
    script = "import atexit; atexit.register(print, 'cleaned'); from mvcn_fast._cli.app import run; run()"
    command = [sys.executable, "-c", script, "predict", models["folder"], photos, "--csv", tmp_path / "answers.csv"]
    *lines, last = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    assert (lines, last) == (mvcn("predict", models["folder"], photos).splitlines(), "cleaned")
    assert len((tmp_path / "answers.csv").read_text().splitlines()) == 1 + len(lines)


def test_an_earlier_releases_file_predicts_and_is_said_to_hold_features(mvcn, models, photos, tmp_path, warned):
    model = onnx.load(models["onnx"])
    kept = {each.key: each.value for each in model.metadata_props if each.key in ("labels", "preprocessing")}
    onnx.helper.set_model_props(model, {**kept, "familiarity_graph": '"OgA="'})
    onnx.save(model, file := tmp_path / "old.onnx")
    assert mvcn("predict", file, photos, "--json") == mvcn("predict", models["onnx"], photos, "--json")
    assert "features of its training photos" in warned[0]
    assert mvcn("evaluate", file, photos, "--json")["novel"] is None and "which classes are new" in warned[-1]


def test_a_failing_provider_leaves_the_json_whole(mvcn, models, photos, monkeypatch):
    from onnxruntime import InferenceSession

    create, failures = InferenceSession._create_inference_session, [RuntimeError("no such GPU")]

    def failing_once(session, *arguments, **options):
        session._fallback_providers = ["CPUExecutionProvider"]
        if failures:
            raise failures.pop()
        create(session, *arguments, **options)

    monkeypatch.setattr(InferenceSession, "_create_inference_session", failing_once)
    assert mvcn("predict", models["onnx"], photos, "--json") and not failures


def test_what_is_wrong_with_an_onnx_file_is_named(mvcn, models, photos, tmp_path):
    file = tmp_path / "other.onnx"
    assert "does not exist" in mvcn("predict", file, photos, fails=True)
    file.write_bytes(models["onnx"].read_bytes()[:999])
    assert "damaged" in mvcn("predict", file, photos, fails=True)
    model = onnx.load(models["onnx"])
    onnx.helper.set_model_props(model, {})
    onnx.save(model, file)
    assert "mvcn export" in mvcn("predict", file, photos, fails=True)
    assert "device" in mvcn("predict", models["onnx"], photos, "--device", "tpu", fails=True)


@pytest.mark.parametrize("kind", ["folder", "onnx"])
def test_each_photo_is_decoded_once(mvcn, models, photos, monkeypatch, kind):
    decoded, load = [], ImageFile.ImageFile.load

    def counted(image):
        if image.tile:
            decoded.append(image.fp.name)
        return load(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", counted)
    answers = mvcn("predict", models[kind], photos, "--json")
    assert sorted(decoded) == sorted(answer["file"] for answer in answers)


@pytest.mark.parametrize("kind", ["folder", "onnx"])
def test_damage_past_the_header_costs_only_that_photo(mvcn, models, photos, tmp_path, capsys, warned, kind):
    wanted = [
        (each["file"], each["predictions"][0]["label"]) for each in mvcn("predict", models[kind], photos, "--json")
    ]
    Image.effect_noise((200, 200), 60).save(cut := photos / "8/0_cut.jpg")
    cut.write_bytes(cut.read_bytes()[:3000])
    answers = mvcn("predict", models[kind], photos, "--json", "--skip-unreadable")
    assert any("0_cut.jpg" in message for message in warned)
    assert [(each["file"], each["predictions"][0]["label"]) for each in answers] == wanted

    message = mvcn("predict", models[kind], photos, "--json", "--csv", tmp_path / "all.csv", fails=True)
    assert "0_cut.jpg (damaged or truncated)" in message and not (tmp_path / "all.csv").exists()
    assert len(json.loads(capsys.readouterr().out)) == len(wanted)
    assert "0_cut.jpg" in mvcn("predict", models[kind], cut, "--skip-unreadable", fails=True)
