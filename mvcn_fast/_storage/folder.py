"""A classifier as a folder: an adapter's files, and our record of the rest. Nothing here unpickles."""

import hashlib
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from mvcn_fast._backbones.adapters import CannotWrite, Hints, Opened, adapters, with_native_network
from mvcn_fast._backbones.classes import Change
from mvcn_fast._backbones.describing import steps_for
from mvcn_fast._backbones.files import (
    CONFIG,
    WEIGHT_SUFFIXES,
    WEIGHTS,
    check_downloaded,
    config_of,
    is_export,
    read_json,
    read_tensors,
    weight_files,
    write_json,
    write_tensors,
)
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.pixel_depth import bits_of, with_bits
from mvcn_fast._backbones.preprocessing import Steps
from mvcn_fast._backbones.stamps import Stamps
from mvcn_fast._common.atomic import check_output_file, check_replaceable, replacing_folder, reserved
from mvcn_fast._common.errors import MVCNError, briefly
from mvcn_fast._solver.memory import Memory, Settings
from mvcn_fast._solver.typical import Typical
from mvcn_fast._storage.backbone_folders import FIRST, SECOND, read_backbone_folders, write_backbone_folders
from mvcn_fast._storage.card import write_card
from mvcn_fast._storage.scores import check_scores

FORMAT_VERSION = 5
RECORD, PROCESSOR = "mvcn_fast.json", "preprocessor_config.json"
STATISTICS = "statistics.tensors"  # timm before 1.0.29 fails on a folder with two files named *.safetensors
_TYPICAL = [f"typical.{name}" for name in Typical._fields]
_OWNED = (CONFIG, STATISTICS, RECORD, PROCESSOR, FIRST, SECOND, "adapter_config.json")


def check_output(folder: Path, overwrite: bool) -> None:
    """Raise unless saving to `folder` would lose nothing but, with `overwrite`, an earlier model."""
    target = check_replaceable(folder)
    if target.suffix.lower() in (".onnx", ".pkl") and not target.exists():
        raise MVCNError(f"a saved model is a folder: for {folder}, use `mvcn export`, `export_onnx` or `learn.export`")
    if not target.exists() or not any(target.iterdir()):
        return
    if not _is_model(target):
        raise MVCNError(f"{folder} exists and is not a model, so it is never replaced: choose another output")
    if not overwrite:
        raise MVCNError(f"{folder} already holds a model: replace it with `overwrite=True` or `--overwrite`")


def check_model_output(output: Path, overwrite: bool) -> None:
    """`check_output`, for a file of `learn.export` too."""
    if is_export(output):
        check_output_file(output, overwrite, is_same_kind=zipfile.is_zipfile)  # as every such file is
    else:
        check_output(output, overwrite)


@contextmanager
def model_output(output: Path, overwrite: bool) -> Iterator[None]:
    """Round all the work, so that a run which reads `output` too starts from what the run before it saved."""
    check_model_output(output, overwrite)
    # There is nothing to read in a folder that is still to be made, and a failed run should not leave one.
    with reserved(output) if output.expanduser().resolve().parent.exists() else nullcontext():
        check_model_output(output, overwrite)
        yield


def save_folder(classifier: LabelledNetwork, folder: Path, overwrite: bool = False, photos: Sequence[Any] = ()) -> None:
    """The folder is kept only if it gives the classifier's scores, on a made-up photo and on `photos`."""
    check_output(folder, overwrite)
    with reserved(folder):
        check_output(folder, overwrite)  # another run may have saved since
        _check_unchanged(classifier, folder)
        check_not_worse(classifier, folder)
        stale = [file.name for file in weight_files(folder)] if folder.exists() else []
        with replacing_folder(folder, owned=[*_OWNED, *stale]) as draft:
            write_folder(classifier, draft, photos)
            write_card(classifier, draft, folder)
        classifier.stamps.note(folder, _stamp(folder))


def check_not_worse(classifier: LabelledNetwork, path: Path) -> None:
    """Raise where a retrained model would replace one that is clearly better."""
    if (path.is_file() or _is_model(path)) and classifier.stamps.is_worse(path, _stamp(path)):
        raise MVCNError(
            f"on the held-out photos this model is clearly worse than {path}, so it does not replace that: "
            "save it under another name, or retrain with more photos"
        )


