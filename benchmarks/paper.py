"""The paper's headline on mini-ImageNet, on a GPU: pretrain with the preset, then run the ablation and "auto".

    MVCN_MINI_IMAGENET=FOLDER [MVCN_SPLIT_FILE=FILE] python benchmarks/paper.py [--output build/paper] [--rehearse]

The folder and the split file are as `mvcn pretrain` takes them. A stopped run goes on from its last epoch. The paper
scores the base classes on further ImageNet photos, so a copy without those gives figures that are not quite comparable.
No figure is recorded yet, so only an error fails it. `--rehearse` tries the same on the CPU, on a few drawn photos.
"""

import argparse
import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from scale import write_images

from mvcn_fast._cli.app import app

PUBLISHED = {1: 58.77, 5: 71.22, 10: 73.38}  # by shots, the mean of novel and base accuracy in Kim and Choi's Table 1


def mvcn(*arguments):
    app(list(map(str, arguments)), standalone_mode=False)


def reproduce(data, output, common, pretraining=(), scoring=()):
    model, results, common = output / "model", output / "results", ["--preset", "mini-imagenet", *common]
    if not model.exists():
        mvcn("pretrain", data, "-o", model, *common, *pretraining)
    scoring = ["--method", "ablation,auto", "--cache", output / "features", "-o", results, "--overwrite", *scoring]
    mvcn("benchmark", model, "--data", data, *common, *scoring)

    rows = json.loads((results / "results.json").read_text())["results"]
    means = {(row["method"], row["shots"]): f"{row['mean']:.2f} ± {row['mean_ci']:.2f}" for row in rows}
    print("\n| mean of novel and base | 1 shot | 5 shots | 10 shots |\n|---|--:|--:|--:|")
    print(f"| MVCN, as published | {' | '.join(map(str, PUBLISHED.values()))} |")
    for method in dict.fromkeys(row["method"] for row in rows):
        print(f"| `{method}` | {' | '.join(means[method, shots] for shots in PUBLISHED)} |")


def rehearse(root):
    write_images(root / "data/base", 24, classes=4)
    write_images(root / "data/novel", 55, classes=5, name="novel")
    pretraining = ["--epochs", 1, "--size", 32, "--batch-size", 8, "--model-arg", "widths=4,4,8,8"]
    reproduce(root / "data", root, ["--device", "cpu"], pretraining, ["--episodes", 2, "--queries", 1, "--views", 2])
    print("\nThat was a rehearsal on the CPU, on drawn photos: its accuracies mean nothing.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("build/paper"))
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    if options.rehearse:
        with TemporaryDirectory() as scratch:
            rehearse(Path(scratch))
    elif data := os.environ.get("MVCN_MINI_IMAGENET"):
        split = ["--split-file", file] if (file := os.environ.get("MVCN_SPLIT_FILE")) else []
        options.output.mkdir(parents=True, exist_ok=True)
        reproduce(data, options.output, ["--device", "cuda", *split])
    else:
        parser.error("set MVCN_MINI_IMAGENET to the data set's folder")
