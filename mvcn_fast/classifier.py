"""The one object that Python, the command line and the page all call.

Only a Learner, `DataLoaders`, training the network and the recipes that augment photos need fastai. It takes seconds
to import, so that happens where one of those is met.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from mvcn_fast._backbones.features import DEFAULT_VIEWS
from mvcn_fast._backbones.files import is_export
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.pixel_depth import with_bits
from mvcn_fast._backbones.preprocessing import Transform
from mvcn_fast._common.devices import Device, choose_device
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.model_options import refuse_hints
from mvcn_fast._evaluation.accuracy import Accuracy, Evaluated, Exported, evaluate
from mvcn_fast._onnx.runtime import is_onnx
from mvcn_fast._photos.answers import UNKNOWN_RATE
from mvcn_fast._photos.given import read_held_out, read_teaching_photos, read_training_photos, readable_photos
from mvcn_fast._photos.listing import read_split
from mvcn_fast._photos.samples import Sample, Split
from mvcn_fast._recipes.recipe import Recipe
from mvcn_fast._solver.fit_head import get_recipe
from mvcn_fast._solver.mvcn import Auto
from mvcn_fast._storage.folder import check_not_worse, model_output, save_folder
from mvcn_fast._storage.opening import open_network, require_classes
from mvcn_fast._teaching import edits
from mvcn_fast._teaching.fit import teach
from mvcn_fast._teaching.joining import joined, model_of, predictor_of
from mvcn_fast._teaching.model import Model
from mvcn_fast._teaching.round import Options, Round, one_size
from mvcn_fast._teaching.second_backbone import with_second_backbone

if TYPE_CHECKING:
    from fastai.learner import Learner

    from mvcn_fast._onnx.writing import Written

__all__ = ["Classifier"]


class Classifier(Model):
    """A model that takes further classes: its original head, plus everything that it was taught.

    It is a value. Every change returns a new one, and leaves this one as it was. `classes` holds the names in order,
    and `report` says how the `add`, `retrain` or `distil` went that made it.
    """

    @classmethod
    @torch.random.fork_rng(devices=[])  # building a network draws numbers
    def load(
        cls,
        model: Any,
        *,
        vocab: Sequence[str] | Path | None = None,
        transform: Transform | None = None,
        arch: str | None = None,
        size: int | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        pixel_bits: int | None = None,
        pretrained: bool = True,
        trust_pickle: bool = False,
        device: Device = None,
    ) -> "Classifier":
        """Open a private copy of a model. A backbone without a head has no classes until you add some.

        - `model`: A timm or Hugging Face name, a saved folder, a trained Learner, its `.pkl` export, an `nn.Module`, or
          a file of weights.
        - `vocab`: The classes' names, or the `Path` of a file that lists them, for a model that does not have them.
        - `transform`: From a PIL image to the model's input, for a model that does not have its own.
        - `arch`: The timm or torchvision architecture of a file of weights.
        - `size`: The side in pixels of the input that those weights were trained on.
        - `mean`, `std`: The normalisation that they were trained with, for pixels from 0 to 1. A file that does not
          state these three is refused without them, or a `transform`.
        - `pixel_bits`: How many bits its 16-bit photos use where they do not say, such as 12. A save keeps it.
        - `pretrained`: Whether a timm or torchvision name comes with its weights.
        - `trust_pickle`: Allow a `.pkl` file, although loading one can run any code.
        - `device`: By default a GPU if there is one.
        """
        hints = {"vocab": vocab, "transform": transform, "arch": arch, "size": size, "mean": mean, "std": std}
        whole = open_model(model, device, pixel_bits, pretrained=pretrained, trust_pickle=trust_pickle, **hints)
        return model_of(whole, cls)

    @torch.random.fork_rng(devices=[])
    def add(
        self,
        data: Any = None,
        *,
        second_backbone: Any = None,
        base_data: Any = None,
        unlabelled: Any = None,
        descriptions: Mapping[str, str] | None = None,
        extend: bool = False,
        replace: bool | Collection[str] = False,
        revise_old: bool | None = None,
        use_names: bool | None = None,
        balance: float | None = None,
        max_forgetting: float | None = None,
        keep_statistics: bool | None = None,
        recipe: str | Recipe = "auto",
        views: int | None = DEFAULT_VIEWS,
        trust_pickle: bool = False,
        seed: int | None = None,
        fn_col: int | str | None = None,
        label_col: int | str | None = None,
        folder: str | Path | None = None,
        encoding: str | None = None,
        class_depth: int | None = None,
        skip_unreadable: bool = False,
    ) -> "Classifier":
        """Remember these photos, and solve the head again. Old classes keep their places, and new ones follow sorted.

        - `data`: Class folders, a .zip, a table, a DataFrame, `{label: photos}` or `DataLoaders`.
        - `second_backbone`: A general model whose features the classes use too: "siglip", which also reads the classes'
          names, the smaller "dinov2", or anything that `load` opens with `trust_pickle`. The result keeps it.
        - `base_data`: Labelled photos of some or all old classes, to learn from and to measure the loss on.
        - `unlabelled`: Unsorted photos from where the model works, as `predict` takes them, to learn from too.
        - `descriptions`: For a model that reads names, words that stand for a class, as `{label: text}`. A label that
          neither the model nor `data` has becomes a class without photos, and `data` may then be left out.
        - `extend`: Classes that the model already has learn from their photos in `data` too.
        - `replace`: The classes that the model already has and that start again from `data`, or True for all such.
        - `revise_old`: Whether photos and names may change the original classes' scores. By default they may with a
          second backbone, and not without one. Like the next four, the choice lasts through later changes.
        - `use_names`: False leaves the names unused.
        - `balance`: Positive values favour the new classes, negative ones the old. Useful from about -1 to 1.
        - `max_forgetting`: The points of accuracy that the labelled photos of old classes may lose.
        - `keep_statistics`: Whether the model remembers its photos' features. It does until you switch that off.
        - `recipe`: `"auto"`, or for comparison `"paper"`, `"plain"` or a `Recipe`.
        - `views`: For those others, the passes over each photo: once plain, then augmented. None augments afresh.
        - `seed`: Fixes the recipe's random draws. It lasts through later changes, and is 0 at first.
        - `fn_col`, `label_col`: The columns of a table as `data`, where those of its files and labels are not clear.
        - `folder`: Where that table's file names start from; by default its own folder.
        - `encoding`: That of a CSV file which is not UTF-8, such as "cp1252" or "utf-16".
        - `class_depth`: Which level of nested folders names the classes, from 1.
        - `skip_unreadable`: Leave out unreadable images with a warning.
        """
        recipe = get_recipe(recipe, balance=balance, max_forgetting=max_forgetting)
        reading: dict[str, Any] = {"encoding": encoding, "class_depth": class_depth, "skip_unreadable": skip_unreadable}
        given = read_teaching_photos(
            data, base_data, unlabelled, read_data, fn_col=fn_col, label_col=label_col, folder=folder, **reading
        )
        options = Options(
            extend=extend,
            replace=replace,
            descriptions=descriptions,
            revise_old=revise_old,
            use_names=use_names,
            seed=seed,
        )
        begun = Round.begin(self, given, options, open_second(second_backbone, self.device, trust_pickle=trust_pickle))
        if isinstance(recipe, Auto) and views is not None:
            return teach(begun, recipe, keep_statistics)
        from mvcn_fast._fastai.round_learner import teach_augmented

        return teach_augmented(begun, recipe, views, keep_statistics)

    def rename(
        self, names: Mapping[str, str], *, second_backbone: Any = None, use_names: bool | None = None
    ) -> "Classifier":
        """Give classes `{old: new}` names. Each keeps its photos, its description and its history.

        A model that reads names needs its text half for a new one. Where that is not on the hub, give the whole model
        again as `second_backbone`, or do without names with `use_names=False`.
        """
        return edits.rename(self._for_new_names(second_backbone, use_names), names)

    def merge(
        self, names: Iterable[str], into: str, *, second_backbone: Any = None, use_names: bool | None = None
    ) -> "Classifier":
        """Make one class of these. `into` is a new name, or a class that takes them in. The rest is as in `rename`."""
        return edits.merge(self._for_new_names(second_backbone, use_names), names, into)

    def remove(self, names: str | Iterable[str]) -> "Classifier":
        """Remove these classes, and what the model remembers of their photos."""
        return edits.remove(self, names)

    def keep(self, names: str | Iterable[str] = (), *, added: bool = False) -> "Classifier":
        """Remove all but these classes and, with `added`, the added ones."""
        return edits.keep(self, names, added)

    def evaluate(self, data: Any, *, before: Any = None, trust_pickle: bool = False, **reading: Any) -> Accuracy:
        """Accuracy on the classes that any round added, on the others, and the mean of the two.

        Photos that the model remembers, with a label or without, are left out and counted.

        - `data`: As in `add`, or a list of such; where it has a validation set, only that counts.
        - `before`: An earlier model, or an ONNX file. The result's `before` then says which classes lost, and to which.
        - `trust_pickle`: As in `load`.
        - `reading`: The options of `add` from `fn_col` on.
        """
        hints = {"trust_pickle": trust_pickle, "pixel_bits": self.pixel_bits}  # both see the same photos
        earlier = None if before is None else open_predictor(before, self.device, **hints)
        return evaluate(self, self.classes.respelt(read_held_out(data, read_data, **reading)), earlier)

    def retrain(
        self,
        photos: Any,
        unlabelled: Any = None,
        arch: str | None = None,
        *,
        size: int | None = None,
        epochs: int | None = None,
        checkpoint: str | Path | None = None,
        seed: int = 0,
        **reading: Any,
    ) -> "Classifier":
        """Train one plain network, all of it, on labelled photos and on this model's answers.

        It keeps the classes and their history, and remembers these photos in place of the earlier ones. It refuses
        where the photos leave out old classes, which would fade.

        - `photos`: As `data` in `add`, or a list of such, with about 20 or more of each class. A tenth are held out,
          unless there is a validation set. A label that the model lacks becomes a class.
        - `unlabelled`: As in `add`. Sixty or more can show the old classes in place of labelled photos.
        - `arch`, `size`, `checkpoint`, `seed`: As in `distil`.
        - `epochs`: By default 16, and down to 6 for many thousands of photos.
        - `reading`: The options of `add` from `fn_col` on.
        """
        given = read_training_photos(photos, unlabelled, read_data, **reading)
        from mvcn_fast._training.retraining import retrain
        from mvcn_fast._training.student import Course

        return retrain(self, given, Course(arch=arch, size=size, epochs=epochs, checkpoint=checkpoint, seed=seed))

    def distil(
        self,
        photos: Any,
        arch: str | None = None,
        *,
        size: int | None = None,
        epochs: int | None = None,
        checkpoint: str | Path | None = None,
        skip_unreadable: bool = False,
        seed: int = 0,
    ) -> "Classifier":
        """Train one plain network on this model's answers. It keeps the classes and their history, and no photos.

        - `photos`: Unlabelled ones as `predict` takes them: at least 60, and better 1,000. A tenth are held out.
        - `arch`: A timm name or folder, which starts from its own weights if it has any, and knows only the classes
          that the photos show. By default the model's first backbone, which keeps what it knew of the others.
        - `size`: The side of the input of `arch` in pixels; by default its own.
        - `epochs`: By default 14 for 1,000 photos, up to 30 for fewer, and down to 4 for more.
        - `checkpoint`: A file that is replaced after every epoch. Where it exists, the same call goes on from there.
        - `skip_unreadable`: Leave out unreadable photos with a warning.
        - `seed`: Fixes the held-out photos, and the order and the crops of the others.
        """
        found = list(readable_photos(photos, skip_unreadable).values())
        require_classes(joined(self))
        from mvcn_fast._training.distillation import distil
        from mvcn_fast._training.student import Course

        return distil(self, found, Course(arch=arch, size=size, epochs=epochs, checkpoint=checkpoint, seed=seed))

    def save(
        self, path: str | Path, overwrite: bool = False, *, keep_statistics: bool = True, check_on: Sequence[Any] = ()
    ) -> Path:
        """Save as a folder without pickle or, where `path` ends in `.pkl`, as fastai's export. The save is atomic.

        - `overwrite`: Replace an earlier model, and never anything else. A folder that another change has been saved
          to since this model was loaded from it is refused, and so is a better model after `retrain`.
        - `keep_statistics`: False writes a copy to hand on, without photos' features, history or descriptions.
        - `check_on`: A few photos on which the folder must give this model's scores, beside a made-up one.
        """
        whole, path = require_classes(joined(self)), Path(path).expanduser()
        whole = whole if keep_statistics else whole.without_past()
        if not is_export(path):
            save_folder(whole, path, overwrite, check_on)
            return path
        from mvcn_fast._fastai.view import predicting_learner

        with model_output(path, overwrite):
            check_not_worse(whole, path)
            predicting_learner(whole, "cpu").export(path)
        return path

    def to_onnx(
        self,
        path: str | Path,
        overwrite: bool = False,
        *,
        familiarity: bool = False,
        unknown_rate: float = UNKNOWN_RATE,
        int8: Any = None,
        standalone: bool = False,
        opset: int | None = None,
    ) -> "Written":
        """Write an ONNX file from `images` to `logits`, with `labels` and `preprocessing` as JSON in its metadata.

        The file holds no photo's features and no history, though a head from few photos reveals which they were. It is
        kept only if it gives this model's probabilities on real photos. The result has the `largest_logit_difference`,
        and with `int8` the `int8_agreement` on `int8_photos` photos.

        - `familiarity`: Add the outputs `familiarity` and `unknown`, as in `predict` with that `unknown_rate`.
        - `int8`: Photos as `predict` takes them, 60 or more that it was not taught. Quantise to 8 bits, calibrated on
          up to half of them, if the others show that it keeps 90% of its answers.
        - `standalone`: Go from `photo`, uint8 RGB of shape (height, width, 3), to its `probabilities`.
        - `opset`: The ONNX opset. By default PyTorch's.
        """
        from mvcn_fast._onnx.writing import write_onnx  # its checks import scikit-learn

        rate, whole = unknown_rate if familiarity else None, require_classes(joined(self))
        return write_onnx(whole, path, overwrite, rate, int8=int8, standalone=standalone, opset=opset)

    def to_learner(self, device: Device = None) -> "Learner":
        """A fastai Learner on a copy of the model, by default on the same device. It has this model's `report`."""
        from mvcn_fast._fastai.view import predicting_learner

        learn = predicting_learner(require_classes(joined(self)), device or self.device)
        learn.report = self.report
        return learn

    def _for_new_names(self, second_backbone: Any, use_names: bool | None) -> "Classifier":
        second = open_second(second_backbone, self.device)
        model = self if second is None else with_second_backbone(self, second)
        if len(model.backbones) > len(self.backbones):
            raise MVCNError("this model has no such backbone: an edit takes one only to read a new name")
        return edits.with_names_setting(model, use_names)


