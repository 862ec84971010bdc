"""`mvcn info`."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Annotated, Any

from typer import Argument, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.output import one_line, print_json, table
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.model_options import ModelOptions


def info(
    model: Annotated[str | None, Argument(help="A model. Leave it out to ask about this installation.")] = None,
    learning_curve: Annotated[
        bool, Option("--learning-curve", help="Estimate instead whether more photos would help, and of which classes.")
    ] = False,
    *,
    described: ModelOptions,
    json: options.Json = False,
) -> None:
    """List a MODEL's classes and its changes, or without one describe this installation and its compiled ops."""
    hints = described.hints()
    if model is not None:
        (_learning_curve if learning_curve else _model)(model, hints, json)
    elif learning_curve:
        raise MVCNError("--learning-curve is that of a model: name one")
    else:
        _installation(json)


def _learning_curve(model: str, hints: dict[str, Any], json: bool) -> None:
    from mvcn_fast._evaluation.learning_curve import learning_curve
    from mvcn_fast.classifier import Classifier

    curve = learning_curve(Classifier.load(model, device="cpu", **hints))
    if json:
        return print_json(curve._asdict())
    rows = [[str(photos), f"about {share:.0f}%"] for photos, share in zip(curve.photos, curve.accuracy, strict=True)]
    lines = ["Estimated from the photos of the added classes:", *table(["Photos", "Accuracy"], rows)]
    lines += [f"More photos would help most for: {', '.join(curve.most_to_gain)}"] * bool(curve.most_to_gain)
    print(*map(one_line, lines), sep="\n")


def _model(model: str, hints: dict[str, Any], json: bool) -> None:
    from mvcn_fast._backbones.classes import photo_counts
    from mvcn_fast._storage.opening import require_classes
    from mvcn_fast.classifier import open_model

    classifier = require_classes(open_model(model, "cpu", **hints), check=hints["vocab"] is not None)
    counts, added = photo_counts(classifier.history), set(classifier.classes.added)
    described = classifier.classes.descriptions
    classes: list[dict[str, Any]] = [
        {"label": name, "added": row in added, "photos": counts.get(name) or None, "description": described.get(row)}
        for row, name in enumerate(classifier.classes.names)
    ]
    if json:
        history = [asdict(change) for change in classifier.history]
        return print_json({"classes": classes, "second_backbone": classifier.second_width > 0, "history": history})
    lines = [
        f"{len(classes)} classes, {len(added)} of them added"
        + ", and a second backbone" * (classifier.second_width > 0)
    ]
    rows = [[each["label"], "yes" * each["added"], str(each["photos"] or "")] for each in classes]
    lines += table(["Class", "Added", "Photos"], rows)
    lines += table(["Class", "Description"], [[classes[row]["label"], described[row]] for row in sorted(described)])
    lines += table(["", "Change"], [[str(number), str(change)] for number, change in enumerate(classifier.history, 1)])
    print(*map(one_line, lines), sep="\n")


def _installation(json: bool) -> None:
    from mvcn_fast._common.devices import gpu_names
    from mvcn_fast._ops.native import describe

    versions = {package: version(package) for package in ("mvcn_fast", "torch", "timm", "fastai")}
    gpus = gpu_names()
    backends = describe()
    if json:
        print_json({"versions": versions, "gpus": gpus, "ops": [asdict(backend) for backend in backends]})
        return
    print(", ".join(f"{package} {number}" for package, number in versions.items()))
    print(f"GPU: {', '.join(gpus) or 'none'}")
    for backend in backends:
        print(f"{backend.device} op: {'compiled' if backend.compiled else 'PyTorch ops'} ({backend.reason})")
        if backend.remedy:
            print(f"  To mend it: {backend.remedy}")
