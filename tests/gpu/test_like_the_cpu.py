"""Each thing that users do, on a GPU against the same on the CPU.

Convolutions keep their default on a GPU, TF32, as they do for users.
"""

import pytest
import torch

pytest.importorskip("fastai")

from colours import COLOURS, photo, write_photos
from tiny_models import KINDS, OLD, image_text_folder, transformers_folder

from mvcn_fast import (
    MVCNCallback,
    add_classes,
    classify,
    distil,
    evaluate,
    explain,
    export_onnx,
    keep_classes,
    load_classifier,
    merge_classes,
    novel_learner,
    pretrain_learner,
    remove_classes,
    rename_classes,
    save_classifier,
)
from mvcn_fast._common.devices import without_tf32

pytestmark = pytest.mark.filterwarnings("ignore:.*CUDA is not available")

TINY = {"arch": "resnet12", "size": 16, "model_args": {"widths": (8, 16, 16, 32)}}
PHOTOS = [photo(name, 99) for name in COLOURS]
# Shares of the largest logit. TF32 and float16 keep 11 bits of a value and bfloat16 keeps 8, and a fit adds to that.
SAME_WEIGHTS, SAME_FIT, SAME_FIT_IN_BFLOAT16 = 0.01, 0.03, 0.1


@pytest.fixture(scope="module")
def further(colours, tmp_path_factory):
    """The options for a second backbone and all that it learns from."""
    pytest.importorskip("transformers")
    torch.manual_seed(0)
    second = transformers_folder(tmp_path_factory.mktemp("second"), "Dinov2Model")
    unsorted = tmp_path_factory.mktemp("unsorted")
    for index in range(40):
        photo([*OLD, "007", "white"][index % 5], 200 + index).save(unsorted / f"{index}.png")
    return {"second_backbone": second, "base_data": colours / "old", "unlabelled": unsorted, "revise_old": True}


@pytest.fixture(scope="module")
def more(tmp_path_factory):
    """More photos of an old class, which corrects it, and of an added one, and a further class."""
    return write_photos(tmp_path_factory.mktemp("more"), ["red", "white", "pink"], count=6)


@torch.no_grad()
def logits(learn):
    images = learn.dls.test_dl(PHOTOS, num_workers=0).one_batch()[0]
    return learn.model.eval()(images).as_subclass(torch.Tensor).float().cpu()


def assert_lives_on(learn, device):
    assert {tensor.device.type for tensor in learn.model.state_dict().values()} == {device}


def assert_alike(found, expected, share):
    assert list(found.dls.vocab) == list(expected.dls.vocab)
    wanted = logits(expected)
    torch.testing.assert_close(logits(found), wanted, atol=share * float(wanted.abs().max()), rtol=0)


def assert_saves(learn, device, folder):
    """The folder gives the same scores on the CPU, and saving leaves the model where it was."""
    assert_alike(load_classifier(save_classifier(learn, folder), device="cpu"), learn, SAME_WEIGHTS)
    assert_lives_on(learn, device)


@pytest.mark.parametrize(
    ("recipe", "views", "precision"),
    [("auto", 2, None), ("paper", 2, None), ("auto", None, None), ("auto", 2, "to_fp16"), ("auto", None, "to_bf16")],
)
def test_the_callback_under_fit_one_cycle(base, colours, tmp_path, device, recipe, views, precision):
    def fitted(device, precision):
        torch.manual_seed(0)
        learn = novel_learner(base, colours / "new", views=views, device=device, path=tmp_path)
        (getattr(learn, precision)() if precision else learn).fit_one_cycle(3, cbs=MVCNCallback(recipe))
        return learn

    learn = fitted(device, precision)
    assert_alike(learn, fitted("cpu", None), SAME_FIT_IN_BFLOAT16 if precision == "to_bf16" else SAME_FIT)
    assert learn.predict(photo("white", 9))[2].sum() == pytest.approx(1, abs=1e-2)
    assert_saves(learn, device, tmp_path / "model")


@pytest.mark.parametrize("kind", ["timm", "timm backbone", "transformers folder", "vision_learner on timm"])
@without_tf32()  # random weights magnify its rounding
def test_adding_to_each_kind_of_model(colours, tmp_path, device, kind):
    if "transformers" in kind:
        pytest.importorskip("transformers")
    torch.manual_seed(0)
    model, options = KINDS[kind](colours / "old", tmp_path)
    learn, on_cpu = (add_classes(model, colours / "new", device=each, **options) for each in (device, "cpu"))
    assert_alike(learn, on_cpu, SAME_FIT)
    assert learn.report.estimated_base_loss == pytest.approx(on_cpu.report.estimated_base_loss, abs=1)
    assert_saves(learn, device, tmp_path / "model")


