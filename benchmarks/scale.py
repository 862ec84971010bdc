"""`mvcn add` and `mvcn predict` on ten times the images: time and peak memory.

    python benchmarks/scale.py

Prints a Markdown table, and exits non-zero if a target is missed. The backbone is small and imports are not timed,
so that neither hides the cost of our own code. Linux only.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
from PIL import Image

from mvcn_fast._model.folder import save_folder
from mvcn_fast._model.opening import open_classifier

FEW, MANY, CLASSES, VIEWS, SIDE = 1_000, 10_000, 20, 4, 64
TIME_RATIO = 12
FEATURE_COPIES = 3  # the cache, and the solver's working copies
BYTES_PER_NAME, NOISE_MB = 2_000, 30

CHILD = """
import contextlib, json, os, re, sys, time
from mvcn_fast import add_classes, evaluate, save_classifier
from mvcn_fast._cli.app import app
start = time.perf_counter()
with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
    app(sys.argv[1:], standalone_mode=False)
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps([time.perf_counter() - start, int(peak) * 1024 / 1e6]))
"""


def write_images(folder, count):
    rng = np.random.default_rng(0)
    looks = rng.uniform(40, 215, (CLASSES, 4, 4, 3))
    for index in range(count):
        (target := folder / f"kind {index % CLASSES}").mkdir(parents=True, exist_ok=True)
        knots = (looks[index % CLASSES] + rng.uniform(-40, 40, (4, 4, 3))).astype(np.uint8)
        Image.fromarray(knots).resize((128, 96)).save(target / f"{index}.jpg")


def measure(*arguments):
    command = [sys.executable, "-W", "ignore", "-c", CHILD, *map(str, arguments), "--device", "cpu"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main(root):
    model = timm.create_model("resnet10t", pretrained_cfg_overlay={"input_size": (3, SIDE, SIDE)})
    save_folder(open_classifier(model), root / "base")
    for count in (FEW, MANY):
        write_images(root / str(count), count)
    commands = {
        "add": lambda count: measure("add", root / "base", root / str(count), "-o", root / f"model{count}"),
        "predict": lambda count: measure("predict", root / "base", root / str(count)),
    }
    print(f"| command | s for {FEW:,} | s for {MANY:,} | ratio | peak MB for {FEW:,} | MB more | features, MB more |")
    print("|---|" + "---:|" * 6)
    met = True
    for name, run in commands.items():
        (short, low), (long, high) = run(FEW), run(MANY)
        features = (MANY - FEW) * VIEWS * model.num_features * 4 / 1e6 if name == "add" else 0
        allowed = FEATURE_COPIES * features + (MANY - FEW) * BYTES_PER_NAME / 1e6 + NOISE_MB
        met &= long / short <= TIME_RATIO and high - low <= allowed
        cells = [f"{value:.1f}" for value in (short, long, long / short)]
        cells += [f"{value:.0f}" for value in (low, high - low, features)]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    return met


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch)) else "Missed: time or memory grows faster than it may")
