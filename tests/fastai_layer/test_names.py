"""Class names and descriptions, with a model of images and text."""

import json
import re

import pytest
import torch

pytest.importorskip("fastai")
pytest.importorskip("transformers")

from colours import COLOURS, photo, write_photos
from tiny_models import OLD, TO_TENSOR, image_text_folder, layers, timm_model

from mvcn_fast import (
    Classifier,
    MVCNError,
    add_classes,
    classify,
    load_classifier,
    merge_classes,
    remove_classes,
    rename_classes,
    save_classifier,
)
from mvcn_fast._backbones.features import AFRESH
from mvcn_fast._backbones.text_encoder import TextEncoder

pytestmark = pytest.mark.filterwarnings("ignore:This model cannot tell")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    torch.manual_seed(0)
    return image_text_folder(tmp_path_factory.mktemp("whole"))


@pytest.fixture(scope="module")
def base(colours, tmp_path_factory):
    """It knows the old colours."""
    torch.manual_seed(0)
    model = add_classes(layers()[:-1], colours / "old", vocab=[], transform=TO_TENSOR, device="cpu").model
    return save_classifier(load_classifier(model, vocab=OLD, transform=TO_TENSOR), tmp_path_factory.mktemp("base"))


@pytest.fixture
def knows_colours(whole, monkeypatch):
    """Random weights know no word. This text half embeds one that ends in a colour as a photo of that colour."""
    backbone, usual = Classifier.load(whole), TextEncoder.__call__
    rows = dict(zip(COLOURS, AFRESH.features(backbone.backbones, [photo(name, 50) for name in COLOURS]), strict=True))

    def embed(encoder, prompts):
        pairs = zip(prompts, usual(encoder, prompts), strict=True)
        return torch.stack([rows.get(re.split("[ _-]", prompt.lower())[-1], row) for prompt, row in pairs])

    monkeypatch.setattr(TextEncoder, "__call__", embed)


def opened(model):
    return Classifier.load(model, device="cpu")


def described(model):
    classes = opened(model).classes
    return {classes.names[row]: text for row, text in classes.descriptions.items()}


def answers(model, *names):
    return list(classify(model, [photo(name, 99) for name in names]).label)


def test_names_are_used_by_default_for_old_and_new_classes(base, whole, colours, knows_colours):
    options = {"second_backbone": whole, "base_data": colours / "old"}
    named, unnamed = (add_classes(base, colours / "new", use_names=each, **options) for each in (None, False))
    assert (
        named.report.names_trust > 0.5
        and named.report.names_gain is not None
        and "names count" not in str(named.report)
    )
    assert unnamed.report.names_trust is None and "class names" not in str(unnamed.report)
    assert ((opened(named).head.weight - opened(unnamed).head.weight).norm(dim=1) > 0.1).all()
    assert answers(named, *OLD, "007", "white") == [*OLD, "007", "white"]


@pytest.mark.parametrize("statistics", ["--statistics", "--no-statistics"])
def test_no_names_lasts_and_needs_no_text_half(base, whole, colours, tmp_path, mvcn, statistics):
    in_place = ["-o", tmp_path, "--overwrite", "--json"]
    mvcn("add", base, colours / "new", "--second-backbone", whole, "--no-names", statistics, *in_place)
    assert mvcn("add", tmp_path, colours / "later", *in_place)["names_trust"] is None
    again = ["--extend", "--names", "--second-backbone", whole]
    assert mvcn("add", tmp_path, colours / "later", *again, *in_place)["names_trust"] is not None


def test_a_description_stands_for_the_name_through_every_change(base, whole, colours, tmp_path, knows_colours):
    words = {"007": "a yellow", "red": "a deep red"}
    learn = add_classes(base, colours / "new", second_backbone=whole, descriptions=words)
    model = save_classifier(rename_classes(learn, {"007": "pink", "red": "SKU-1"}), tmp_path / "model")
    assert described(model) == {"pink": "a yellow", "SKU-1": "a deep red"}
    torch.testing.assert_close(tuple(opened(model).head), tuple(opened(learn).head), atol=0, rtol=0)
    assert not torch.allclose(opened(rename_classes(learn, {"white": "pink"})).head.weight, opened(learn).head.weight)

    learn.export(tmp_path / "model.pkl")
    assert described(load_classifier(tmp_path / "model.pkl", trust_pickle=True)) == words
    assert described(remove_classes(learn, "blue")) == words
    assert described(merge_classes(learn, ["white"], into="007")) == words
    assert described(merge_classes(learn, ["007", "white"], into="pale")) == {"red": "a deep red"}


def test_a_vocabulary_over_a_saved_folder_keeps_descriptions_and_reads_the_new_names(base, whole, colours, tmp_path):
    learn = add_classes(base, colours / "new", second_backbone=whole, descriptions={"007": "a yellow"})
    given = add_classes(
        save_classifier(learn, tmp_path), colours / "later", vocab=[*OLD, "gold", "snow"], second_backbone=whole
    )
    renamed = add_classes(rename_classes(learn, {"007": "gold", "white": "snow"}), colours / "later")
    assert described(given) == {"gold": "a yellow"}
    torch.testing.assert_close(opened(given).memory.names, opened(renamed).memory.names)


