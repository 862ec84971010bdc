"""`mvcn evaluate`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.output import one_line, percent, print_json, table
from mvcn_fast._common.atomic import check_output_file, replacing_file
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.model_options import ModelOptions
from mvcn_fast._photos.samples import abridge, quoted

NOT_GOOD_ENOUGH = 3  # 1 and 2 are for mistakes in the input and in the options
_MOST_CLASSES, _MOST_LINES = 100, 10
_GROUPS = {"novel": "new", "base": "old", "mean": "mean"}


def evaluate(
    model: Annotated[str, Argument(help="Any model that `add` takes, or an .onnx file from `export`.")],
    folders: Annotated[list[Path], Argument(help="Class folders named by label or WordNet id, .zips or tables.")],
    before: Annotated[str | None, Option(help="An earlier model, to show which classes lost and to which.")] = None,
    report: Annotated[Path | None, Option(help="Write the result to this HTML file, with the wrong photos.")] = None,
    taught: Annotated[
        Path | None, Option(help="The photos that the model was taught, to show those most like each wrong photo.")
    ] = None,
    min_accuracy: Annotated[float | None, Option(min=0, max=100, help="Exit with 3 below this mean accuracy.")] = None,
    min_class_accuracy: Annotated[
        float | None, Option(min=0, max=100, help="Exit with 3 if any class that has photos is below this.")
    ] = None,
    max_forgetting: Annotated[
        float | None, Option(min=0, help="Exit with 3 if more points than this are lost against --before.")
    ] = None,
    *,
    reading: options.Reading,
    described: ModelOptions,
    overwrite: options.Overwrite = False,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Print the accuracy in percent on new classes, on old ones, their mean, and by class."""
    from mvcn_fast._evaluation.evaluation_page import evaluation_page
    from mvcn_fast._photos.given import read_held_out
    from mvcn_fast._photos.listing import read_split

    if max_forgetting is not None and before is None:
        raise MVCNError("--max-forgetting is measured against an earlier model: name it with --before")
    if report is not None:
        _check_report(report, overwrite)
    samples = read_held_out(folders, **reading.keywords())
    known = [] if taught is None else read_split(taught, allow_conflicts=True, **reading.keywords()).train

    from mvcn_fast._backbones.adapters.from_state_dicts import is_weights
    from mvcn_fast._evaluation import accuracy as evaluation
    from mvcn_fast._evaluation import likeness
    from mvcn_fast.classifier import Classifier, open_predictor

    # Of two models, --arch and its like describe the one that is a file of weights.
    hints, plain = described.hints(), {"trust_pickle": described.trust_pickle, "pixel_bits": described.pixel_bits}
    describes_earlier = before is not None and is_weights(before)
    classifier = open_predictor(model, device, **plain if describes_earlier and not is_weights(model) else hints)
    earlier = None if before is None else open_predictor(before, device, **hints if describes_earlier else plain)
    if known and not isinstance(classifier, Classifier):
        raise MVCNError(f"--taught compares features, and {evaluation.NO_FEATURES}")
    known = classifier.classes.respelt(known)
    result = evaluation.evaluate(classifier, classifier.classes.respelt(samples), earlier).details()
    if known and isinstance(classifier, Classifier):
        reasons = likeness.explain(classifier, [samples[row["index"]].image for row in result["wrong"]], known)
        for row, why in zip(result["wrong"], reasons, strict=True):  # a photo inside a table has no file to name
            row["why"] = [{**each, "alike": [file for file in each["alike"] if isinstance(file, str)]} for each in why]
    if json:
        print_json(result)
    else:
        print(*map(one_line, _details(result)), sep="\n", flush=True)
    if report is not None:
        with replacing_file(report) as draft:
            _check_report(report, overwrite)  # another run may have written it since
            draft.write_text(evaluation_page(f"Evaluation of {Path(model).name}", result), "utf-8", "backslashreplace")
    if misses := list(_misses(result, min_accuracy, min_class_accuracy, max_forgetting)):
        print(f"Not good enough: {'; '.join(misses)}", file=sys.stderr)
        raise Exit(NOT_GOOD_ENOUGH)


def _check_report(report: Path, overwrite: bool) -> None:
    check_output_file(report, overwrite, is_same_kind=lambda file: file.suffix.lower() in (".html", ".htm"))


def _details(result: dict[str, Any]) -> Iterator[str]:
    from mvcn_fast._evaluation.evaluation_page import comparison, lost_to

    yield from (f"{name:6}{percent(result[key]):>6}" for key, name in _GROUPS.items())
    if count := result["remembered"]:
        yield f"Left out {count} photo{'s' * (count > 1)} that the model learnt from."
    known = {_GROUPS[key]: interval for key, interval in result["intervals"].items() if interval}
    yield "95% intervals: " + ", ".join(f"{group} {low:.1f} to {high:.1f}" for group, (low, high) in known.items())
    classes = [
        [
            row["label"],
            f"{row['right']} of {row['photos']}",
            percent(row["accuracy"]),
            "{:.0f} to {:.0f}".format(*row["interval"]),
        ]
        for row in result["classes"]
    ]
    yield from table(["Class", "Right", "Accuracy", "Interval"], classes, _MOST_CLASSES)
    confusions = [[row["label"], row["predicted"], str(row["photos"])] for row in result["confusions"]]
    yield from table(["Class", "Taken for", "Photos"], confusions, _MOST_LINES)
    yield from table(
        ["Wrong photo", "Taken for"], [[row["file"], row["predicted"]] for row in result["wrong"]], _MOST_LINES
    )
    if before := result.get("before"):
        yield from ("", comparison(before))
        changed = [row for row in before["classes"] if row["lost_to"] or row["before"] != row["after"]]
        rows = [[row["label"], percent(row["before"]), percent(row["after"]), lost_to(row)] for row in changed]
        yield from table(["Class", "Before", "After", "Lost to"], rows, _MOST_CLASSES)


def _misses(
    result: dict[str, Any], min_accuracy: float | None, min_class_accuracy: float | None, max_forgetting: float | None
) -> Iterator[str]:
    accuracy = next(result[group] for group in ("mean", "novel", "base") if result[group] is not None)
    if min_accuracy is not None and not accuracy >= min_accuracy:
        yield f"the accuracy of {accuracy:.2f} is below {min_accuracy:g}"
    if weak := [row for row in result["classes"] if row["accuracy"] < (min_class_accuracy or 0)]:
        listed = abridge([f"{quoted(row['label'])} ({row['right']} of {row['photos']} right)" for row in weak])
        yield f"the accuracy is below {min_class_accuracy:g} for {listed}"
    if max_forgetting is not None and not result["before"]["forgetting"] <= max_forgetting:
        yield f"the loss of {result['before']['forgetting']:.2f} points is above {max_forgetting:g}"
