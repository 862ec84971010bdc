"""A model that is kept for months: later classes, corrections, unequal classes and many photos.

python benchmarks/keeping.py
"""

import random
import warnings
from statistics import fmean

import torch
import torch.nn.functional as F
from recorded import check, finish
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from suite import DATA, features, memory_of, protocol

from mvcn_fast import Classifier
from mvcn_fast._photos.listing import read_split
from mvcn_fast._photos.samples import Split
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.solve import solve
from mvcn_fast.recipes import Head

RECORDED_GAINS = {(None, True): 2.2, (None, False): 0.5, ("dinov2", True): 6.3, ("dinov2", False): 1.2}


def percent(head, photos, labels):
    return 100 * float(head.logits(photos).argmax(1).eq(labels).float().mean())


def juices_after_a_pineapple():
    """Return the accuracy on two juices that `resnet18` was taught, before and after it learns a pineapple."""
    stock, grocery = read_split(DATA / "images/grocery/new"), DATA / "images/grocery"
    juices = sorted({sample.label for sample in stock.train if "Juice" in sample.label})[:2]
    first = [each for name in juices for each in [sample for sample in stock.train if sample.label == name][:5]]
    model = Classifier.load("resnet18").add(Split(first, []))
    later = model.add({"our pineapple": sorted(grocery.glob("*/train/Pineapple/*"))[:5]})
    test = [sample for sample in stock.valid if sample.label in juices]
    return [
        100
        * fmean(
            answer.label == sample.label
            for answer, sample in zip(each.answers([s.image for s in test]), test, strict=True)
        )
        for each in (model, later)
    ]


def corrections(second, added):
    """Return the percentage of ten corrected photos that become right, and the points that other photos gain."""
    right, gains = [], []
    for model in protocol.models():
        for seed in range(protocol.EPISODES):
            episode, test, labels = protocol.trial(model, seed, None, ways=5 * added)
            memory, photos = memory_of(episode, second, revise_old=None), features(test, second)
            before = solve(memory).head
            inbox, rest = torch.arange(len(labels)).tensor_split(2)
            if len(wrong := inbox[before.logits(photos[inbox]).argmax(1) != labels[inbox]][:10]):
                after = solve(memory.with_photos(photos[wrong], labels[wrong], corrects=True)).head
                right += after.logits(photos[wrong]).argmax(1).eq(labels[wrong]).tolist()
                gains.append(percent(after, photos[rest], labels[rest]) - percent(before, photos[rest], labels[rest]))
    return 100 * fmean(right), fmean(gains)


def own_models():
    """Yield each model's head, and own features, DINOv2's and labels of its training and of its test photos."""
    for path in sorted((DATA / "own_models").glob("*.safetensors")):
        case = load_file(path)
        head = Head(case["weight"].float(), case["bias"].float())
        yield (
            head,
            *(
                (
                    *(
                        torch.cat([case[f"{side}.{part}.{kind}"] for side in ("old", "new")]).float()
                        for kind in ("own", "second")
                    ),
                    torch.cat([case[f"old.{part}.y"], case[f"new.{part}.y"] + len(head.bias)]).long(),
                )
                for part in ("train", "valid")
            ),
        )


def drawn(labels, counts, rng):
    rows = [(labels == label).nonzero()[:, 0].tolist() for label in counts]
    return [
        row for own, count in zip(rows, counts.values(), strict=True) for row in rng.sample(own, min(count, len(own)))
    ]


