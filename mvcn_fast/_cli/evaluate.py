"""`mvcn evaluate`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.models import open_model
from mvcn_fast._cli.output import one_line, percent, print_json, table
from mvcn_fast._data.atomic import check_output_file, replacing_file
from mvcn_fast._errors import MVCNError

NOT_GOOD_ENOUGH = 3  # 1 and 2 are for mistakes in the input and in the options
_MOST_CLASSES, _MOST_LINES = 100, 10


def evaluate(
    model: options.Model,
    folders: Annotated[list[Path], Argument(help="Class folders named by label or WordNet id, .zips or tables.")],
    before: Annotated[str | None, Option(help="An earlier model, to show which classes lost and to which.")] = None,
    report: Annotated[Path | None, Option(help="Write it all to this HTML file, with the wrong photos.")] = None,
    min_accuracy: Annotated[float | None, Option(min=0, max=100, help="Exit with 3 below this mean accuracy.")] = None,
    max_forgetting: Annotated[float | None, Option(min=0, help="Exit with 3 past this loss against --before.")] = None,
    fn_col: options.FileColumn = None,
    label_col: options.LabelColumn = None,
    folder: options.Folder = None,
    encoding: options.Encoding = None,
    class_depth: options.ClassDepth = None,
    skip_unreadable: options.SkipUnreadable = False,
    arch: options.Arch = None,
    labels: options.Labels = None,
    size: options.Size = None,
    mean: options.Mean = None,
    std: options.Std = None,
    trust_pickle: options.TrustPickle = False,
    overwrite: options.Overwrite = False,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Print the accuracy in percent on new classes (novel), on old ones (base), their mean, and by class."""
    from mvcn_fast._data.evaluation_page import evaluation_page
    from mvcn_fast._data.listing import held_out, read_split

    if max_forgetting is not None and before is None:
        raise MVCNError("--max-forgetting is measured against an earlier model: name it with --before")
    if report is not None:
        _check_report(report, overwrite)
    reading = options.reading_options(fn_col, label_col, folder, encoding, class_depth, skip_unreadable)
    samples = held_out(read_split(each, allow_conflicts=True, **reading) for each in folders)

    from mvcn_fast._model import evaluation
    from mvcn_fast._model.adapters.state_dicts import is_weights

    # Of two models, --arch and its like describe the one that is a file of weights.
    hints, plain = options.model_hints(arch, labels, size, trust_pickle, mean, std), {"trust_pickle": trust_pickle}
    describes_earlier = before is not None and is_weights(before)
    classifier = open_model(model, device, **(plain if describes_earlier and not is_weights(model) else hints))
    earlier = None if before is None else open_model(before, device, **(hints if describes_earlier else plain))
    result = evaluation.evaluate(classifier, classifier.classes.respelt(samples), earlier).details()
    if json:
        print_json(result)
    else:
        print(*(f"{group:6}{percent(result[group]):>6}" for group in ("novel", "base", "mean")), sep="\n", flush=True)
        # Scripts read those three lines, so the rest joins them only where a comparison was asked for.
        print(*map(one_line, _details(result)), sep="\n", file=sys.stdout if before else sys.stderr)
    if report is not None:
        with replacing_file(report) as draft:
            _check_report(report, overwrite)  # another run may have written it since
            draft.write_text(evaluation_page(f"Evaluation of {Path(model).name}", result), "utf-8", "backslashreplace")
    if misses := list(_misses(result, min_accuracy, max_forgetting)):
        print(f"Not good enough: {'; '.join(misses)}", file=sys.stderr)
        raise Exit(NOT_GOOD_ENOUGH)


def _check_report(report: Path, overwrite: bool) -> None:
    check_output_file(report, overwrite, is_same_kind=lambda file: file.suffix.lower() in (".html", ".htm"))


def _details(result: dict[str, Any]) -> Iterator[str]:
    from mvcn_fast._data.evaluation_page import comparison, lost_to

    known = {group: interval for group, interval in result["intervals"].items() if interval}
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


def _misses(result: dict[str, Any], min_accuracy: float | None, max_forgetting: float | None) -> Iterator[str]:
    accuracy = next(result[group] for group in ("mean", "novel", "base") if result[group] is not None)
    if min_accuracy is not None and not accuracy >= min_accuracy:
        yield f"the accuracy of {accuracy:.2f} is below {min_accuracy:g}"
    if max_forgetting is not None and not result["before"]["forgetting"] <= max_forgetting:
        yield f"the loss of {result['before']['forgetting']:.2f} points is above {max_forgetting:g}"
