"""`mvcn predict` against ten lines of timm, and what large photos cost in time, memory and accuracy.

    MVCN_DATA=... python benchmarks/predict.py [speed] [add] [memory] [accuracy] [int8]

Times and peak memory are of whole processes, which take turns; each figure is the median of three runs. It exits
non-zero if one falls behind its record. The large photos are real ones, enlarged and given a sensor's noise.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

from PIL import Image, ImageChops
from recorded import check, finish

IMAGES = Path(os.environ["MVCN_DATA"], "images")
NEW, SMALL, IMAGENET = IMAGES / "five_flowers/train", IMAGES / "flowers", IMAGES / "imagenet_val"
MVCN, SCRIPT = [sys.executable, "-m", "mvcn_fast"], [sys.executable, Path(__file__).with_name("timm_script.py")]
PHONE, LARGEST, NOISE, RUNS = (4000, 3000), (8000, 6000), 3, 3


def output(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def once(command):
    """Seconds, megabytes and CPU seconds. A forked child starts at this process's size, so we never import torch."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / 1e3, usage.ru_utime + usage.ru_stime


def measured(*commands, runs=RUNS):
    rounds = [[once(command) for command in commands] for _ in range(runs)]
    return [tuple(map(median, zip(*each, strict=True))) for each in zip(*rounds, strict=True)]


