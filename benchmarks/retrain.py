"""`retrain` and `distil` beside fastai's `fine_tune`, from the same ResNet-18 at 96 pixels.

    MVCN_DATA=... python benchmarks/retrain.py WORK [leaves grocery waste time] [--jobs N]

Figures are the mean of three draws, on test photos that nothing learns from. The peer trains for ten epochs with
fastai's own augmentation, and counts at the best of three learning rates. The settings of `retrain` were chosen on
leaves and groceries. All of it takes minutes on a GPU, and many hours on two cores; `time` alone takes minutes.
"""

import random
import time
import warnings

import pandas as pd
from fastai.vision import all as fastai
from fine_tuned import (
    ARGUMENTS,
    SIZE,
    accuracy,
    base_model,
    data_set,
    drawn,
    files,
    in_parallel,
    store,
    taught_with,
    with_siglip,
)
from recorded import check, finish

from mvcn_fast import MVCNError
from mvcn_fast._photos.given import TeachingPhotos
from mvcn_fast._photos.samples import Split
from mvcn_fast._training.distillation import distil
from mvcn_fast._training.retraining import retrain
from mvcn_fast._training.student import Course

RATES, DRAWS, UNLABELLED = (1e-3, 3e-3, 1e-2), range(3), 300
MOBILENET = "mobilenetv3_small_100"
# The points above the peer that each way must reach. Those without old labels meet a peer that has them all.
TARGETS = {"retrain": 0, "retrain, SigLIP": 2, "no old labels": -3, "no old labels, SigLIP": -3, "distil": -3}
TARGETS |= {"distil to MobileNet": None}
RECORDED = {  # on an H100, in the order of the targets. None stands for a refusal
    ("grocery", 20): [5.7, 5.5, -3.4, -3.2, -1.5, -9.3],
    ("leaves", 20): [2.8, -2.7, 0.3, 6.8, 5.5, 6.4],
    ("waste", 20): [-1.5, -3.3, None, -10.0, -7.0, -2.2],
    ("leaves", 80): [-0.1, 1.1],
}
warnings.simplefilter("ignore")


def fine_tune(model, samples, test, rate):
    """Return the accuracy, and the seconds that training took."""
    blocks = fastai.ImageBlock, fastai.CategoryBlock(list(model.classes), sort=False)
    loaders = fastai.DataBlock(
        blocks,
        get_x=lambda sample: sample.image,
        get_y=lambda sample: sample.label,
        splitter=fastai.IndexSplitter([]),
        item_tfms=fastai.Resize(SIZE),
        batch_tfms=[*fastai.aug_transforms(), fastai.Normalize.from_stats(*fastai.imagenet_stats)],
    ).dataloaders(samples, bs=32, num_workers=0)
    learn, start = fastai.Learner(loaders, model.to_learner().model, metrics=fastai.accuracy), time.perf_counter()
    with learn.no_bar(), learn.no_logging():
        learn.fine_tune(10, rate)
        seconds = time.perf_counter() - start
        return 100 * learn.validate(dl=loaders.test_dl(test, with_labels=True))[1], seconds


def trial(name, count, way, seed):
    data, model = data_set(name), base_model(name)
    labelled, unlabelled = drawn(data.train, count, seed), []
    if way.startswith(("no old labels", "distil")):
        labelled = [sample for sample in labelled if sample.label not in data.old]
        rest = sorted(set(files(data.train)) - set(files(labelled)))
        unlabelled = random.Random(seed).sample(rest, min(UNLABELLED, len(rest)))
    model = taught_with(with_siglip(model) if "SigLIP" in way or "distil" in way else model, labelled)
    if way.startswith("fine_tune"):
        fastai.set_seed(seed)
        return fine_tune(model, labelled, data.test, float(way.split()[1]))[0]
    try:
        if way.startswith("distil"):
            course = Course(arch=MOBILENET, size=SIZE, seed=seed) if "Mobile" in way else Course(seed=seed)
            model = distil(model, files(labelled) + unlabelled, course, store())
        elif way != "head alone":
            model = retrain(model, TeachingPhotos(Split(labelled, []), (), unlabelled), Course(seed=seed), store())
    except MVCNError as refusal:
        print(f"{name}, {way}, draw {seed}: {refusal}")
        return None
    return accuracy(model, data.test)


def shown_trial(*job):
    print(*job, result := trial(*job), sep=", ", flush=True)
    return result


def compare(names):
    ways = ["head alone", *(f"fine_tune {rate}" for rate in RATES), *TARGETS]
    cases = [(name, 20) for name in names] + [("leaves", 80)] * ("leaves" in names)
    jobs = [(*case, way, seed) for way in ways for case in cases for seed in DRAWS if case[1] == 20 or way in ways[:6]]
    results = pd.DataFrame(jobs, columns=["set", "photos", "way", "seed"]).assign(
        accuracy=in_parallel(shown_trial, jobs)
    )
    table = results.pivot_table("accuracy", "way", ["set", "photos"], sort=False)
    print(table.round(1).to_string())
    gains = table - table[table.index.str.startswith("fine_tune")].max()
    for name, count in cases:
        for (way, target), recorded in zip(TARGETS.items(), RECORDED[name, count], strict=False):
            if recorded is not None:
                gain = gains.loc[way, (name, count)]
                check(f"{name}, {count} photos, {way}: points above fine_tune", gain, recorded, target, 3)


def timing():
    data = data_set("leaves")
    model = base_model("leaves").add(Split(data.train, []), extend=True)
    fine_tune(model, data.train[::10], data.test, RATES[1])  # the first fit of a process is a slow one
    peer, start = fine_tune(model, data.train, data.test, RATES[1]), time.perf_counter()
    retrained = model.retrain(Split(data.train, []))
    seconds = time.perf_counter() - start
    print(
        f"fine_tune: {peer[0]:.1f} in {peer[1]:.0f} s; retrain: {accuracy(retrained, data.test):.1f} in {seconds:.0f} s"
    )
    check("time of retrain, against one run of fine_tune", seconds / peer[1], 0.9, 2, 0.3, higher_is_better=False)


def main():
    steps = ARGUMENTS.steps or ["grocery", "leaves", "waste", "time"]
    if names := [step for step in steps if step != "time"]:
        compare(names)
    if "time" in steps:
        timing()
    finish()


if __name__ == "__main__":
    main()
