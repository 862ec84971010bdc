"""The model card in a saved folder."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mvcn_fast._backbones.files import config_of
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.preprocessing import first_of, probe_image

CARD = "README.md"
_CARD = """\
---
library_name: {library}
pipeline_tag: image-classification
---
# {title}

{origin}

## Use

```python
{usage}
```

The input is an upright image, brought to {size}. Every image gets one label.
The folder holds no images. Any `statistics.tensors` holds the features of those that the model was taught, and
`mvcn export` writes a copy without them. Even then, a head that was taught from few images reveals which they were, to
anyone who has candidates to try. Weights that came from another model stay under that model's licence.
"""
_SEAL = "\n<!-- Each save replaces this card until you edit it. Checksum: {} -->\n"
# The checksums of every wording that had no seal, without its title, classes and size.
_UNSEALED = """
04b4cdf2ee 2000fea8e0 2137b25907 2c12a058bf 3887dd17f9 3b7ff21506 3fc779e025 475e747ade 682a92ee09 6a2e1a6592
83b554a67c 9bbba8a213 9d8b6319b8 aeec2ce2bb d394a171b4 e576a6d580 e6e83014c4 eb3173506a f1682ff538 f6da998a95
"""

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
    if not (earlier / CARD).exists() or _is_unedited(earlier):
        added = [_as_text(classifier.classes.names[row]) for row in classifier.classes.added]
        size = " x ".join(map(str, first_of(classifier.preprocessing)(probe_image(classifier.photo_size)).shape))
        text = _card(config_of(draft), added, size)
        (draft / CARD).write_text(text + _SEAL.format(_checksum(text)), encoding="utf-8")


def _is_unedited(folder: Path) -> bool:
    text, config = (folder / CARD).read_text(encoding="utf-8", errors="replace"), config_of(folder)
    body = text.rpartition("\n<!--")[0]
    if text == body + _SEAL.format(_checksum(body)):
        return True
    items = {f"- {_as_text(name)}\n" for name in _names(config)}
    wording = "".join(line for line in text.replace(_title(config), "", 1).splitlines(True) if line not in items)
    return _checksum(re.sub(r"(?<=brought to )\d+( x \d+)*", "", wording)) in _UNSEALED.split()


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def _title(config: dict[str, Any]) -> str:
    architecture = config.get("architecture") or config.get("model_type") or "A classifier"
    return f"{_as_text(architecture)} with {len(_names(config))} classes"


def _names(config: dict[str, Any]) -> list[str]:
    return list(map(str, config.get("label_names") or config.get("id2label", {}).values()))


def _card(config: dict[str, Any], added: Sequence[str], size: str) -> str:
    items = "\n".join(f"- {name}" for name in added)
    library = "timm" if "architecture" in config else "transformers" if "model_type" in config else "mvcn_fast"
    usage = _USAGE[library]
    if config.get("architecture", "").startswith("resnet12"):
        usage = usage.replace("import timm", "import timm\nimport mvcn_fast.resnet12  # registers the architecture")
    origin = _ADDED.format(items=items) if items else "Saved by mvcn_fast. `config.json` lists the classes."
    return _CARD.format(library=library, title=_title(config), origin=origin, usage=usage, size=size)


def _as_text(name: str) -> str:
    """A name that Markdown shows as it is, and never as a link, an image or HTML. In a word, - and _ are safe."""
    return re.sub(
        r"(?!(?<=[^\W_])[-_](?=[^\W_]))[!-/:-@\[-`{-~]", lambda mark: f"&#{ord(mark[0])};", " ".join(name.split())
    )
