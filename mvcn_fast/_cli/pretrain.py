"""`mvcn pretrain`."""

import ast
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Argument, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.output import one_line, print_json
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._training.presets import PRESETS


def pretrain(
    data: Annotated[Path, Argument(help="Class folders, a .zip, a table, or a data set for its base classes.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder to save to.")],
    arch: Annotated[str | None, Option(help="A timm name, resnet12 among them, or a saved folder.")] = None,
    preset: Annotated[str | None, Option(help=f"The paper's settings for {', '.join(PRESETS)}.")] = None,
    pretrained: Annotated[bool | None, Option(help="Start from the weights that --arch comes with.")] = None,
    freeze: Annotated[bool | None, Option(help="Train the head alone, as for a model that has none.")] = None,
    size: Annotated[int | None, Option(min=1, help="The input's side in pixels. By default the model's.")] = None,
    model_arg: Annotated[list[str] | None, Option(help="NAME=VALUE for timm, such as widths=16,32,64,128.")] = None,
    epochs: Annotated[int | None, Option(min=1, help="Passes over DATA: 90, or 20 with --pretrained.")] = None,
    lr: Annotated[float | None, Option(min=0, help="SGD's first rate: 0.1, or 0.01 to retrain a backbone.")] = None,
    milestone: Annotated[list[int] | None, Option(min=1, help="The rate falls tenfold after this epoch.")] = None,
    momentum: Annotated[float | None, Option(min=0, max=1, help="By default 0.9.")] = None,
    weight_decay: Annotated[float | None, Option(min=0, help="By default 0.0005.")] = None,
    batch_size: Annotated[int | None, Option(min=2, help="Over all processes together. By default 64.")] = None,
    augment: Annotated[bool, Option(help="The paper's random crop, colour jitter and flip.")] = True,
    flip: Annotated[bool, Option(help="Whether augmentation may mirror a photo.")] = True,
    min_scale: Annotated[float, Option(help="The least share of a photo's area that its crop keeps.")] = 0.08,
    valid_pct: Annotated[float, Option(help="The share to hold out where there is no validation set.")] = 0.1,
    mixed_precision: Annotated[bool | None, Option(help="Train in 16 bits. By default on a GPU only.")] = None,
    workers: Annotated[int | None, Option(min=0, help="Processes that read photos. None on a CPU by default.")] = None,
    split_file: Annotated[Path | None, Option(help='JSON with lists "base" and "novel" of class folders.')] = None,
    *,
    reading: options.Reading,
    pixel_bits: options.PixelBits = None,
    overwrite: options.Overwrite = False,
    device: options.Device = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Train a first model on DATA. If it is stopped, the same command goes on from the last finished epoch."""
    from fastai.torch_core import rank_distrib

    from mvcn_fast._fastai.functions import save_classifier
    from mvcn_fast._fastai.monitoring import ShowProgress
    from mvcn_fast._storage.folder import check_output, model_output
    from mvcn_fast._training.pretrain_learner import pretrain_learner

    is_first = rank_distrib() == 0  # of several processes, one prints and writes
    target = output.expanduser().resolve()
    if is_first:
        check_output(output.expanduser(), overwrite)  # which must be a folder
    checkpoint = target.with_name(f"{target.name}.checkpoint")
    with model_output(output, overwrite) if is_first else nullcontext():  # two runs would share the checkpoint
        learn = pretrain_learner(
            data,
            arch,
            preset=preset,
            pretrained=pretrained,
            freeze=freeze,
            size=size,
            pixel_bits=pixel_bits,
            model_args=dict(map(_model_argument, model_arg or ())),
            augment=augment,
            flip=flip,
            min_scale=min_scale,
            valid_pct=valid_pct,
            split_file=split_file,
            bs=batch_size,
            mixed_precision=mixed_precision,
            num_workers=workers,
            device=device,
            seed=seed,
            **reading.keywords(),
        )
        if is_first:
            with TemporaryDirectory() as rehearsal:  # refuses before the work what could not be saved after
                save_classifier(learn, Path(rehearsal, "model"))
        line = "lr {lr:.2g}, train loss {train_loss:.3f}, valid loss {valid_loss:.3f}, accuracy {accuracy:.1%}"
        with learn.no_bar(), learn.no_logging():
            history = learn.fit_sgd(
                epochs,
                lr,
                milestones=milestone or None,
                momentum=momentum,
                weight_decay=weight_decay,
                checkpoint=checkpoint,
                cbs=[ShowProgress(line)] if is_first else [],
            )
        if not is_first:
            return
        save_classifier(learn, output, overwrite)
        checkpoint.unlink(missing_ok=True)

    history = [{**epoch, "accuracy": 100 * epoch["accuracy"]} for epoch in history]
    classes, accuracy = len(learn.dls.vocab), history[-1]["accuracy"]
    if json:
        print_json({"output": str(output), "classes": classes, "accuracy": accuracy, "history": history})
    else:
        print(f"Accuracy on {len(learn.dls.valid_ds)} validation images: {accuracy:.1f}%")
        print(f"Saved {classes} classes to {one_line(output)}")


def _model_argument(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise MVCNError(f"--model-arg takes NAME=VALUE, such as drop_block_rate=0.1, not {text!r}")
    try:
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (ValueError, SyntaxError):
        return name, value  # a bare word, as in global_pool=max
