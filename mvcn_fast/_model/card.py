"""The model card in a saved folder."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mvcn_fast._model.files import config_of
from mvcn_fast._model.network import LabelledNetwork
from mvcn_fast._model.preprocessing import first_of, probe_image

CARD = "README.md"
_CARD = """\
---
library_name: {library}
pipeline_tag: image-classification
---
# {architecture} with {count} classes

{origin}

## Use

```python
{usage}
```

The input is an upright image, brought to {size}. Every image gets one label.
The folder holds no images. Any `statistics.tensors` holds the features of those that the model was taught, and
`mvcn export` writes a copy without them. Weights that came from another model stay under that model's licence.
"""
# What earlier releases wrote, and today's words for it. A card that differs in no other way was not edited.
_REWORDED = {
    ", and left the backbone as it was": "",
    ': the model cannot answer "none of these"': "",
    "no images. Weights": _CARD[_CARD.index("no images.") : _CARD.index(" that came from")],
}

_USAGE = {
    "timm": """\
import timm

model = timm.create_model("local-dir:THIS_FOLDER", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
labels = model.pretrained_cfg["label_names"]""",
    "transformers": """\
from transformers import pipeline

pipeline("image-classification", "THIS_FOLDER")("photo.jpg")""",
    "mvcn_fast": """\
from mvcn_fast import load_classifier

load_classifier("THIS_FOLDER").predict("photo.jpg")""",
}

_ADDED = """\
mvcn_fast added these from a few images each. Measure them on images of your own.

{items}"""


def write_card(classifier: LabelledNetwork, draft: Path, earlier: Path) -> None:
    """Write the card into `draft`, unless the folder that it replaces has a README with words of the user's."""
    if not (earlier / CARD).exists() or _is_as_written(earlier):
        added = [_as_text(classifier.classes.names[row]) for row in classifier.classes.added]
        size = " x ".join(map(str, first_of(classifier.preprocessing)(probe_image(classifier.photo_size)).shape))
        (draft / CARD).write_text(_card(config_of(draft), added, size), encoding="utf-8")


def _is_as_written(folder: Path) -> bool:
    text, config = (folder / CARD).read_text(encoding="utf-8", errors="replace"), config_of(folder)
    for earlier, now in _REWORDED.items():
        text = text.replace(earlier, now)
    names = set(map(_as_text, _names(config)))
    added = [item for item in re.findall(r"^- (.*)$", text, re.MULTILINE) if item in names]
    size = re.search(r"brought to (\d+(?: x \d+)*)", text)
    return size is not None and text == _card(config, added, size[1])


def _names(config: dict[str, Any]) -> list[str]:
    return list(map(str, config.get("label_names") or config.get("id2label", {}).values()))


def _card(config: dict[str, Any], added: Sequence[str], size: str) -> str:
    items = "\n".join(f"- {name}" for name in added)
    library = "timm" if "architecture" in config else "transformers" if "model_type" in config else "mvcn_fast"
    architecture, usage = config.get("architecture") or config.get("model_type") or "A classifier", _USAGE[library]
    if architecture.startswith("resnet12"):
        usage = usage.replace("import timm", "import timm\nimport mvcn_fast.resnet12  # registers the architecture")
    return _CARD.format(
        library=library,
        architecture=_as_text(architecture),
        count=len(_names(config)),
        origin=_ADDED.format(items=items) if items else "Saved by mvcn_fast. `config.json` lists the classes.",
        usage=usage,
        size=size,
    )


def _as_text(name: str) -> str:
    """A name that Markdown shows as it is, and never as a link, an image or HTML. In a word, - and _ are safe."""
    return re.sub(
        r"(?!(?<=[^\W_])[-_](?=[^\W_]))[!-/:-@\[-`{-~]", lambda mark: f"&#{ord(mark[0])};", " ".join(name.split())
    )