def against_logistic_regression(with_second):
    """Return our accuracy with 20 photos of every class, and that of the best of three logistic regressions."""
    ours, theirs = [], []
    for head, *parts in own_models():
        (photos, labels), (test, truth) = (
            (torch.cat([own, F.normalize(second)], 1) if with_second else own, y) for own, second, y in parts
        )
        count, width = int(labels.max()) + 1, head.weight.shape[1]
        taught = drawn(labels, dict.fromkeys(range(count), 20), random.Random(0))
        memory = (
            Memory.of(head).with_second_width(photos.shape[1] - width).with_classes(count, range(len(head.bias), count))
        )
        ours.append(percent(solve(memory.with_photos(photos[taught], labels[taught], corrects=True)).head, test, truth))
        scale = torch.ones(photos.shape[1]).index_fill(0, torch.arange(width), 1 / photos[:, :width].norm(dim=1).mean())
        fits = [
            LogisticRegression(C=c, max_iter=100).fit(photos[taught] * scale, labels[taught]) for c in (10, 100, 1000)
        ]
        theirs.append([100 * fit.score(test * scale, truth) for fit in fits])
    return fmean(ours), max(map(fmean, zip(*theirs, strict=True)))


def corrections_among_many():
    """Return the percentage of ten corrected photos that become right where every class has 20 photos already."""
    right = []
    for head, (own, _, labels), (test, _, truth) in own_models():
        count = int(labels.max()) + 1
        taught = drawn(labels, dict.fromkeys(range(count), 20), random.Random(0))
        memory = (
            Memory.of(head)
            .with_classes(count, range(len(head.bias), count))
            .with_photos(own[taught], labels[taught], corrects=True)
        )
        wrong = (solve(memory).head.logits(test).argmax(1) != truth).nonzero()[:, 0]
        wrong = wrong[torch.randperm(len(wrong), generator=torch.Generator().manual_seed(0))[:10]]
        right.append(
            percent(solve(memory.with_photos(test[wrong], truth[wrong], corrects=True)).head, test[wrong], truth[wrong])
        )
    return fmean(right)


def beside_a_large_class(largest):
    """Return the accuracy on four classes of 2 photos that a CIFAR-100 head learns beside one of `largest`."""
    case, found = load_file(DATA / "heads/cifar_scratch.safetensors"), []
    head, (photos, labels) = (
        Head(case["weight"].float(), case["bias"].float()),
        (next(v for k, v in case.items() if k.startswith("novel") and k.endswith(end)) for end in "xy"),
    )
    for seed in range(10):
        rng, count = random.Random(seed), len(head.bias)
        classes = rng.sample(labels.unique().tolist(), 5)
        rows = torch.tensor([count + classes.index(each) if each in classes else -1 for each in labels.tolist()])
        taught = drawn(rows, dict(zip(range(count, count + 5), (2, 2, 2, 2, largest), strict=True)), rng)
        memory = (
            Memory.of(head)
            .with_classes(count + 5, range(count, count + 5))
            .with_photos(photos[taught].float(), rows[taught])
        )
        test = ((rows >= count) & (rows < count + 4)).index_fill(0, torch.tensor(taught), False)
        found.append(percent(solve(memory).head, photos[test].float(), rows[test]))
    return fmean(found)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    before, after = juices_after_a_pineapple()
    check(f"points that two juices gain on {before:.0f}% when a pineapple is added", after - before, 0, None, 7)
    for second in (None, "dinov2"):
        for added in (True, False):
            right, gain = corrections(second, added)
            name = f"{second or 'own'}, {'with' if added else 'without'} added classes"
            check(f"corrected photos that become right, {name}", right, 100, 90, 2)
            check(f"points that other photos gain, {name}", gain, RECORDED_GAINS[second, added], 0, 0.3)
    check("corrected photos that become right, among many photos", corrections_among_many(), 100, 90, 4)
    for with_second in (False, True):
        ours, theirs = against_logistic_regression(with_second)
        check(
            f"lead over logistic regression's {theirs:.1f}%, {'DINOv2' if with_second else 'own'}",
            ours - theirs,
            0.5 if with_second else -1.0,
            0,
            0.3,
        )
    equal = beside_a_large_class(2)
    check(
        f"points that classes of 2 photos gain on {equal:.1f}% beside a large one",
        beside_a_large_class(500) - equal,
        -6,
        None,
        1,
    )
    finish()