def _check_unchanged(classifier: LabelledNetwork, folder: Path) -> None:
    if _is_model(folder) and not classifier.stamps.allow(folder, _stamp(folder)):
        raise MVCNError(
            f"{folder} has changed since this model was loaded from it, and saving would lose that change: "
            "load it again and repeat yours, or save to another folder"
        )


def _stamp(folder: Path) -> str:
    """Return a text that every save changes, since the record holds the checksums of the rest."""
    return " ".join(_checksum(folder / name) for name in (CONFIG, RECORD) if (folder / name).is_file())


def write_folder(classifier: LabelledNetwork, folder: Path, photos: Sequence[Any] = ()) -> None:
    """Into an empty folder, in the first adapter's format that holds the classifier."""
    classifier, reasons = with_native_network(classifier), []
    writers: list[Callable[[LabelledNetwork, Path], bool]] = [
        partial(write_backbone_folders, write_folder=write_folder),
        *(adapter.write for adapter in adapters()),
    ]
    for write in writers:
        try:
            if write(classifier, folder):
                _write_record(classifier, folder)
                _check(classifier, folder, photos)
                return
        except CannotWrite as reason:
            reasons.append(str(reason))
            shutil.rmtree(folder)
            folder.mkdir()
    raise MVCNError(
        f"this model cannot be saved as a folder, since {reasons[0]}: "
        "save it with `learn.export` (on the command line, `-o NAME.pkl`), whose file takes further classes too"
    )


def read_folder(folder: Path, hints: Hints) -> Opened:
    """A model that we, timm or transformers saved."""
    try:
        return _read(folder, hints)
    except (MVCNError, MemoryError, PermissionError):
        raise
    except FileNotFoundError as error:
        name = Path(error.filename or WEIGHTS).name
        raise MVCNError(f"{folder} is not a saved model, or is damaged: it has no {name}") from error
    except Exception as error:  # JSON, safetensors and each architecture all fail in ways of their own
        raise MVCNError(f"{folder} is damaged ({briefly(error)}): restore it from a copy") from error


def _read(folder: Path, hints: Hints) -> Opened:
    weights = weight_files(folder)
    for file in [*([file for file in weights if file.suffix == ".safetensors"] or weights), *folder.glob(STATISTICS)]:
        check_downloaded(file)
    config, stamps = config_of(folder), Stamps()
    stamps.note(folder, _stamp(folder))
    record = _record(folder, config)
    opened = read_backbone_folders(folder, read_folder) or next(
        filter(None, (each.open(folder, hints) for each in adapters())), None
    )
    if opened is None:
        raise MVCNError(f"{folder} is not a saved model: {_what_it_lacks(folder)}")
    if not record:
        return replace(opened, past={**opened.past, "stamps": stamps})
    classes = opened.classes
    if classes is None or list(classes.names) != config.get("label_names", classes.names) or not classes.names:
        raise ValueError("its label names do not fit its classes")
    if not all(0 <= row < len(classes.names) for row in record["added"]):
        raise ValueError("its added rows do not fit its classes")
    has_statistics = STATISTICS in record.get("sha256", {}) and (folder / STATISTICS).exists()
    tensors, memory = read_tensors(folder / STATISTICS) if has_statistics else {}, None
    settings = record.get("settings", {})
    summary = [tensors.pop(name) for name in _TYPICAL if name in tensors]
    if tensors and record["format_version"] > 2:
        memory, tensors = Memory.from_tensors(tensors, record["second_width"], Settings(**settings)), {}
    descriptions = {int(row): text for row, text in record.get("descriptions", {}).items()}
    preprocessing = Steps(record["preprocessing"]) if "preprocessing" in record else opened.preprocessing
    return Opened(
        opened.network,
        replace(classes, aliases=record["aliases"], added=record["added"], descriptions=descriptions),
        with_bits(preprocessing, record.get("pixel_bits")),
        tuple(record["photo_size"]) if "photo_size" in record else None,
        past={
            "memory": memory,
            "typical": Typical(*summary) if summary else None,
            "settings": settings,
            "keeps_memory": record.get(
                "keep_statistics", not record["added"] or STATISTICS in record.get("sha256", {})
            ),
            "history": [Change(**change) for change in record.get("history", ())],
            "stamps": stamps,
        },
        statistics=tensors,
    )


