"""Writes the samples of format 5 that are not stored yet. A stored one is never written again.

PYTHONPATH=tests/backbones python tests/stored/write_format_5.py
"""

import json
import os
from pathlib import Path
from tempfile import mkdtemp

import tiny_models as tiny
import torch
from colours import write_photos
from stored_models import familiarities, probabilities
from torch import nn

from mvcn_fast import Classifier

STORED = Path(__file__).resolve().with_name("format_5")
os.chdir(mkdtemp())
new, old = write_photos(Path("new"), ["007", "white"], 14), write_photos(Path("old"), tiny.OLD, 14)

# Uneven widths and a tie among them, so that another choice of the middle layers would show.
torch.manual_seed(0)
widths = [3, 4, 5, 6, 4, 6, 6, 5, 4, 8]
body = [nn.Conv2d(widths[at], widths[at + 1], 1) for at in range(9)]
body = [layer for each in body for layer in (each, nn.BatchNorm2d(each.out_channels), nn.GELU())]
network = tiny.settled(nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)))
base = Classifier.load(network, vocab=tiny.OLD, transform=tiny.TO_SMALL_TENSOR)
one = base.add(new, base_data=old)
two = base.add(new, base_data=old, second_backbone=tiny.transformers_folder(Path("second"), "Dinov2Model"))
distilled, retrained = two.distil([new, old], epochs=2), one.retrain([new, old], epochs=2)

STORED.mkdir(exist_ok=True)
samples = {"one_backbone": one, "distilled": distilled, "distilled.pkl": distilled, "retrained.pkl": retrained}
for name, model in samples.items():
    if not (STORED / name).exists():
        learn = model.to_learner()
        learn.export(STORED / name) if name.endswith(".pkl") else model.save(STORED / name)
        found = {"probabilities": probabilities(learn), "familiarities": familiarities(model)}
        found = {key: each.double().round(decimals=6).tolist() for key, each in found.items()}
        (STORED / f"{name}.json").write_text(json.dumps({"labels": model.classes, **found}) + "\n")