def enlarged(files, folder, size):
    if not folder.exists():
        noise = Image.effect_noise(size, NOISE).convert("RGB")
        for file in files:
            (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
            large = Image.open(file).convert("RGB").resize(size, Image.Resampling.BICUBIC)
            ImageChops.add(large, noise, offset=-128).save(folder / file.parent.name / f"{file.stem}.jpg", quality=92)
    return folder


def phone_photos(scratch):
    return enlarged(sorted(NEW.glob("*/*")), scratch / "phone", PHONE)


def compare(name, ours, theirs, recorded, target):
    """Check the ratio of two commands' times."""
    print(f"{name}: {ours[0]:.2f} s and {ours[1]:.0f} MB, against {theirs[0]:.2f} s and {theirs[1]:.0f} MB")
    print(f"  ratio of CPU times: {ours[2] / theirs[2]:.2f}")
    check(f"  {name}, ratio of times", ours[0] / theirs[0], recorded, target, 0.25 * recorded, higher_is_better=False)


def same_memory(name, ours, theirs):
    check(f"  {name}, ratio of memory", ours / theirs, 1.0, 1.1, 0.1, higher_is_better=False)


def in_8_bits(model):
    """Calibrated on waste and on the flowers that it learnt from, none of which is scored."""
    if not (file := model.with_name("int8.onnx")).exists():
        print(output(*MVCN, "export", model, "-o", file, "--int8", NEW.with_name("valid"), "--int8", IMAGENET), end="")
    return file


def speed(model, exported, scratch):
    models = {"folder": model, "ONNX": exported, "int8": in_8_bits(model)}
    works = {  # for each kind of model, the recorded ratio and its target
        "25 phone photos": (phone_photos(scratch), {"folder": (0.45, 0.8)}),
        "560 small photos": (SMALL, {"folder": (0.82, 0.8), "ONNX": (0.55, 0.5), "int8": (0.34, 0.25)}),
        "one photo": (min(SMALL.glob("*/*")), {"folder": (0.83, 1.0), "ONNX": (0.19, 0.2)}),
    }
    for name, (photos, kinds) in works.items():
        script, *ours = measured([*SCRIPT, model, photos], *([*MVCN, "predict", models[k], photos] for k in kinds))
        for (kind, figures), each in zip(kinds.items(), ours, strict=True):
            compare(f"{kind}, {name}", each, script, *figures)
        if name == "25 phone photos":
            check("  ratio of memory", ours[0][1] / script[1], 1.0, 1.0, 0.1, higher_is_better=False)


def add(model, exported, scratch):
    command = [*MVCN, "add", "resnet18", "-o", scratch / "added", "--overwrite"]
    phone, small = measured([*command, phone_photos(scratch)], [*command, NEW])
    compare("`mvcn add` on 25 phone photos and on small ones", phone, small, 1.13, 1.15)


def memory(model, exported, scratch):
    few, many = scratch / "few", scratch / "many"
    for folder, copies in ((few, 1), (many, 10)):
        for copy in range(copies):
            shutil.copytree(IMAGES / "waste", folder / str(copy))
    for name, each in {"folder": model, "ONNX": exported}.items():
        ten, one = measured([*MVCN, "predict", each, many], [*MVCN, "predict", each, few], runs=1)
        compare(f"{name}, 2,100 photos and 210", ten, one, {"folder": 6.7, "ONNX": 8.3}[name], 11)
        same_memory(name, ten[1], one[1])

    files = [file for folder in sorted(NEW.iterdir())[:4] for file in sorted(folder.iterdir())[:4]]
    largest, small, strip = enlarged(files, scratch / "largest", LARGEST), scratch / "small", scratch / "strip"
    for folder in (small, strip):
        enlarged(files, folder, (341, 256))
    Image.effect_noise((30000, 2), 50).save(strip / files[0].parent.name / "strip.jpg")
    for name, command in {"predict": [model], "add": ["resnet18", "-o", scratch / "added", "--overwrite"]}.items():
        usual, *others = (
            peak for _, peak, _ in measured(*([*MVCN, name, *command, f] for f in (small, largest, strip)), runs=1)
        )
        print(f"`mvcn {name}`, MB: {usual:.0f} small, {others[0]:.0f} at 48 megapixels, {others[1]:.0f} with a strip")
        same_memory(name, max(others), usual)


def accuracy(model, exported, scratch):
    def labels(each, photos):
        return [
            found["predictions"][0]["label"] for found in json.loads(output(*MVCN, "predict", each, photos, "--json"))
        ]

    def percent_equal(first, second):
        return 100 * fmean(one == other for one, other in zip(first, second, strict=True))

    same = percent_equal(labels(model, IMAGENET), labels(exported, IMAGENET))
    check("ONNX, the folder's class on imagenet_val, %", same, 100, 99, 1)

    large = enlarged(sorted((IMAGES / "five_flowers/valid").glob("*/*")), scratch / "large", PHONE)
    files, whole = zip(*(line.split("\t") for line in output(*SCRIPT, model, large).splitlines()), strict=True)
    truth, ours = [Path(file).parent.name for file in files], labels(model, large)
    scores = [percent_equal(each, truth) for each in (ours, whole)]
    print(
        f"On {len(files)} phone photos: {scores[0]:.1f}% right, and {scores[1]:.1f}% from the script's full decoding."
    )
    print(f"The two give the same top class on {percent_equal(ours, whole):.1f}%.")
    check("points lost to decoding less", scores[1] - scores[0], 0, 1, 1, higher_is_better=False)


def int8(model, exported, scratch):
    small = in_8_bits(model)
    check("int8, share of the size", small.stat().st_size / exported.stat().st_size, 0.286, 1 / 3, 0.01, False)
    command = [*MVCN, "evaluate", small, IMAGES / "five_flowers/valid", IMAGENET, "--before", exported, "--json"]
    result = json.loads(output(*command))
    for name, is_new, recorded in (("five_flowers", True, 0.67), ("imagenet_val", False, -0.38)):
        labels = {row["label"] for row in result["classes"] if row["added"] == is_new}
        rows = [row for row in result["before"]["classes"] if row["label"] in labels]
        full, ours = (
            sum(row[key] * row["photos"] for row in rows) / sum(row["photos"] for row in rows)
            for key in ("before", "after")
        )
        check(f"int8, points lost on {name} ({full:.1f} to {ours:.1f})", full - ours, recorded, 1, 1, False)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (speed, add, memory, accuracy, int8)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables))
    chosen = parser.parse_args().tables
    with TemporaryDirectory() as temporary:
        folder, file = Path(temporary, "model"), Path(temporary, "model.onnx")
        output(*MVCN, "add", "resnet18", NEW, "-o", folder)
        output(*MVCN, "export", folder, "-o", file)
        for name in chosen:
            tables[name](folder, file, Path(temporary))
    finish()