def _record(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    """Our record, checked against the files. It is empty for another's model, and for ours once trained further."""
    record = config.get("mvcn_fast", {})
    if (version := record.get("format_version", 1)) > FORMAT_VERSION:
        raise MVCNError(
            f"{folder} has format version {version}, newer than this release's {FORMAT_VERSION}: upgrade mvcn_fast"
        )
    if version > 1:  # a library copies the configuration into whatever it saves next, and leaves the record
        is_a_librarys = "model_type" in config or "architecture" in config
        record = read_json(folder / RECORD) if (folder / RECORD).exists() or not is_a_librarys else {}
    # We write our entry last, and transformers sorts it in before its own.
    is_saved_again = "transformers_version" in config and list(config)[-1] != "mvcn_fast"
    checksums = record.get("sha256", {})
    if is_saved_again and not ((folder / WEIGHTS).exists() and _checksum(folder / WEIGHTS) == checksums.get(WEIGHTS)):
        return {}
    # Deleting the statistics is a way to leave them out.
    for name in (WEIGHTS, STATISTICS) if (folder / STATISTICS).exists() else (WEIGHTS,):
        if name in checksums and _checksum(folder / name) != checksums[name]:
            raise ValueError(f"{name} does not match its checksum")
    return record


def _what_it_lacks(folder: Path) -> str:
    if (folder / CONFIG).exists():
        return f"its {CONFIG} is neither timm's, transformers' nor ours"
    # A trainer's output folder holds its checkpoints.
    inside = [path for path in folder.iterdir() if path.name.endswith(WEIGHT_SUFFIXES) or (path / CONFIG).exists()]
    return f"it has no {CONFIG}" + (f". Name one of the models in it, such as {max(inside)}" if inside else "")


def _write_record(classifier: LabelledNetwork, folder: Path) -> None:
    memory, summary = classifier.memory, dict(zip(_TYPICAL, classifier.typical or (), strict=False))
    if tensors := (memory.tensors() if memory else {}) | summary:
        write_tensors(folder / STATISTICS, tensors)
    record: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "keep_statistics": classifier.keeps_memory,
        "settings": asdict(memory.settings) if memory else dict(classifier.settings),
        "second_width": classifier.second_width,
        "descriptions": dict(classifier.classes.descriptions),
        "added": list(classifier.classes.added),
        "aliases": dict(classifier.classes.aliases),
        "history": [asdict(change) for change in classifier.history],
        "sha256": {name: _checksum(folder / name) for name in (WEIGHTS, STATISTICS) if (folder / name).exists()},
    }
    if bits := bits_of(classifier.preprocessing):
        record["pixel_bits"] = bits
    if classifier.photo_size:
        record["photo_size"] = classifier.photo_size
    config = {key: value for key, value in config_of(folder).items() if key != "mvcn_fast"}
    if SECOND not in config:  # or each half has its own
        is_described = "model_type" in config  # by a processor
        steps = classifier.preprocessing.steps() if is_described else steps_for(classifier.preprocessing)
        if steps is None and "network" in config:
            raise CannotWrite("its transforms are more than a resize, a crop and a normalisation")
        if steps and (steps[-1]["step"] != "timm" or "architecture" not in config):  # or timm's own entries say it all
            record["preprocessing"] = steps
    write_json(folder / RECORD, record)
    write_json(folder / CONFIG, {**config, "mvcn_fast": {"format_version": FORMAT_VERSION}})


def _check(classifier: LabelledNetwork, folder: Path, photos: Sequence[Any]) -> None:
    try:
        with torch.random.fork_rng(devices=[]):
            check_scores(classifier, read_folder(folder, Hints()), photos)
    except (MVCNError, RuntimeError, AssertionError) as error:
        raise CannotWrite(f"its library cannot build it again ({briefly(error.__cause__ or error)})") from error


def _is_model(folder: Path) -> bool:
    try:
        config = config_of(folder)
        is_transformers = "model_type" in config and any(folder.glob("*processor_config.json"))
        return ("architecture" in config or "mvcn_fast" in config or is_transformers) and bool(weight_files(folder))
    except (OSError, ValueError, TypeError):
        return False


def _checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
