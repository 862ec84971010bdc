"""Whether the report is true: how often its ranges hold on unseen photos, and which labels it suspects.

python benchmarks/report.py
"""

import random
from itertools import product
from statistics import fmean, median

import torch
from recorded import check, finish
from safetensors.torch import load_file
from suite import DATA, features, memory_of, protocol

from mvcn_fast._solver import estimates
from mvcn_fast._solver.memory import UNLABELLED, Memory
from mvcn_fast._solver.solve import solve
from mvcn_fast.recipes import Head

BACKBONES = {"own": (None, False), "DINOv2": ("dinov2", False), "SigLIP and names": ("siglip", True)}
SEEDS = range(20, 23)
SUSPECTS = {
    ("flowers", "dinov2"): (98, 95),
    ("flowers", "siglip"): (96, 96),
    ("grocery", "dinov2"): (87, 84),
    ("grocery", "siglip"): (93, 98),
}


def ranges(evidence):
    """Yield the ranges of accuracy and of loss, each with the truth on other photos."""
    for model in protocol.models():
        for seed, (second, use_names) in zip(SEEDS, BACKBONES.values(), strict=True):
            episode, test, labels = protocol.trial(
                model, seed, None, old=2 * (evidence == "training photos"), pool="mixed" * (evidence == "unlabelled")
            )
            memory, photos, count = (
                memory_of(episode, second, use_names, None),
                features(test, second),
                len(model.weight),
            )
            if evidence == "unseen photos":
                given = (labels < count).nonzero()[:, 0]
                given = given[: min(150, len(given) // 2)]
                memory, rest = (
                    memory.with_photos(photos[given], labels[given]),
                    torch.ones_like(labels).bool().index_fill(0, given, False),
                )
                photos, labels = photos[rest], labels[rest]
            yield judged(memory, photos, labels)


def many_photo_ranges():
    """Yield the range of accuracy and its truth, for 2 to 80 new photos a class."""
    for model in protocol.models(DATA / "suite/many_photos"):
        for seed, (second, use_names) in zip(SEEDS, BACKBONES.values(), strict=True):
            for shots, ways in product((2, 5, 20, 80), (1, 5)):
                episode, test, labels = protocol.trial(model, seed, None, ways=ways, shots=shots)
                yield judged(memory_of(episode, second, use_names, None), features(test, second), labels)[0]


def general_ranges(evidence):
    """The same for ImageNet's heads, with five flowers or kinds of waste."""
    for name in ("resnet18", "resnet50", "vit_base"):
        case = load_file(DATA / f"heads/{name}.safetensors")
        head, old, old_labels = (
            Head(case["weight"].float(), case["bias"].float()),
            case["base.x"].float(),
            case["base.y"].long(),
        )
        for kind in (key.split(".")[1] for key in case if key.startswith("novel") and key.endswith("x")):
            new, labels = case[f"novel.{kind}.x"].float(), case[f"novel.{kind}.y"].long()
            order = torch.randperm(len(old), generator=torch.Generator().manual_seed(0))
            taught = torch.cat([(labels == label).nonzero()[:5, 0] for label in range(5)])
            rest = (labels < 5).index_fill(0, taught, False)
            memory = (
                Memory.of(head).with_classes(1005, range(1000, 1005)).with_photos(new[taught], labels[taught] + 1000)
            )
            given = {"unseen photos": old_labels[order[:150]], "unlabelled": torch.full((150,), UNLABELLED)}.get(
                evidence
            )
            memory = memory if given is None else memory.with_photos(old[order[:150]], given)
            yield judged(
                memory,
                torch.cat([old[order[150:]], new[rest]]),
                torch.cat([old_labels[order[150:]], labels[rest] + 1000]),
            )


def judged(memory, photos, labels):
    (head, left_out, _), is_new = solve(memory), memory.added[labels]
    right = head.logits(photos).argmax(1).eq(labels).float()
    before = memory.original.rows(~memory.added).logits(photos).argmax(1).eq(labels).float()
    rows = memory.added.nonzero()[:, 0].tolist()
    accuracy = 100 * fmean(float(right[labels == row].mean()) for row in labels[is_new].unique())
    loss = 100 * float((before - right)[~is_new].mean())
    return (estimates.accuracy_range(memory, left_out, rows), accuracy), (
        estimates.loss_of(memory, left_out).range,
        loss,
    )


def held(pairs):
    given = [(low <= truth <= high, high - low) for (low, high), truth in (pair for pair in pairs if pair[0])]
    return (
        len(given),
        100 * fmean(holds for holds, _ in given or [(0, 0)]),
        median(width for _, width in given or [(0, 0)]),
    )


def suspects(data_set, backbone):
    """Return the percentages of swapped labels that are named, and of the named that are swapped."""
    model, hits, named, swapped = next(each for each in protocol.models() if each.data_set == data_set), 0, 0, 0
    photos, count = getattr(model.photos, backbone), len(model.names)
    for seed in range(10):
        rng = random.Random(seed)
        rows = [
            row for label in range(count) for row in rng.sample((model.labels == label).nonzero()[:, 0].tolist(), 10)
        ]
        labels, wrong = model.labels[rows].clone(), rng.sample(range(len(rows)), len(rows) // 10)
        labels[wrong] = (labels[wrong] + torch.tensor([rng.randrange(1, count) for _ in wrong])) % count
        memory = (
            Memory.of(Head(photos[:0], torch.zeros(0)))
            .with_classes(count, range(count))
            .with_photos(photos[rows], labels)
        )
        found = {at for at, _, _ in estimates.suspects(memory, solve(memory).left_out)}
        hits, named, swapped = hits + len(found & {*wrong}), named + len(found), swapped + len(wrong)
    return 100 * hits / swapped, 100 * hits / max(named, 1)


if __name__ == "__main__":
    accuracies, losses = [], []
    print(
        "| beside the new photos | trials | ranges of loss given | that hold, % | median width |\n|---|--:|--:|--:|--:|"
    )
    for evidence in ("nothing", "training photos", "unseen photos", "unlabelled"):
        accuracy, loss = zip(*ranges(evidence), *general_ranges(evidence), strict=True)
        accuracies, losses = [*accuracies, *accuracy], [*losses, *loss]
        print("| {} | {} | {} | {:.0f} | {:.0f} |".format(evidence, len(loss), *held(loss)))
    check(f"ranges of accuracy that hold (median width {held(accuracies)[2]:.0f})", held(accuracies)[1], 86, 80, 2)
    _, holding, width = held(list(many_photo_ranges()))
    check(f"the same on leaves and aerial photos (median width {width:.0f})", holding, 86.5, 85, 2)
    check("ranges of loss that hold", held(losses)[1], 93.1, 80, 7)
    for data_set in ("flowers", "grocery"):
        for backbone in ("dinov2", "siglip"):
            recall, precision = suspects(data_set, backbone)
            check(
                f"swapped labels that are named, {data_set} on {backbone}",
                recall,
                SUSPECTS[data_set, backbone][0],
                80,
                2,
            )
            check(
                f"named labels that are swapped, {data_set} on {backbone}",
                precision,
                SUSPECTS[data_set, backbone][1],
                80,
                2,
            )
    finish()
