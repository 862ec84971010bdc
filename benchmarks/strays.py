"""How often one network flags the photos of other data sets, and unseen photos of its own classes.

    MVCN_DATA=... python benchmarks/strays.py WORK [cost] [--jobs N]

Each network is fine-tuned on a set's old classes. Its layers and constants were chosen with these sets in
view. With `cost`, only the time that the flag adds to a prediction is measured.
"""

import random
import time
import warnings
from dataclasses import replace

import pandas as pd
from fine_tuned import ARGUMENTS, base_model, data_set, drawn, files, in_parallel, only
from recorded import check, finish

from mvcn_fast import Classifier
from mvcn_fast._backbones.features import AFRESH
from mvcn_fast._photos.samples import Split

SETS, SIZE = ["grocery", "flowers", "leaves", "waste"], 128
ARCHS = ["resnet18", "mobilenetv3_small_100", "vit_tiny_patch16_224"]
RECORDED = {  # on an H100: the mean share of strays, and the highest of known photos
    "5 photos of each class": {"resnet18": (77.8, 5.2), "mobilenetv3": (51.7, 4.7), "vit": (87.1, 6.4)},
    "100 unlabelled photos": {"resnet18": (91.1, 11.0), "mobilenetv3": (77.5, 10.4), "vit": (96.1, 9.3)},
    "retrained": {"resnet18": (88.2, 6.7), "mobilenetv3": (65.9, 9.3), "vit": (82.6, 8.1)},
}
warnings.simplefilter("ignore")


def flagged(model, samples):
    return 100 * float(model.predict(files(samples[:: 1 + len(samples) // 200])).unknown.mean())


def trial(name, arch):
    data, base = data_set(name), base_model(name, arch, SIZE)
    few = drawn(data.train, 5, 0)
    old, new = only(few, data.old), [sample for sample in few if sample.label not in data.old]
    unlabelled = random.Random(0).sample(sorted(set(files(data.train)) - set(files(new))), 100)
    taught = base.add(Split(new, []), unlabelled=unlabelled)
    models = {
        "5 photos of each class": base.add(Split(new, []), base_data=Split(old, [])),
        "100 unlabelled photos": taught,
        "retrained": taught.retrain(Split(drawn(data.train, 20, 0), [])),
    }
    rows = [
        {
            "situation": situation,
            "arch": arch.split("/")[-1].split("_")[0],
            "set": name,
            "strays": sum(flagged(model, data_set(other).test) for other in SETS if other != name) / (len(SETS) - 1),
            "known": flagged(model, data.test),
        }
        for situation, model in models.items()
    ]
    print(*rows, sep="\n", flush=True)
    return rows


def rates():
    jobs = [(name, arch) for name in SETS for arch in ARCHS]
    results = pd.DataFrame([row for rows in in_parallel(trial, jobs) for row in rows])
    print(results.pivot_table(["strays", "known"], ["situation", "arch"], "set").round(1).to_string())
    for key, rows in results.groupby(["situation", "arch"]):
        strays, known = RECORDED[key[0]][key[1]]
        check(f"{', '.join(key)}: strays flagged", rows.strays.mean(), strays, 90, 4)
        check(f"{', '.join(key)}: known photos flagged, at worst", rows.known.max(), known, 12, 4, False)


def seconds_for(model, backbones, photos):
    start = time.process_time()
    model.scores(AFRESH.features(backbones, photos))
    return time.process_time() - start


def cost():
    photos = files(data_set("leaves").test[:64])
    for arch in ARCHS:
        model = Classifier.load(arch).add(Split(drawn(data_set("leaves").train, 2, 0), []), unlabelled=photos)
        ways = (model, model.tapped), (replace(model, memory=None), model.backbones)
        flagging, plain = map(min, zip(*([seconds_for(*way, photos) for way in ways] for _ in range(4)), strict=True))
        check(f"{arch}: time with the flag", flagging / plain, 1.02, 1.05, 0.04, False)


def main():
    cost() if "cost" in ARGUMENTS.steps else rates()
    finish()


if __name__ == "__main__":
    main()
