"""The model card in a saved folder."""

import re
from typing import Any

from mvcn_fast._models.classes import Classes

_CARD = """\
---
library_name: timm
pipeline_tag: image-classification
---
# {architecture} with {count} classes

{origin}

## Use

```python
{imports}

model = timm.create_model("local-dir:THIS_FOLDER", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
labels = model.pretrained_cfg["label_names"]
```

The input is an upright image, brought to {size}. Every image gets one label: the model cannot answer "none of these".
The folder holds no images. Weights that came from another model stay under that model's licence.
"""

_ADDED = """\
mvcn_fast added these from a few images each, and left the backbone as it was. Measure them on images of your own.

{items}"""


def model_card(config: dict[str, Any], classes: Classes) -> str:
    items = "\n".join(f"- {_as_text(classes.names[row])}" for row in classes.added)
    ours = config["architecture"].startswith("resnet12")
    return _CARD.format(
        architecture=_as_text(config["architecture"]),
        count=len(classes.names),
        origin=_ADDED.format(items=items) if items else "Saved by mvcn_fast. `config.json` lists the classes.",
        imports="import timm" + ("\nimport mvcn_fast.resnet12  # registers the architecture" if ours else ""),
        size=" x ".join(map(str, config["input_size"])),
    )


def _as_text(name: str) -> str:
    """A name that Markdown shows as it is, and never as a link, an image or HTML. In a word, - and _ are safe."""
    return re.sub(
        r"(?!(?<=[^\W_])[-_](?=[^\W_]))[!-/:-@\[-`{-~]", lambda mark: f"&#{ord(mark[0])};", " ".join(name.split())
    )
