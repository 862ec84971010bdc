"""The files that `mvcn export` writes, and what takes them."""

import io
import json
import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image
from torchvision.transforms.functional import to_tensor

from mvcn_fast import (
    Classifier,
    MVCNError,
    add_classes,
    classify,
    evaluate,
    export_onnx,
    load_classifier,
    save_classifier,
)
from mvcn_fast._onnx.agreement import shown_agreement, split_photos
from mvcn_fast._photos.answers import NO_FAMILIARITY
from mvcn_fast._photos.digests import digest_of
from mvcn_fast._photos.images import open_image

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
onnx_int8 = pytest.importorskip("mvcn_fast._onnx.int8")


@pytest.fixture(scope="module")
def folder(digit_model, digit_folders, tmp_path_factory):
    learn = add_classes(digit_model, digit_folders / "novel/train", device="cpu")
    return save_classifier(learn, tmp_path_factory.mktemp("export") / "model")


@pytest.fixture(scope="module")
def plain(folder):
    export_onnx(load_classifier(folder), file := folder.with_suffix(".onnx"))
    return file


@pytest.fixture(scope="module")
def held_out(digit_folders):
    return [digit_folders / "novel/valid", digit_folders / "base/valid"]


def test_a_default_file_holds_the_network_and_nothing_of_the_photos(folder, plain):
    onnx.checker.check_model(model := onnx.load(plain), full_check=True)
    assert [output.name for output in model.graph.output] == ["logits"]
    assert sum(len(each.value) for each in model.metadata_props) < 1000
    weights = sum(each.numel() for each in load_classifier(folder).model.parameters())
    assert sum(np.prod(each.dims) for each in model.graph.initializer) <= weights


def test_a_folder_to_hand_on_answers_alike_without_the_memory(mvcn, folder, held_out, tmp_path):
    assert "reveals which" in mvcn("export", folder, "-o", shared := tmp_path / "shared")
    assert "reveals which" in (shared / "README.md").read_text(encoding="utf-8")
    assert len(list(shared.iterdir())) == len(list(folder.iterdir())) - 1
    assert evaluate(shared, held_out) == evaluate(folder, held_out)
    assert "erase" in mvcn("export", folder, "-o", folder, "--overwrite", fails=True)
    assert "NAME.onnx" in mvcn("export", folder, "-o", tmp_path / "other", "--standalone", fails=True)


def test_familiarity_is_refused_where_the_model_cannot_tell(mvcn, folder, tmp_path):
    message = mvcn("export", folder, "-o", tmp_path / "model.onnx", "--familiarity", fails=True)
    assert NO_FAMILIARITY in message and "show none of its old classes" in message


def test_evaluate_and_classify_take_the_file(mvcn, folder, plain, digit_model, held_out):
    assert evaluate(plain, held_out, before=digit_model).before == evaluate(folder, held_out, before=digit_model).before
    result = mvcn("evaluate", folder, *held_out, "--before", plain, "--json")
    assert result["before"]["forgetting"] == 0 and result["novel"] == evaluate(plain, held_out).novel
    with pytest.warns(UserWarning, match="cannot tell"):
        frame = classify(plain, held_out[0])
    assert frame.familiarity.isna().all() and frame.unknown.isna().all() and frame[frame.unknown].empty
    assert list(frame.probability) == pytest.approx(list(classify(folder, held_out[0]).probability), abs=1e-3)


@pytest.mark.parametrize("tool", ["optimised", "ort format", "fixed batch", "half precision", "dynamic quantiser"])
def test_a_file_that_onnxruntimes_tools_rewrote_still_knows_its_classes(plain, held_out, tmp_path, tool):
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from onnxruntime.tools.onnx_model_utils import make_dim_param_fixed
    from onnxruntime.transformers.float16 import convert_float_to_float16

    file, model = tmp_path / ("model.ort" if tool == "ort format" else "model.onnx"), onnx.load(plain)
    if tool == "fixed batch":
        make_dim_param_fixed(model.graph, "batch", 3)
        onnx.save(model, file)
    elif tool == "half precision":
        onnx.save(convert_float_to_float16(model), file)
    elif tool == "dynamic quantiser":
        quantize_dynamic(plain, file, weight_type=QuantType.QUInt8)
    else:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(file)
        onnxruntime.InferenceSession(plain, options)
    assert evaluate(file, held_out) == pytest.approx(evaluate(plain, held_out), abs=6)


def odd_photos(digit):
    """The bytes of files that `convert("RGB")` reads otherwise than the model does."""
    grey = digit.convert("L")
    wide = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    (turned := Image.Exif())[ExifTags.Base.Orientation] = 6
    for image, kind, options in [
        (wide, "PNG", {}),
        (wide, "PNG", {"transparency": 0}),
        (wide, "PNG", {"exif": turned}),
        (wide, "TIFF", {}),
        (wide, "PPM", {}),
        (Image.merge("RGBA", [grey] * 4), "PNG", {}),
        (Image.merge("LA", [grey] * 2), "PNG", {}),
        (grey.convert("P"), "PNG", {"transparency": 0}),
        (digit, "PNG", {"transparency": (0, 0, 0)}),
        (digit, "JPEG", {"exif": turned}),
    ]:
        image.save(file := io.BytesIO(), kind, **options)
        yield file.getvalue()


