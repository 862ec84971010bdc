"""`mvcn add` and `mvcn predict` on ten times the images: time and peak memory.

    python benchmarks/scale.py

Prints a Markdown table, and fails if either grows faster than recorded. The backbone is small and imports are not
timed, so that neither hides the cost of our own code. Linux only.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import recorded
import timm
from PIL import Image

from mvcn_fast import Classifier

FEW, MANY, CLASSES, SIDE = 1_000, 10_000, 20, 64
TIME_RATIO = 12
# By command: the recorded ratio of the times, and the recorded and the allowed growth of the peak in MB.
RECORDED = {"add": (9.0, 218, 269), "predict": (8.6, 10, 48)}

CHILD = """
import contextlib, json, os, re, sys, time
import mvcn_fast.classifier
from mvcn_fast._cli.app import app
start = time.perf_counter()
with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
    app(sys.argv[1:], standalone_mode=False)
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps([time.perf_counter() - start, int(peak) * 1024 / 1e6]))
"""


def write_images(folder, count, classes=CLASSES, size=(128, 96), detail=4, name="kind"):
    """Class folders of JPEGs, each a grid of `detail` by `detail` colours near those of its class."""
    rng = np.random.default_rng(list(name.encode()))
    looks = rng.uniform(40, 215, (classes, detail, detail, 3))
    for index in range(count):
        (target := folder / f"{name} {index % classes}").mkdir(parents=True, exist_ok=True)
        knots = (looks[index % classes] + rng.uniform(-40, 40, (detail, detail, 3))).astype(np.uint8)
        Image.fromarray(knots).resize(size).save(target / f"{index}.jpg")
    return folder


def measure(*arguments):
    command = [sys.executable, "-W", "ignore", "-c", CHILD, *map(str, arguments), "--device", "cpu"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main(root):
    model = timm.create_model("resnet10t", pretrained_cfg_overlay={"input_size": (3, SIDE, SIDE)})
    Classifier.load(model).save(root / "base")
    for count in (FEW, MANY):
        write_images(root / str(count), count)
    commands = {
        "add": lambda count: measure("add", root / "base", root / str(count), "-o", root / f"model{count}"),
        "predict": lambda count: measure("predict", root / "base", root / str(count)),
    }
    print(f"| command | s for {FEW:,} | s for {MANY:,} | peak MB for {FEW:,} | for {MANY:,} |\n|---|" + "--:|" * 4)
    found = {name: (run(FEW), run(MANY)) for name, run in commands.items()}
    for name, ((short, low), (long, high)) in found.items():
        print(f"| `{name}` | {short:.1f} | {long:.1f} | {low:.0f} | {high:.0f} |")
    print()
    for name, ((short, low), (long, high)) in found.items():
        ratio, more, allowed = RECORDED[name]
        recorded.check(f"{name}, times as long", long / short, ratio, TIME_RATIO, slack=2, higher_is_better=False)
        recorded.check(f"{name}, MB more", high - low, more, allowed, slack=35, higher_is_better=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
    recorded.finish()
