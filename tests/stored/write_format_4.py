"""Writes the samples of format 4 that are not stored yet. A stored one is never written again.

PYTHONPATH=tests/backbones python tests/stored/write_format_4.py
"""

import json
import os
from pathlib import Path
from tempfile import mkdtemp

import tiny_models as tiny
import torch
from colours import write_photos
from stored_models import probabilities

from mvcn_fast import Classifier

STORED = Path(__file__).resolve().with_name("format_4")
os.chdir(mkdtemp())
new, unsorted = write_photos(Path("new"), ["007", "white"]), write_photos(Path("unsorted"), ["pink"])

torch.manual_seed(0)
one = Classifier.load(tiny.layers(), vocab=tiny.OLD, transform=tiny.TO_TENSOR).add(new, unlabelled=unsorted)
two = one.add(new, extend=True, unlabelled=unsorted, second_backbone=tiny.image_text_folder(Path("second")))

STORED.mkdir(exist_ok=True)
for name, model in {"one_backbone": one, "one_backbone.pkl": one, "two_backbones": two}.items():
    if not (STORED / name).exists():
        learn = model.to_learner()
        learn.export(STORED / name) if name.endswith(".pkl") else model.save(STORED / name)
        found = probabilities(learn).double().round(decimals=6).tolist()
        (STORED / f"{name}.json").write_text(json.dumps({"labels": model.classes, "probabilities": found}) + "\n")
