"""Writes the samples of format 2 that are not stored yet. A stored one is never written again.

PYTHONPATH=tests/model python tests/stored/write_format_2.py
"""

import json
import os
from pathlib import Path
from tempfile import mkdtemp

import tiny_models as tiny
from colours import COLOURS, photo, write_photos
from fastai.vision import all as vision
from torchvision import models

from mvcn_fast import add_classes, save_classifier

STORED = Path(__file__).resolve().with_name("format_2")
os.chdir(mkdtemp())
old, new = write_photos(Path("old"), tiny.OLD), write_photos(Path("new"), ["007", "café, au lait"])


def presized():
    return tiny.loaders(old, vision.Resize(48, "pad"), vision.aug_transforms(size=32, min_scale=0.75))


SAMPLES = {
    "transformers": lambda: add_classes(tiny.transformers_folder(Path("vit")), new),
    "transformers_backbone": lambda: add_classes(tiny.transformers_folder(Path("dino"), "Dinov2Model"), new),
    "vision_learner_timm": lambda: add_classes(tiny.vision_learner(old, dls=presized()), new),
    "vision_learner_torchvision": lambda: add_classes(tiny.vision_learner(old, models.shufflenet_v2_x0_5, cut=3), new),
    "torchvision": lambda: add_classes(tiny.shortened_torchvision_model(), new, vocab=tiny.OLD),
    "two_backbones": lambda: add_classes(
        tiny.timm_model(),
        new,
        vocab=tiny.OLD,
        second_backbone=tiny.transformers_folder(Path("second"), "Dinov2Model"),
        base_data=old,
        unlabelled=write_photos(Path("unsorted"), COLOURS, 8),
        revise_old=True,
    ),
    "layers": lambda: add_classes(tiny.layers(), new, vocab=tiny.OLD, transform=tiny.TO_TENSOR),
}

for name, make in SAMPLES.items():
    if not (STORED / name).exists():
        vision.set_seed(0)
        learn = make()
        save_classifier(learn, STORED / name)
        found = [[round(p, 6) for p in learn.predict(photo(colour, 99))[2].tolist()] for colour in COLOURS]
        (STORED / f"{name}.json").write_text(
            json.dumps({"labels": list(learn.dls.vocab), "probabilities": found}) + "\n"
        )
