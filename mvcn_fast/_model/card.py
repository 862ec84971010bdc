"""The model card in a saved folder."""

import re
from typing import Any

from mvcn_fast._model.network import LabelledNetwork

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

The input is an upright image, brought to {size}. Every image gets one label: the model cannot answer "none of these".
The folder holds no images. Weights that came from another model stay under that model's licence.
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
mvcn_fast added these from a few images each, and left the backbone as it was. Measure them on images of your own.

{items}"""


def model_card(config: dict[str, Any], classifier: LabelledNetwork) -> str:
    """`config` is the folder's."""
    classes = classifier.classes
    items = "\n".join(f"- {_as_text(classes.names[row])}" for row in classes.added)
    library = "timm" if "architecture" in config else "transformers" if "model_type" in config else "mvcn_fast"
    architecture, usage = config.get("architecture") or config.get("model_type") or "A classifier", _USAGE[library]
    if architecture.startswith("resnet12"):
        usage = usage.replace("import timm", "import timm\nimport mvcn_fast.resnet12  # registers the architecture")
    return _CARD.format(
        library=library,
        architecture=_as_text(architecture),
        count=len(classes.names),
        origin=_ADDED.format(items=items) if items else "Saved by mvcn_fast. `config.json` lists the classes.",
        usage=usage,
        size=" x ".join(map(str, classifier.example().shape[1:])),
    )


def _as_text(name: str) -> str:
    """A name that Markdown shows as it is, and never as a link, an image or HTML. In a word, - and _ are safe."""
    return re.sub(
        r"(?!(?<=[^\W_])[-_](?=[^\W_]))[!-/:-@\[-`{-~]", lambda mark: f"&#{ord(mark[0])};", " ".join(name.split())
    )
