"""Which unsorted photos to label first, and how well unknown ones are grouped, on the stored own models.

    MVCN_DATA=... python benchmarks/labelling.py [orders groups]

Prints Markdown tables, and exits non-zero unless the page's order beats a random one and is about the best.
"""

import random
import sys
from collections import Counter
from typing import NamedTuple
from unittest.mock import patch

import torch
import torch.nn.functional as F
from extending import base_of
from own_models_methods import MODELS, data_set, protocol
from safetensors.torch import load_file

from mvcn_fast._data.answers import UNKNOWN_RATE
from mvcn_fast._head import grouping
from mvcn_fast._ui import unsorted as piles
from mvcn_fast._ui.plan import plan_for, taught
from mvcn_fast._ui.unsorted import Pile, labelling_order

EPISODES, WAYS, SHOTS, LARGEST_PILE = 5, 5, 5, 300
LABELS = (12, 25, 37, 50, 62, 75, 87, 100)  # the model is made again after each
SHOWN, SLACK, FIRST_GROUPS = (25, 50, 100), 0.5, 6
BACKBONES = {"one backbone": False, "second backbone": True}
PAGES = "narrowest lead (the page's)"
ORDERS = {
    "random": lambda logits: torch.arange(len(logits)),  # the pile is shuffled
    PAGES: labelling_order,
    "lowest probability": lambda logits: logits.softmax(1).amax(1).argsort(),
    "highest entropy": lambda logits: torch.special.entr(logits.softmax(1)).sum(1).argsort(descending=True),
}


class Episode(NamedTuple):
    """A photo's id is its position."""

    data_set: str
    base: object
    features: torch.Tensor
    names: list[str]
    given: list[str]
    pile: list[str]
    test: list[str]
    strangers: list[str]
    """Of classes that are neither old nor new."""

    def features_of(self, _, photos):
        return self.features[[int(photo) for photo in photos]]

    def name(self, photo):
        return self.names[int(photo)]

    def model(self, labelled, unsorted):
        labels = {photo: self.name(photo) for photo in labelled}
        return taught(self.base, plan_for(self.base, labels, unsorted, self.features_of), self.features_of)[0]


def episodes(with_second, ways=WAYS):
    for path in MODELS:
        case, parts = load_file(path), ("new.train", "new.valid", "old.valid")
        own, second = (torch.cat([case[f"{part}.{kind}"].float() for part in parts]) for kind in ("own", "second"))
        features = torch.cat([own, F.normalize(second)], 1) if with_second else own
        rows = [(part, row) for part in parts for row in case[f"{part}.y"].tolist()]
        names = [f"class {row}" if part == "old.valid" else f"new {row:03}" for part, row in rows]
        head = protocol.Episode(case["weight"], case["bias"], *[None] * 5)
        base, new = base_of(head, features.shape[1] - own.shape[1]), sorted(set(case["new.train.y"].tolist()))
        by_class = {key: [f"{at:05}" for at, each in enumerate(rows) if each == key] for key in dict.fromkeys(rows)}
        for seed in range(EPISODES):
            rng = random.Random(seed)
            chosen = rng.sample(new, min(ways, len(new)))
            given = [photo for row in chosen for photo in rng.sample(by_class["new.train", row], SHOTS)]
            known, strangers = [], []
            for (part, row), photos in by_class.items():
                if part != "new.train":
                    (known if part == "old.valid" or row in chosen else strangers).extend(photos)
            rng.shuffle(known)
            cut = min(LARGEST_PILE, len(known) // 2)
            yield Episode(data_set(path), base, features, names, given, known[:cut], known[cut:], strangers)


def accuracy(model, episode):
    """The mean of new and old."""
    rows = model.head.logits(episode.features_of(model, episode.test)).argmax(1).tolist()
    hits = {True: [], False: []}
    for photo, row in zip(episode.test, rows, strict=True):
        hits[episode.name(photo).startswith("new")].append(model.classes.names[row] == episode.name(photo))
    return sum(50 * sum(each) / len(each) for each in hits.values())


def accuracies(episode, model, order):
    labelled, pile, found = [], episode.pile, [accuracy(model, episode)]
    for count in LABELS:
        ranked = [pile[at] for at in order(model.head.logits(episode.features_of(model, pile))).tolist()]
        labelled += ranked[: count - len(labelled)]
        pile = [photo for photo in pile if photo not in labelled]
        model = episode.model(episode.given + labelled, pile)
        found += [accuracy(model, episode)] * (count in SHOWN)
    return found


def orders():
    print("| model | order | no labels | 25 | 50 | 100 | over random ± standard error |\n|---|---|" + "--:|" * 5)
    met = True
    for title, with_second in BACKBONES.items():
        started = [(episode, episode.model(episode.given, episode.pile)) for episode in episodes(with_second)]
        gains, scores = {}, {}
        for name, order in ORDERS.items():
            scores[name] = torch.tensor([accuracies(episode, model, order) for episode, model in started])
            leads = (scores[name] - scores["random"])[:, 1:].mean(1)
            gains[name], error = float(leads.mean()), float(leads.std()) / len(leads) ** 0.5
            cells = " | ".join(f"{value:.1f}" for value in scores[name].mean(0))
            print(f"| {title} | {name} | {cells} | {gains[name]:+.1f} ± {error:.1f} |", flush=True)
        met &= gains[PAGES] > 0 and gains[PAGES] >= max(gains.values()) - SLACK
    return met


def groups():
    """Two new classes are taught and three more lie in the pile. One shows if it is most of one of the first groups."""
    print("| model | grouped | likeness | missing flowers that show | missing groceries | of a group's main class |")
    print("|---|---|" + "--:|" * 4)
    for title, with_second in BACKBONES.items():
        cases = []
        for episode in episodes(with_second, ways=2):
            if missing := sorted({*map(episode.name, episode.strangers)})[:3]:
                photos = episode.pile + [photo for photo in episode.strangers if episode.name(photo) in missing]
                model = episode.model(episode.given, photos)
                cases.append((episode, missing, Pile.of(model, photos, episode.features_of(model, photos))))
        share, usual = piles.SUSPECTED, grouping.LIKENESS[with_second]
        for suspected, likeness in [(share, usual), (0, usual), (1, usual), (share, usual - 0.2), (share, usual + 0.2)]:
            with patch.object(piles, "SUSPECTED", suspected), patch.object(grouping, "LIKENESS", (likeness,) * 2):
                shown, sizes, mains = {"flowers": [], "grocery": []}, [], []
                for episode, missing, pile in cases:
                    first = pile.alike(UNKNOWN_RATE)[:FIRST_GROUPS]
                    found = [(*Counter(map(episode.name, group)).most_common(1)[0], len(group)) for group in first]
                    majorities = {name for name, main, size in found if 2 * main > size}
                    shown[episode.data_set] += [name in majorities for name in missing]
                    sizes += map(len, first)
                    mains += [main for _, main, _ in found]
            shares = [*(sum(each) / len(each) for each in shown.values()), sum(mains) / max(sum(sizes), 1)]
            cells = " | ".join(f"{value:.0%}" for value in shares)
            print(f"| {title} | unknown or least familiar {suspected:.0%} | {likeness:.1f} | {cells} |", flush=True)
    return True


if __name__ == "__main__":
    results = [{"orders": orders, "groups": groups}[name]() for name in sys.argv[1:] or ("orders", "groups")]
    sys.exit(0 if all(results) else "Missed a target")
