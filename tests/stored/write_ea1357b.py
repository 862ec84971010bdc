"""How the exports of format 2, and the folder with a past, were written by commit ea1357b. It runs there alone."""

import json
import os
import sys
from pathlib import Path
from tempfile import mkdtemp

import tiny_models as tiny
from colours import COLOURS, photo, write_photos
from fastai.vision import all as vision

from mvcn_fast import MVCNCallback, add_classes, merge_classes, novel_learner, pretrain_learner, save_classifier

STORED = Path(sys.argv[1]).resolve()
os.chdir(mkdtemp())
old, new = write_photos(Path("old"), tiny.OLD), write_photos(Path("new"), ["007", "café, au lait"])
white, red = write_photos(Path("white"), ["white"]), write_photos(Path("red"), ["red"])


def with_callback():
    learn = novel_learner(tiny.timm_model(), new, vocab=tiny.OLD, cbs=MVCNCallback())
    learn.fit(2)
    return learn


def two_backbones():
    second = tiny.transformers_folder(Path("second"), "Dinov2Model")
    further = {"base_data": old, "unlabelled": write_photos(Path("unsorted"), COLOURS, 8), "revise_old": True}
    return add_classes(tiny.timm_model(), new, vocab=tiny.OLD, second_backbone=second, **further)


def with_a_past():
    learn = add_classes(add_classes(tiny.timm_model(), new, vocab=tiny.OLD), white)
    return merge_classes(add_classes(learn, red, extend=True), ["blue", "green"], into="cold")


SAMPLES = {
    "with_callback": with_callback,
    "two_backbones": two_backbones,
    "corrected": lambda: add_classes(
        add_classes(tiny.layers(), new, vocab=tiny.OLD, transform=tiny.TO_TENSOR), red, extend=True
    ),
    "backbone": lambda: add_classes(tiny.transformers_folder(Path("dino"), "Dinov2Model"), new),
    "vision_learner": lambda: add_classes(tiny.vision_learner(old), new, "paper"),
    "pretrained": lambda: pretrain_learner(old, "test_resnet", size=32, model_args=tiny.SMALL),
    "with_a_past": with_a_past,
}
expected = {}
for name, make in SAMPLES.items():
    vision.set_seed(0)
    learn = make()
    save_classifier(learn, STORED / name) if name == "with_a_past" else learn.export(STORED / f"{name}.pkl")
    found = [[round(p, 6) for p in learn.predict(photo(colour, 99))[2].tolist()] for colour in COLOURS]
    expected[name] = {"labels": list(learn.dls.vocab), "probabilities": found}
(STORED / "expected.json").write_text(json.dumps(expected) + "\n")