@pytest.mark.parametrize("misspelt", ["whi-te", "0 0-7"])
def test_a_description_under_a_misspelt_label_adds_no_second_class(base, whole, colours, misspelt):
    with pytest.raises(MVCNError, match=f"almost like another: .{misspelt}. beside"):
        add_classes(base, colours / "new", second_backbone=whole, descriptions={misspelt: "pale"})


def test_a_class_from_a_description_is_untested_until_it_has_photos(
    base, whole, colours, tmp_path, mvcn, knows_colours
):
    model, table = tmp_path / "model", tmp_path / "words.csv"
    table.write_text('label,description\nSKU-7,"a bright, plain pink"\n')
    printed = mvcn("add", base, "--descriptions", table, "--second-backbone", whole, "-o", model)
    assert ["SKU-7", "0", "untested"] in map(str.split, printed.splitlines())
    assert answers(model, *OLD, "pink") == [*OLD, "SKU-7"]
    in_python = add_classes(base, second_backbone=whole, descriptions={"SKU-7": "a bright, plain pink"})
    torch.testing.assert_close(tuple(opened(in_python).head), tuple(opened(model).head))
    assert "SKU-7  a bright, plain pink" in mvcn("info", model)
    assert [each["description"] for each in mvcn("info", model, "--json")["classes"]][2:] == [
        None,
        "a bright, plain pink",
    ]

    assert add_classes(model, colours / "new", second_backbone=whole).report.untested == ["SKU-7"]
    (write_photos(tmp_path / "data", ["pink"]) / "pink").rename(tmp_path / "data/SKU-7")
    report = add_classes(model, tmp_path / "data", extend=True).report
    assert not report.untested and report.estimated_accuracy["SKU-7"] is not None


def test_such_a_model_is_a_base_with_or_without_photos(whole, colours, tmp_path, knows_colours):
    learn = add_classes(whole, descriptions={"A": "red", "B": "blue"})
    assert learn.report.untested == ["A", "B"] and answers(learn, "red", "blue") == ["A", "B"]
    later = add_classes(save_classifier(learn, tmp_path), colours / "new", second_backbone=whole, balance=0.0)
    assert answers(later, "red", "blue", "007", "white") == ["A", "B", "007", "white"]
    assert later.report.names_trust > 0.5 and "--second-backbone" not in str(later.report)


def test_only_a_new_name_needs_the_text_half(base, whole, colours, tmp_path, mvcn):
    model = tmp_path / "model"
    mvcn("add", base, colours / "new", "--second-backbone", whole, "-o", model)
    assert not any(b"text_model" in file.read_bytes() for file in model.rglob("*.safetensors"))
    assert answers(model, "white") == ["white"]
    mvcn("add", model, write_photos(tmp_path / "more", ["white", "red"], 6), "--extend", "-o", model, "--overwrite")
    mvcn("remove", model, "007", "-o", model, "--overwrite")
    add = ["add", model, colours / "later", "-o", model, "--overwrite"]
    assert "give the whole model again" in mvcn(*add, fails=True)
    mvcn(*add, "--second-backbone", whole)
    assert json.loads((model / "config.json").read_text())["label_names"] == [*OLD, "white", "pink"]


@pytest.mark.parametrize("edit", [["rename", "white", "snow"], ["merge", "white", "007", "--into", "snow"]])
def test_an_edit_takes_the_options_that_its_error_advises(base, whole, colours, tmp_path, mvcn, edit):
    Classifier.load(base).add(colours / "new", second_backbone=whole).save(model := tmp_path / "model")
    command = [edit[0], model, *edit[1:], "-o"]
    advice = mvcn(*command, tmp_path / "named", fails=True)
    assert "--second-backbone" in advice and "--no-names" in advice
    mvcn(*command, tmp_path / "named", "--second-backbone", whole)
    mvcn(*command, tmp_path / "unnamed", "--no-names")
    named, unnamed = opened(tmp_path / "named"), opened(tmp_path / "unnamed")
    assert "snow" in named.classes == unnamed.classes
    assert named.memory.names.any(1).all() and unnamed.memory.names is None


def test_descriptions_that_cannot_work_are_refused(base, whole, colours):
    for options, message in [
        ({"second_backbone": None}, "need a model of images and text"),
        ({"second_backbone": timm_model(0)}, "need a model of images and text"),
        ({"use_names": False}, "no photo of rose.*switched off"),
        ({"descriptions": {"rose": " "}}, "both a label and some words"),
        ({"descriptions": ["rose"]}, "maps labels to text"),
    ]:
        with pytest.raises(MVCNError, match=message):
            add_classes(
                base, colours / "new", **{"second_backbone": whole, "descriptions": {"rose": "pink"}, **options}
            )