def test_a_learner_is_a_base_for_either_device(base, colours, device):
    first, on_cpu = (add_classes(base, colours / "new", device=each) for each in (device, "cpu"))
    expected = add_classes(on_cpu, colours / "later", device="cpu")
    for each in {device, "cpu"}:
        learn = add_classes(first, colours / "later", device=each)
        assert_lives_on(learn, each)
        assert_alike(learn, expected, SAME_FIT)
    assert_lives_on(first, device)


def test_a_second_backbone_with_old_and_unlabelled_photos(base, further, more, colours, tmp_path, device):
    learn, on_cpu = (add_classes(base, colours / "new", device=each, **further) for each in (device, "cpu"))
    assert_alike(learn, on_cpu, SAME_FIT)
    assert learn.report.measured_base_loss == on_cpu.report.measured_base_loss
    assert_saves(learn, device, tmp_path / "model")
    later = [add_classes(tmp_path / "model", more, extend=True, device=each) for each in (device, "cpu")]
    assert_alike(*later, SAME_FIT)
    assert_alike(*(merge_classes(each, ["white", "pink"], "pale") for each in later), SAME_FIT)


def test_extending_and_correcting(grown, more, colours, tmp_path, device):
    options = {"extend": True, "base_data": colours / "old"}
    learn, on_cpu = (add_classes(grown, more, device=each, **options) for each in (device, "cpu"))
    assert_alike(learn, on_cpu, SAME_FIT)
    assert [note.split()[0] for note in learn.report.changes] == ["white", "red:"]
    assert_saves(learn, device, tmp_path / "model")


@pytest.mark.parametrize(
    ("edit", "arguments"),
    [
        (remove_classes, ["white"]),
        (keep_classes, [["red", "007"]]),
        (rename_classes, [{"007": "yellow"}]),
        (merge_classes, [["007", "white"], "light"]),
        (merge_classes, [["blue", "white"], "cold"]),
    ],
)
def test_edits(grown, device, edit, arguments):
    learn = edit(load_classifier(grown, device=device), *arguments)
    assert_lives_on(learn, device)
    assert_alike(learn, edit(grown, *arguments, device="cpu"), SAME_WEIGHTS)


def test_classify_and_evaluate(base, grown, tmp_path, device):
    known, folders = PHOTOS[:4], write_photos(tmp_path, [*OLD, "007", "white"], count=6)
    expected = classify(grown, known, device="cpu")
    scores = evaluate(grown, folders, before=base, device="cpu")
    assert scores.remembered == 8 and scores.mean > 40  # chance is 20
    for model in (grown, load_classifier(grown, device=device)):
        found = classify(model, known, device=device)
        assert list(found.label) == list(expected.label)
        assert list(found.probability) == pytest.approx(list(expected.probability), abs=0.02)
        assert list(found.familiarity) == pytest.approx(list(expected.familiarity), abs=0.05, nan_ok=True)
        assert evaluate(model, folders, before=base, device=device).details() == scores.details()


def test_one_network_flags_alike(base, tmp_path, device):
    new, old = write_photos(tmp_path / "new", ["007", "white"], 12), write_photos(tmp_path / "old", OLD, 12)
    models = {each: add_classes(base, new, base_data=old, device=each) for each in (device, "cpu")}
    found, expected = (classify(models[each], PHOTOS, device=each).familiarity for each in (device, "cpu"))
    assert expected.notna().all() and list(found) == pytest.approx(list(expected), abs=0.05)


def test_evaluate_leaves_out_photos_that_another_device_taught(colours, tmp_path, device):
    """In a deep network, TF32 moves a photo's features further than storing them does."""
    torch.manual_seed(0)
    deep, options = KINDS["torchvision"](colours / "old", tmp_path)
    mixed = write_photos(tmp_path / "mixed", ["007", "white"], count=5)
    for teaching, scoring in {("cpu", device), (device, "cpu")}:
        learn = add_classes(deep, colours / "new", views=1, size=64, device=teaching, **options)
        scores = evaluate(save_classifier(learn, tmp_path / teaching), mixed, device=scoring)
        assert scores.remembered == 8 and [row["photos"] for row in scores.classes] == [1, 1]


def test_explaining(grown, colours, device):
    found, expected = (explain(grown, PHOTOS[3], colours / "new", device=each)[0][0] for each in (device, "cpu"))
    assert found["label"] == expected["label"] == "007" and len(found["alike"]) == 3
    assert found["probability"] == pytest.approx(expected["probability"], abs=0.02)


