"""A shop's own ResNet-18 gains twenty products with SigLIP, and is distilled back to one small network.

    MVCN_DATA=... python benchmarks/distil.py WORK_FOLDER [STEP ...]

The steps are five, twenty, resnet18, mobilenet, unshown, waste and slowness. By default all run, for about an hour.
WORK_FOLDER keeps the base models and SigLIP's features between runs: empty it when the code that makes them changes.
Accuracies are "new / old" on photos that nothing learns from. The unlabelled photos are the rest of the training
folders, so those of old classes are ones that the base model was trained on.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

from recorded import check, finish

from mvcn_fast import Classifier, pretrain_learner, save_classifier
from mvcn_fast._backbones.feature_store import FeatureStore
from mvcn_fast._backbones.features import AFRESH
from mvcn_fast._paper.stored_views import Files
from mvcn_fast._photos.given import TeachingPhotos
from mvcn_fast._photos.samples import Sample, Split
from mvcn_fast._storage.opening import open_network
from mvcn_fast._teaching.fit import teach
from mvcn_fast._teaching.round import Options, Round
from mvcn_fast._teaching.second_backbone import with_second_backbone
from mvcn_fast._training.distillation import train_student
from mvcn_fast.recipes import Auto

IMAGES, WORK = Path(os.environ["MVCN_DATA"], "images"), Path(sys.argv[1])
MOBILENET = "mobilenetv3_small_100"


def photos_of(folder, chosen=slice(None)):
    """The `chosen` photos of each class, from a fixed shuffle."""
    samples = []
    for each in sorted(folder.iterdir()):
        files = sorted(each.iterdir())
        samples += [Sample(file, each.name) for file in random.Random(0).sample(files, len(files))[chosen]]
    return samples


def only(samples, labels):
    return [sample for sample in samples if sample.label in labels]


def files(samples):
    return [sample.image for sample in samples]


GROCERY = IMAGES / "grocery"
TAUGHT = photos_of(GROCERY / "new/train", slice(5))
TEST = photos_of(GROCERY / "new/valid", slice(8)) + photos_of(GROCERY / "old/valid", slice(4))
REST = photos_of(GROCERY / "new/train", slice(5, None)) + photos_of(GROCERY / "old/train")
UNLABELLED = random.Random(0).sample(REST, 1000)
OLD, NEW = (sorted(each.name for each in (GROCERY / part).iterdir()) for part in ("old/train", "new/train"))


def base_model(name, data, epochs):
    if not (WORK / name).exists():
        learn = pretrain_learner(data, "resnet18", pretrained=True, size=128, min_scale=0.5, bs=32)
        with learn.no_bar(), learn.no_logging():
            learn.fit_one_cycle(epochs, 2e-3)
        save_classifier(learn, WORK / name)
    return WORK / name


def store():
    """Each backbone's features of a photo are computed once, in all runs."""
    return FeatureStore(Files(WORK / "features"), lambda photo: str(photo.relative_to(IMAGES)))


def stored_features(model, photos):
    return store().features(model.backbones, photos)


def taught_with(model, samples):
    return teach(Round.begin(model, TeachingPhotos(Split(samples, [])), Options()), Auto(), extractor=store())


def accuracy(model, samples):
    answers = model.head.logits(stored_features(model, files(samples))).argmax(1).tolist()
    right = [model.classes.names[row] == sample.label for row, sample in zip(answers, samples, strict=True)]
    return 100 * sum(right) / len(right)


def mean_accuracy(title, model, test):
    added = {model.classes.names[row] for row in model.classes.added}
    new, old = (accuracy(model, only(test, labels)) for labels in (added, {*model.classes.names} - added))
    print(f"{title}: {new:.1f} / {old:.1f}", flush=True)
    return (new + old) / 2


def student_of(teacher, unlabelled, arch=None):
    stored_features(teacher, files(unlabelled))
    start = time.process_time()
    student = train_student(teacher, files(unlabelled), arch, extractor=store())
    report = student.report
    print(f"{report}\n{report.epochs} epochs in {time.process_time() - start:.0f} s of CPU, without the teacher's pass")
    return student


def kept(title, student, one, two, test):
    """The student's percentage of the gain in the mean of new and old."""
    models = {"one backbone": one, "with SigLIP": two, "student": student}
    low, high, ours = (mean_accuracy(f"{title}, {name}", model, test) for name, model in models.items())
    return 100 * (ours - low) / (high - low)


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
    base, means = base_model("shop_resnet18", GROCERY / "old", 3), {}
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


def resnet18():
    one, two = shop_models()
    share = kept("grocery", student_of(two, UNLABELLED), one, two, TEST)
    check("resnet18: percent of the gain kept", share, 58, 75, 10)


def mobilenet():
    one, two = shop_models()
    share = kept("grocery", student_of(two, UNLABELLED, MOBILENET), one, two, TEST)
    check("MobileNetV3-small: percent of the gain kept", share, 66, 75, 10)


def unshown():
    """The photos show every other product."""
    (one, two), shown = shop_models(), {*OLD[::2], *NEW[::2]}
    student = student_of(two, only(UNLABELLED, shown)[:300])
    for title, labels in {"shown": shown, "unshown": {*OLD, *NEW} - shown}.items():
        before, after = (accuracy(model, only(TEST, labels)) for model in (one, student))
        print(f"{title} products: {before:.1f} with one backbone, {after:.1f} distilled")
    check("unshown products: points gained", after - before, 12, 0, 8)


def waste():
    """Four old classes and two new ones, with 120 unlabelled photos and 60 to test on."""
    old, new = ["cardboard", "glass", "metal", "trash"], ["paper", "plastic"]
    train, test = photos_of(IMAGES / "waste", slice(25)), photos_of(IMAGES / "waste", slice(25, None))
    base = Classifier.load(base_model("waste_resnet18", Split(only(train, old), only(test, old)), 6))
    joined = with_second_backbone(base, open_network("siglip", named=False))
    taught = only(photos_of(IMAGES / "waste", slice(5)), new)
    one, two = (taught_with(model, taught) for model in (base, joined))
    student = student_of(two, photos_of(IMAGES / "waste", slice(5, 25)))
    check("waste: percent of the gain kept", kept("waste", student, one, two, test), 21, None, 25)


def slowness():
    """How many times longer ImageNet's resnet18, with its 224 pixels, takes beside SigLIP."""
    alone, photos, seconds = Classifier.load("resnet18"), files(TEST[:48]), []
    for model in (alone, with_second_backbone(alone, open_network("siglip", named=False))):
        AFRESH.features(model.backbones, photos[:6])
        start = time.process_time()
        AFRESH.features(model.backbones, photos)
        seconds.append(time.process_time() - start)
    check("time with SigLIP, against resnet18 alone", seconds[1] / seconds[0], 9.8, None, 3, higher_is_better=False)


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    steps = {step.__name__: step for step in (five, twenty, resnet18, mobilenet, unshown, waste, slowness)}
    for name in sys.argv[2:] or steps:
        steps[name]()
    finish()
