"""Any other module. It is saved where it is made of parts that `blueprint.py` can build again."""

from pathlib import Path
from typing import Any

from torch import nn

from mvcn_fast._backbones.adapters import Adapter, Hints, Opened
from mvcn_fast._backbones.blueprint import blueprint_of, build
from mvcn_fast._backbones.classes import named_classes
from mvcn_fast._backbones.files import CONFIG, WEIGHTS, config_of, read_tensors, write_json, write_tensors
from mvcn_fast._backbones.network import LabelledNetwork


class ModuleAdapter(Adapter):
    order = 100

    def open(self, source: Any, hints: Hints) -> Opened | None:
        if isinstance(source, nn.Module):
            return Opened(source, None, None)
        if "network" not in (config := config_of(source)):
            return None
        network = build(config["network"])
        (state := network.state_dict()).clear()  # it keeps its version, which MNASNet asks for
        state.update(read_tensors(source / WEIGHTS))
        network.load_state_dict(state)
        return Opened(network, named_classes(config["label_names"]), None)

    def write(self, classifier: LabelledNetwork, folder: Path) -> bool:
        config = {"label_names": list(classifier.classes.names), "network": blueprint_of(classifier.network)}
        write_json(folder / CONFIG, config)
        write_tensors(folder / WEIGHTS, classifier.network.state_dict())
        return True


ADAPTER = ModuleAdapter()
