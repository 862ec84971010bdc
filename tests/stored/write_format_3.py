"""Writes the samples of format 3 that are not stored yet. A stored one is never written again.

PYTHONPATH=tests/backbones python tests/stored/write_format_3.py
"""

import json
import os
from pathlib import Path
from tempfile import mkdtemp

import tiny_models as tiny
from colours import write_photos
from fastai.vision import all as vision
from stored_models import probabilities

from mvcn_fast import MVCNCallback, add_classes, exports, novel_learner, pretrain_learner, save_classifier

STORED = Path(__file__).resolve().with_name("format_3")
os.chdir(mkdtemp())
old, new = write_photos(Path("old"), tiny.OLD), write_photos(Path("new"), ["007", "café, au lait"])
red, unsorted = write_photos(Path("red"), ["red"], 6), write_photos(Path("unsorted"), ["white", "pink"])


def on_timm():
    learn = add_classes(tiny.timm_model(), new, vocab=tiny.OLD, base_data=old, balance=0.25, seed=3)
    return add_classes(learn, red, extend=True, revise_old=False, seed=3)


def two_backbones():
    second, described = tiny.image_text_folder(Path("second")), {"007": "a yellow card"}
    further = {"second_backbone": second, "base_data": old, "unlabelled": unsorted, "descriptions": described}
    return add_classes(tiny.layers(), new, vocab=tiny.OLD, transform=tiny.TO_TENSOR, **further)


def both_inputs():
    network = vision.nn.Sequential(vision.nn.Conv2d(3, 4, 3), *tiny.layers()[1:])
    small = {"vocab": tiny.OLD, "transform": tiny.TO_SMALL_TENSOR}
    return add_classes(network, new, second_backbone=tiny.image_text_folder(Path("second")), **small)


def headless():
    return add_classes(tiny.transformers_folder(Path("dino"), "Dinov2Model"), new)


def with_callback():
    learn = novel_learner(tiny.vision_learner(old), new, cbs=MVCNCallback("paper", linear_steps=2))
    learn.fit(2)
    return learn


def own_learner():
    dls = novel_learner(tiny.layers(), new, vocab=tiny.OLD, transform=tiny.TO_TENSOR).dls  # fastai's hold bytecode
    learn = vision.Learner(dls, vision.nn.Sequential(*tiny.layers()[:-1], vision.nn.Linear(36, 5)))
    learn.fit(2, cbs=MVCNCallback(n_base=3))
    return learn


SAMPLES = {
    "timm": on_timm,
    "two_backbones": two_backbones,
    "both_inputs": both_inputs,
    "headless": headless,
    "no_statistics": lambda: add_classes(
        tiny.layers(), new, vocab=tiny.OLD, transform=tiny.TO_TENSOR, keep_statistics=False
    ),
    "timm.pkl": on_timm,
    "two_backbones.pkl": two_backbones,
    "both_inputs.pkl": both_inputs,
    "headless.pkl": headless,
    "with_callback.pkl": with_callback,
    "own_learner.pkl": own_learner,
    "pretrained.pkl": lambda: pretrain_learner(old, "resnet12", size=16, model_args={"widths": (4, 4, 4, 4)}),
}

STORED.mkdir(exist_ok=True)
if not (kinds := STORED / "kinds.txt").exists():
    kinds.write_text("".join(f"{kind}\n" for kind in sorted(exports._HOMES)))
for name, make in SAMPLES.items():
    if not (STORED / name).exists():
        vision.set_seed(0)
        learn = make()
        learn.export(STORED / name) if name.endswith(".pkl") else save_classifier(learn, STORED / name)
        expected = {
            "labels": list(learn.dls.vocab),
            "probabilities": probabilities(learn).double().round(decimals=6).tolist(),
        }
        (STORED / f"{name}.json").write_text(json.dumps(expected) + "\n")
