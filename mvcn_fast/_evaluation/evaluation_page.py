"""An evaluation as one HTML page that needs no other file."""

import base64
import io
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import ImageOps

from mvcn_fast._photos.images import open_image
from mvcn_fast._photos.pixels import ANY_BITS
from mvcn_fast._photos.samples import photo_named

_THUMBNAIL = 144


def evaluation_page(title: str, result: Mapping[str, Any]) -> str:
    """`result` is what `mvcn evaluate --json` prints."""
    pages = Environment(loader=PackageLoader("mvcn_fast._evaluation", "."), autoescape=True, undefined=StrictUndefined)
    pages.filters |= {"thumbnail": _thumbnail, "photo": photo_named, "comparison": comparison, "lost_to": lost_to}
    scored = [group for group in ("novel", "base", "mean") if result[group] is not None]
    compared = result["before"]["classes"] if result.get("before") else []
    changed = [row for row in compared if row["lost_to"] or row["before"] != row["after"]]
    return pages.get_template("evaluation_page.html").render(title=title, result=result, scored=scored, changed=changed)


def comparison(before: Mapping[str, Any]) -> str:
    change = (
        f"a loss of {before['forgetting']:.1f}"
        if before["forgetting"] >= 0
        else f"a gain of {-before['forgetting']:.1f}"
    )
    return (
        f"On the {before['photos']} photos of classes that both models have, accuracy went from "
        f"{before['before']:.1f} to {before['after']:.1f}%, {change} points."
    )


def lost_to(row: Mapping[str, Any]) -> str:
    return ", ".join(f"{label} ({count})" for label, count in row["lost_to"].items())


def _thumbnail(photo: Any, side: int = _THUMBNAIL) -> str:
    small = ImageOps.contain(open_image(photo, side, bits=ANY_BITS), (side, side))
    small.save(jpeg := io.BytesIO(), "JPEG", quality=70)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
