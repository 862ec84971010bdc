"""`mvcn distil`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.output import print_saved
from mvcn_fast._common.errors import MVCNError


def distil(
    model: options.Model,
    photos: Annotated[list[Path], Argument(help="Unlabelled photos, or folders of them: about 1,000.")],
    output: options.Output,
    arch: Annotated[str | None, Option(help="The timm name to train. By default the model's first backbone.")] = None,
    size: Annotated[int | None, Option(min=1, help="The side of its input in pixels. By default --arch's.")] = None,
    epochs: Annotated[int | None, Option(min=1, help="By default 14 for 1,000 photos, and more for fewer.")] = None,
    skip_unreadable: options.SkipUnreadable = False,
    trust_pickle: options.TrustPickle = False,
    overwrite: options.Overwrite = False,
    device: options.Device = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Train one plain network on MODEL's answers for PHOTOS. If it is stopped, the same command goes on."""
    from mvcn_fast._backbones.files import as_path
    from mvcn_fast._photos.listing import readable_images
    from mvcn_fast._storage.folder import model_output
    from mvcn_fast.classifier import Classifier

    target = output.expanduser().resolve()
    if as_path(model).resolve() == target:
        raise MVCNError(f"that would erase the large model and what it remembers: choose another output than {output}")
    checkpoint = target.with_name(f"{target.name}.checkpoint")
    with model_output(output, overwrite):
        found = readable_images(photos, skip_unreadable)
        teacher = Classifier.load(model, device=device, trust_pickle=trust_pickle)
        student = teacher.distil(found, arch, size=size, epochs=epochs, checkpoint=checkpoint, seed=seed)
        student.save(output, overwrite, check_on=found[:2])
        checkpoint.unlink(missing_ok=True)
    print_saved(student, output, json)
