"""The folder of a classifier with two backbones."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mvcn_fast._backbones.adapters import Hints, Opened
from mvcn_fast._backbones.both_inputs import BothInputs
from mvcn_fast._backbones.classes import numbered_classes
from mvcn_fast._backbones.files import (
    CONFIG,
    WEIGHTS,
    config_of,
    read_tensors,
    write_json,
    write_tensors,
)
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.preprocessing import timm_steps
from mvcn_fast._backbones.two_backbones import SecondBackbone, TwoBackboneNetwork

FIRST, SECOND = "first_backbone", "second_backbone"
_PLAIN = {"crop_pct": 1.0, "crop_mode": "squash", "interpolation": "bilinear", "mean": (0.5,) * 3, "std": (0.5,) * 3}


def write_backbone_folders(
    classifier: LabelledNetwork, folder: Path, write_folder: Callable[[LabelledNetwork, Path], None]
) -> bool:
    """Each backbone is a folder of its own kind. Ours holds the layer that joins them."""
    if not isinstance(network := classifier.network, TwoBackboneNetwork):
        return False
    second = network.second
    both = getattr(classifier.preprocessing, "both", None)
    settings = {**second.settings(), "first_size": both and second.first_size}
    inputs = both.second if both else timm_steps({"input_size": (3, *second.size), **_PLAIN})  # which is never used
    backbones = {
        FIRST: classifier.first_backbone(),
        SECOND: LabelledNetwork(second.whole(), inputs, numbered_classes(1)),
    }
    for name, backbone in backbones.items():
        (folder / name).mkdir()
        write_folder(backbone, folder / name)
    write_json(folder / CONFIG, {"label_names": list(classifier.classes.names), SECOND: settings})
    write_tensors(folder / WEIGHTS, network.second_head.state_dict())
    return True


def read_backbone_folders(folder: Path, read_folder: Callable[[Path, Hints], Opened]) -> Opened | None:
    if SECOND not in config_of(folder):
        return None
    first, second = (read_folder(folder / name, Hints()) for name in (FIRST, SECOND))
    weights = read_tensors(folder / WEIGHTS)
    backbone = SecondBackbone(second.network, **config_of(folder)[SECOND])
    network = TwoBackboneNetwork(first.network, backbone, len(weights["weight"]))
    network.second_head.load_state_dict(weights)
    if backbone.first_size:
        assert first.preprocessing is not None and second.preprocessing is not None
        first = replace(first, preprocessing=BothInputs(first.preprocessing, second.preprocessing))
    return replace(first, network=network)