@pytest.mark.filterwarnings("ignore:This model cannot tell")
@pytest.mark.parametrize("is_second", [False, True], ids=["as the base", "as a second backbone"])
def test_class_names_and_descriptions(base, colours, tmp_path, device, is_second):
    pytest.importorskip("transformers")
    torch.manual_seed(0)
    whole = image_text_folder(tmp_path / "whole")
    model, options = (base, {"second_backbone": whole, "base_data": colours / "old"}) if is_second else (whole, {})
    options["descriptions"] = {"007": "yellow", "lilac": "a pale purple"}  # which has no photo
    learn, on_cpu = (add_classes(model, colours / "new", device=each, **options) for each in (device, "cpu"))
    assert "lilac" in learn.dls.vocab and learn.report.names_trust == pytest.approx(on_cpu.report.names_trust, abs=0.05)
    assert_alike(learn, on_cpu, SAME_FIT)
    assert_saves(learn, device, tmp_path / "model")
    assert_alike(*(rename_classes(each, {"white": "snow"}) for each in (learn, on_cpu)), SAME_FIT)
    further = tmp_path / "model", colours / "later"
    assert_alike(*(add_classes(*further, second_backbone=whole, device=each) for each in (device, "cpu")), SAME_FIT)


@pytest.mark.parametrize("is_own", [True, False], ids=["into its first backbone", "into another network"])
def test_distilling_and_resuming(base, further, colours, tmp_path, device, is_own):
    """Training magnifies rounding, so the student is held to its teacher's answers, and not to the CPU's weights."""
    names = [*OLD, "007", "white"]
    teacher = add_classes(base, colours / "new", device=device, **further)
    photos = [photo(name, 300 + index) for name in names for index in range(14)]
    options = {"arch": None if is_own else str(base), "epochs": 2, "checkpoint": tmp_path / "checkpoint"}
    student = distil(teacher, photos, device=device, **options)
    assert student.report.agreement > 80 and not student.report.unshown
    assert list(classify(student, [photo(name, 99) for name in names]).label) == names
    assert_saves(student, device, tmp_path / "model")
    assert_lives_on(teacher, device)
    assert_alike(distil(teacher, photos, device=device, **options), student, SAME_WEIGHTS)


def test_the_default_device_is_the_gpu(grown, device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    assert_lives_on(load_classifier(grown), device)


def test_onnx_and_pickle_exports(base, colours, tmp_path, device):
    onnxruntime = pytest.importorskip("onnxruntime")
    learn = add_classes(base, colours / "new", device=device)
    export_onnx(learn, tmp_path / "model.onnx")
    learn.export(tmp_path / "model.pkl")
    assert_lives_on(learn, device)

    images, wanted = learn.dls.test_dl(PHOTOS).one_batch()[0].cpu().numpy(), logits(learn)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    found = torch.from_numpy(session.run(["logits"], {"images": images})[0])
    torch.testing.assert_close(found, wanted, atol=SAME_WEIGHTS * float(wanted.abs().max()), rtol=0)
    assert_alike(load_classifier(tmp_path / "model.pkl", trust_pickle=True, device="cpu"), learn, SAME_WEIGHTS)


def test_saving_after_pretraining_and_adding_to_the_result(colours, tmp_path, device):
    learn = pretrain_learner(colours / "old", device=device, path=tmp_path, **TINY)
    learn.fit_sgd(3, 0.05, checkpoint=tmp_path / "checkpoint")
    assert_saves(learn, device, tmp_path / "model")
    assert_alike(*(add_classes(learn, colours / "new", device=each) for each in (device, "cpu")), SAME_FIT)


def test_the_commands_from_pretraining_to_predicting(colours, tmp_path, mvcn, device):
    model, added = tmp_path / "model", tmp_path / "added"
    training = ["--arch", "test_resnet", "--size", 32, "--epochs", 2]
    mvcn("pretrain", colours / "old", *training, "-o", model, "--device", device)
    assert mvcn("add", model, colours / "new", "-o", added, "--device", device, "--json")["classes"] == 5

    def probabilities(device):
        rows = mvcn("predict", added, colours / "new", "-k", 5, "--device", device, "--json")
        return {(row["file"], each["label"]): each["probability"] for row in rows for each in row["predictions"]}

    assert probabilities(device) == pytest.approx(probabilities("cpu"), abs=0.02)


def test_the_benchmark_command(base, colours, tmp_path, mvcn, device):
    def means(device, name, *options):
        data = ["--base", colours / "old", "--novel", colours / "new", "--cache", tmp_path / name, "--device", device]
        episodes = ["--ways", 2, "--shots", 2, "--queries", 2, "--episodes", 3, "-m", "auto,paper"]
        found = mvcn("benchmark", base, *data, *episodes, *options, "--json")
        assert found["setup"]["device"] == (torch.cuda.get_device_name() if device == "cuda" else device)
        return {row["method"]: row["mean"] for row in found["results"]}

    found = means(device, "cache", "-o", tmp_path / "results")
    assert found == pytest.approx(means("cpu", "own cache")) and found["auto"] > 40  # chance is 20
    assert (tmp_path / "results/weights.png").is_file()
