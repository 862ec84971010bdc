"""A shop's month: four deliveries of new products, corrections after each, and two products withdrawn.

    MVCN_DATA=... python benchmarks/month.py [--base FOLDER] [--retrain all|last|none]

Prints new / old accuracy and the seconds of each step, beside a model that is trained again from all the photos, and
exits non-zero if the model with a second backbone ends behind that one. On two cores a retraining takes five minutes.
"""

import argparse
import random
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import pandas as pd
import torch
from shop import GROCERY, OLD_SHOTS, SECOND, SHOTS, drawn, trained_base

from mvcn_fast import add_classes, classify, load_classifier, pretrain_learner, remove_classes
from mvcn_fast._fastai.view import classifier_of
from mvcn_fast._model.features import stream_plain

DELIVERIES, SEEN_A_WEEK, CORRECTIONS = 4, 100, 15


def table(files):
    return pd.DataFrame({"file": map(str, files), "label": [file.parent.name for file in files]})


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def retrained(files):
    """As `shop.TRAINING`, but with the photos of a rare class repeated, without which it hardly learns those."""
    counts = Counter(file.parent.name for file in files)
    usual = median(counts.values())
    even = [file for file in files for _ in range(max(1, round(usual / counts[file.parent.name])))]
    with TemporaryDirectory() as scratch:
        # Its few validation photos are training photos, so that it learns from every one.
        for split, photos in {"train": even, "valid": files[:8]}.items():
            for index, file in enumerate(photos):
                (folder := Path(scratch, split, file.parent.name)).mkdir(parents=True, exist_ok=True)
                (folder / f"{index}{file.suffix}").symlink_to(file.resolve())
        learn = pretrain_learner(scratch, "resnet18", pretrained=True, size=128, bs=32, min_scale=0.5)
        with learn.no_bar(), learn.no_logging():
            learn.fit_sgd(5, 0.05)
    return learn


def scorer(test, new):
    """From a model to its accuracy on the new and on the old products that are on sale."""
    features = {}

    def accuracy(name, learn):
        classifier = classifier_of(learn).with_head_found()
        if name not in features or name == "retrained":  # the other backbones never change
            features[name] = torch.cat(list(stream_plain(classifier, test, "Testing"))).cpu()
        names, truths = classifier.classes.names, [file.parent.name for file in test]
        answers = [names[row] for row in classifier.head.logits(features[name]).argmax(1)]
        hits = [
            (truth in new, answer == truth) for truth, answer in zip(truths, answers, strict=True) if truth in names
        ]
        return [100 * fmean(hit for is_new, hit in hits if is_new == side) for side in (True, False)]

    return accuracy


def month(base, retraining):
    rng = random.Random(0)
    products, old = rng.sample(sorted((GROCERY / "new/train").iterdir()), 20), sorted((GROCERY / "old/train").iterdir())
    new, later = [product.name for product in products], sorted(GROCERY.glob("*/valid/*/*"))
    test, seen = later[::2], rng.sample(later[1::2], len(later[1::2]))
    accuracy = scorer(test, new)
    all_photos = drawn(old, 999, rng)
    models = {"alone": load_classifier(base), "second backbone": load_classifier(base)}
    first_time = {"second_backbone": SECOND[1], "base_data": table(drawn(old, OLD_SHOTS, rng))}
    print(
        "| step | alone | s | second backbone, two old photos a class, revised | s | retrained | s |\n|---|"
        + "--:|" * 6
    )

    def step(title, change, is_last=False):
        results = {name: timed(change, name, learn) for name, learn in models.items()}
        models.update({name: learn for name, (learn, _) in results.items()})
        results |= (
            {"retrained": timed(retrained, all_photos)}
            if retraining == "all" or (is_last and retraining == "last")
            else {}
        )
        found = {name: accuracy(name, learn) for name, (learn, _) in results.items()}
        cells = ("{:.1f} / {:.1f} | {:.1f}".format(*found[name], seconds) for name, (_, seconds) in results.items())
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
        return found

    for week in range(DELIVERIES):
        delivery = drawn(products[week::DELIVERIES], SHOTS, rng)
        all_photos += delivery
        options = {"second backbone": {"revise_old": True} | ({} if week else first_time), "alone": {}}
        step(f"delivery {week + 1}", lambda name, learn, d=delivery, o=options: add_classes(learn, table(d), **o[name]))

        on_sale = [file for file in seen[week::DELIVERIES] if file.parent.name in models["alone"].dls.vocab][
            :SEEN_A_WEEK
        ]
        wrong = {
            name: [
                file
                for file, label in zip(on_sale, classify(learn, on_sale).label, strict=True)
                if label != file.parent.name
            ][:CORRECTIONS]
            for name, learn in models.items()
        }
        all_photos += sorted(set().union(*wrong.values()))
        step("corrections", lambda name, learn, w=wrong: add_classes(learn, table(w[name]), extend=True))

    withdrawn = [products[0].name, rng.choice(old).name]
    all_photos = [file for file in all_photos if file.parent.name not in withdrawn]
    found = step("two withdrawn", lambda _, learn: remove_classes(learn, withdrawn), is_last=True)
    return sum(found["second backbone"]) >= sum(found.get("retrained", found["alone"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", type=Path, help="where the trained base is kept between runs")
    parser.add_argument("--retrain", choices=["all", "last", "none"], default="all", help="after which steps")
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        met = month(trained_base(given.base or Path(scratch, "base")), given.retrain)
    sys.exit(0 if met else "Missed: the second backbone ends behind")