def test_a_standalone_file_needs_onnxruntime_alone(mvcn, folder, held_out, tmp_path, monkeypatch):
    mvcn("export", folder, "-o", file := tmp_path / "standalone.onnx", "--standalone", "--opset", 18)
    session, photo = onnxruntime.InferenceSession(file), Image.open(next(held_out[0].glob("8/*"))).convert("RGB")
    for each in (photo, photo.resize((301, 200)), photo.resize((3, 3000))):
        (found,) = session.run(None, {"photo": np.asarray(each)})
        wanted = classify(folder, each, probabilities=True)[list("0123456789")].iloc[0]
        np.testing.assert_allclose(found, wanted, atol=0.02)
    assert evaluate(file, held_out) == pytest.approx(evaluate(folder, held_out), abs=2)
    assert "opset 18" in mvcn("export", folder, "-o", file, "--standalone", "--opset", 17, fails=True)

    manual = (Path(__file__).parents[2] / "docs/onnx.md").read_text(encoding="utf-8")
    (snippet,), model = re.findall(r"```python\n(.*?)```", manual, re.DOTALL), Classifier.load(folder)
    monkeypatch.chdir(tmp_path)
    deep = io.BytesIO()
    Image.fromarray(np.asarray(photo.convert("L")).astype(np.uint16) << 6).save(deep, "PNG")
    for content in odd_photos(photo):
        Path("new.jpg").write_bytes(content)
        exec(snippet, found := {})
        np.testing.assert_array_equal(found["photo"], open_image(content))
        wanted = model.predict(content, probabilities=True)[found["labels"]].iloc[0]
        np.testing.assert_allclose(found["probabilities"], wanted, atol=0.02)

    (graph := onnx.load(file)).metadata_props.add(key="pixel_bits", value="14")
    onnx.save(graph, file)
    Path("new.jpg").write_bytes(deep.getvalue())
    exec(snippet, found := {})
    np.testing.assert_array_equal(found["photo"], photo.convert("L").convert("RGB"))


def test_int8_says_how_often_it_agrees(mvcn, folder, plain, held_out, digit_folders, tmp_path):
    command = ["export", folder, "-o", file := tmp_path / "model.onnx", "--opset", 17, "--int8"]
    written = mvcn(*command, photos := digit_folders / "base/train", "--json")
    assert written["int8_photos"] == (len(list(photos.glob("*/*"))) + 1) // 2 and written["int8_agreement"] > 90
    assert file.stat().st_size < 0.5 * plain.stat().st_size and onnx.load(file).opset_import[0].version == 17
    assert evaluate(file, held_out) == pytest.approx(evaluate(plain, held_out), abs=6)
    assert "at least 60 photos" in mvcn(*command, digit_folders / "novel/train/7", fails=True)


def test_an_int8_model_that_answers_otherwise_is_not_written(folder, digit_folders, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_int8, "_rounded", np.negative)
    with pytest.raises(MVCNError, match="keeps its answer for only"):
        export_onnx(load_classifier(folder), tmp_path / "model.onnx", int8=digit_folders / "base/train")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("count", "changed", "refusal"),
    [(30, 0, None), (30, 1, "more photos"), (200, 12, None), (200, 13, "more photos"), (200, 30, "written: export")],
)
def test_int8_needs_a_lower_bound_of_90_percent(count, changed, refusal):
    full = [at % 3 for at in range(count)]
    small = [9] * changed + full[changed:]
    with pytest.raises(MVCNError, match=refusal) if refusal else nullcontext():
        assert shown_agreement(full, small) == 100 * (count - changed) / count


def test_copies_taught_photos_and_photos_of_one_class_show_no_agreement():
    photos = [Image.new("L", (4, 4), level) for level in range(60)]
    assert [len(part) for part in split_photos(photos, ())] == [30, 30]
    for given, taught in [(photos[1:] * 2, ()), (photos, [digest_of(photos[0])])]:
        with pytest.raises(MVCNError, match="these are 59, without"):
            split_photos(given, taught)
    with pytest.raises(MVCNError, match="get one class"):
        shown_agreement([0] * 50, [0] * 50)


def test_rounding_keeps_each_kernels_sum():
    weight = np.random.default_rng(0).normal(size=(4, 5, 3, 3)).astype(np.float32)
    step = abs(weight).max((1, 2, 3), keepdims=True) / 64
    errors = (rounded := onnx_int8._rounded(weight) / step) - weight / step
    np.testing.assert_allclose(rounded, rounded.round(), atol=1e-4)
    assert abs(errors).max() < 1 and abs(errors.sum((2, 3))).max() <= 0.501


def test_a_resize_without_antialiasing_is_not_passed_off_as_pillows(tmp_path):
    def transform(image):
        return F.interpolate(to_tensor(image)[None], (32, 32), mode="bilinear", antialias=False)[0]

    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 2))
    learn, file = load_classifier(network, vocab="ab", transform=transform), tmp_path / "model.onnx"
    with pytest.raises(MVCNError, match="cannot repeat"):
        export_onnx(learn, file, standalone=True)
    with pytest.warns(UserWarning, match="cannot describe"):
        export_onnx(learn, file)
    with pytest.raises(MVCNError, match="own transforms"):
        classify(file, Image.new("RGB", (9, 9)))


def test_a_centre_that_rounds_down_is_followed(tmp_path):
    """As the processors of transformers crop."""

    def transform(image):
        scaled = image.resize([int(36 * side / min(image.size)) for side in image.size], Image.Resampling.BILINEAR)
        left, top = ((side - 32) // 2 for side in scaled.size)
        return to_tensor(scaled.crop((left, top, left + 32, top + 32)))

    learn = load_classifier(timm.create_model("test_resnet", num_classes=2), vocab="ab", transform=transform)
    with pytest.warns(UserWarning, match="mvcn repeats them exactly"):
        export_onnx(learn, file := tmp_path / "model.onnx")
    metadata = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["exact_inputs"])["steps"][0]["round_down"]