def open_model(model: Any, device: Device = None, pixel_bits: int | None = None, **hints: Any) -> LabelledNetwork:
    """Return any model as one network on `device`. `hints` are those of `Classifier.load`."""
    place = choose_device(device)
    if isinstance(model, Model):
        refuse_hints(hints, "a Classifier")
        whole = joined(model.changed(backbones=tuple(backbone.on(place) for backbone in model.backbones)))
        return replace(whole, preprocessing=with_bits(whole.preprocessing, pixel_bits))
    further = []
    if is_export(model) or hasattr(model, "dls"):
        from mvcn_fast._fastai.learner_adapter import LearnerAdapter

        further.append(LearnerAdapter())
    whole = open_network(model, further, **hints)
    whole.network.to(place)
    return replace(whole, preprocessing=with_bits(whole.preprocessing, pixel_bits))


def open_for(samples: Sequence[Sample], model: Any, device: Device = None, **hints: Any) -> Classifier:
    """`Classifier.load`, where a network that does not resize may take no other size than that of these photos."""
    whole = open_model(model, device, **hints)
    return model_of(replace(whole, photo_size=whole.photo_size or one_size(whole.preprocessing, samples)), Classifier)


def open_second(model: Any, device: Device, **hints: Any) -> LabelledNetwork | None:
    """Return a model of which only the features are wanted, if there is one."""
    return None if model is None else open_model(model, device, named=False, **hints)


def open_predictor(model: Any, device: Device = None, **hints: Any) -> Evaluated:
    """Return a `Classifier`, or another model that can only predict."""
    if is_onnx(model):
        refuse_hints(hints, "an ONNX file")
        return Exported(model, None if device is None else str(device), pixel_bits=hints.get("pixel_bits"))
    whole = require_classes(open_model(model, device, **hints), check=hints.get("vocab") is not None)
    return predictor_of(whole, Classifier)


def read_data(data: Any, **reading: Any) -> Split:
    """`read_split`, for fastai's `DataLoaders` too."""
    if not hasattr(data, "loaders"):
        return read_split(data, **reading)
    from mvcn_fast._fastai.loaders import read_dls

    return read_dls(data, **reading)
