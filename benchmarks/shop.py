"""A shop's own ResNet-18 gains twenty products with SigLIP, and is distilled on photos of half its products.

    MVCN_DATA=... python benchmarks/shop.py WORK [five twenty unshown slowness]

WORK keeps the base model and SigLIP's features between runs: empty it when the code that makes them changes.
Accuracies are "new / old" on photos that nothing learns from. The unlabelled photos are the rest of the training
folders, so those of old classes are ones that the base model was trained on.
"""

import json
import random
import shutil
import subprocess
import sys
import time
from functools import cache

from fine_tuned import ARGUMENTS, IMAGES, WORK, base_model, files, only, photos_of, store, taught_with, with_siglip
from recorded import check, finish

from mvcn_fast import Classifier
from mvcn_fast._backbones.features import AFRESH
from mvcn_fast._training.distillation import distil
from mvcn_fast._training.student import Course

GROCERY = IMAGES / "grocery"
TAUGHT = photos_of(GROCERY / "new/train", slice(5))
TEST = photos_of(GROCERY / "new/valid", slice(8)) + photos_of(GROCERY / "old/valid", slice(4))
REST = photos_of(GROCERY / "new/train", slice(5, None)) + photos_of(GROCERY / "old/train")
UNLABELLED = random.Random(0).sample(REST, 1000)
OLD, NEW = (sorted(each.name for each in (GROCERY / part).iterdir()) for part in ("old/train", "new/train"))


def accuracy(model, samples):
    answers = model.head.logits(store().features(model.backbones, files(samples))).argmax(1).tolist()
    right = [model.classes.names[row] == sample.label for row, sample in zip(answers, samples, strict=True)]
    return 100 * sum(right) / len(right)


def mean_accuracy(title, model, test):
    added = {model.classes.names[row] for row in model.classes.added}
    new, old = (accuracy(model, only(test, labels)) for labels in (added, {*model.classes.names} - added))
    print(f"{title}: {new:.1f} / {old:.1f}", flush=True)
    return (new + old) / 2


def mvcn(*arguments):
    command = [sys.executable, "-m", "mvcn_fast", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def as_folder(name, samples):
    for sample in samples:
        (WORK / name / sample.label).mkdir(parents=True, exist_ok=True)
        shutil.copy(sample.image, WORK / name / sample.label)
    return WORK / name


def five():
    """Every fourth new product, through the command line. `twenty` starts from its two models."""
    base, means = base_model("grocery", size=128, epochs=3).save(WORK / "shop", overwrite=True), {}
    taught, test = as_folder("five", only(TAUGHT, NEW[::4])), only(TEST, NEW[::4])
    print(f"before: {accuracy(Classifier.load(base), only(TEST, OLD)):.1f} on the old products")
    for name, options in {"one": [], "two": ["--second-backbone", "siglip"]}.items():
        mvcn("add", base, taught, "-o", WORK / name, "--overwrite", *options)
        print(f"mvcn evaluate: {mvcn('evaluate', WORK / name, as_folder('five_test', test))['novel']:.1f} on the five")
        model = Classifier.load(WORK / name)
        means[name] = mean_accuracy(" ".join(["five products", *options]), model, test + only(TEST, OLD))
    check("five products: SigLIP's gain in points", means["two"] - means["one"], 19.0, None, 4)


@cache
def shop_models():
    further = only(TAUGHT, {*NEW} - {*NEW[::4]})
    return [taught_with(Classifier.load(WORK / name), further) for name in ("one", "two")]


def twenty():
    one, two = shop_models()
    gain = mean_accuracy("twenty products, with SigLIP", two, TEST) - mean_accuracy("twenty products", one, TEST)
    check("twenty products: SigLIP's gain in points", gain, 30.1, None, 4)


def unshown():
    """The photos show every other product."""
    (one, two), shown = shop_models(), {*OLD[::2], *NEW[::2]}
    student = distil(two, files(only(UNLABELLED, shown)[:300]), Course(), store())
    for title, labels in {"shown": shown, "unshown": {*OLD, *NEW} - shown}.items():
        before, after = (accuracy(model, only(TEST, labels)) for model in (one, student))
        print(f"{title} products: {before:.1f} with one backbone, {after:.1f} distilled")
    check("unshown products: points gained", after - before, 12, 0, 8)


def slowness():
    """How many times longer ImageNet's resnet18, with its 224 pixels, takes beside SigLIP."""
    alone, photos, seconds = Classifier.load("resnet18"), files(TEST[:48]), []
    for model in (alone, with_siglip(alone)):
        AFRESH.features(model.backbones, photos[:6])
        start = time.process_time()
        AFRESH.features(model.backbones, photos)
        seconds.append(time.process_time() - start)
    check("time with SigLIP, against resnet18 alone", seconds[1] / seconds[0], 9.8, None, 3, higher_is_better=False)


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    steps = {step.__name__: step for step in (five, twenty, unshown, slowness)}
    for name in ARGUMENTS.steps or steps:
        steps[name]()
    finish()
