"""`mvcn retrain` and `mvcn distil`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.output import print_report, print_saved
from mvcn_fast._common.errors import MVCNError

Arch = Annotated[str | None, Option(help="The timm name to train. By default the model's first backbone.")]
Size = Annotated[int | None, Option(min=1, help="The side of its input in pixels. By default --arch's.")]
_ERASES = "that would erase the large model and what it remembers: choose another output than {}"


def retrain(
    model: options.Model,
    photos: Annotated[list[Path], Argument(help="Labelled photos as for `mvcn add`: about 20 or more of each class.")],
    output: options.Output,
    unlabelled: options.Unlabelled = None,
    arch: Arch = None,
    size: Size = None,
    epochs: Annotated[int | None, Option(min=1, help="By default 16, and fewer for thousands of photos.")] = None,
    *,
    reading: options.Reading,
    trust_pickle: options.TrustPickle = False,
    overwrite: options.Overwrite = False,
    device: options.Device = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Train the whole network on PHOTOS, with MODEL as its teacher. If it is stopped, the same command goes on."""
    from mvcn_fast._photos.given import read_training_photos
    from mvcn_fast.classifier import Classifier

    with _resumable(output, overwrite) as checkpoint:
        given = read_training_photos(photos, unlabelled or None, **reading.keywords())
        teacher = Classifier.load(model, device=device, trust_pickle=trust_pickle)
        if teacher.second_width and _is_same(model, output):
            raise MVCNError(_ERASES.format(output))
        student = teacher.retrain(given, arch=arch, size=size, epochs=epochs, checkpoint=checkpoint, seed=seed)
        try:
            student.save(output, overwrite, check_on=[sample.image for sample in given.new.train[:2]])
        except MVCNError:
            print_report(student)
            checkpoint.unlink(missing_ok=True)  # or it would block a run on more photos
            raise
    print_saved(student, output, json)


def distil(
    model: options.Model,
    photos: Annotated[list[Path], Argument(help="Unlabelled photos, or folders of them: about 1,000.")],
    output: options.Output,
    arch: Arch = None,
    size: Size = None,
    epochs: Annotated[int | None, Option(min=1, help="By default 14 for 1,000 photos, and more for fewer.")] = None,
    skip_unreadable: options.SkipUnreadable = False,
    trust_pickle: options.TrustPickle = False,
    overwrite: options.Overwrite = False,
    device: options.Device = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Train one plain network on MODEL's answers for PHOTOS. If it is stopped, the same command goes on."""
    from mvcn_fast._photos.listing import readable_images
    from mvcn_fast.classifier import Classifier

    if _is_same(model, output):
        raise MVCNError(_ERASES.format(output))
    with _resumable(output, overwrite) as checkpoint:
        found = readable_images(photos, skip_unreadable)
        teacher = Classifier.load(model, device=device, trust_pickle=trust_pickle)
        student = teacher.distil(found, arch, size=size, epochs=epochs, checkpoint=checkpoint, seed=seed)
        student.save(output, overwrite, check_on=found[:2])
    print_saved(student, output, json)


@contextmanager
def _resumable(output: Path, overwrite: bool) -> Iterator[Path]:
    """Reserve the output, and yield the name of a checkpoint beside it, which a run that succeeds deletes."""
    from mvcn_fast._storage.folder import model_output

    target = output.expanduser().resolve()
    with model_output(output, overwrite):
        yield (checkpoint := target.with_name(f"{target.name}.checkpoint"))
        checkpoint.unlink(missing_ok=True)


def _is_same(model: str, output: Path) -> bool:
    from mvcn_fast._backbones.files import as_path

    return as_path(model).resolve() == output.expanduser().resolve()
