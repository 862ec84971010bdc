"""Find the columns of a table that hold a box in each photo."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.rows import header_key, number

# Without underscores, and without a word such as "bbox" in front.
_CORNERS = ["xmin ymin xmax ymax", "minx miny maxx maxy", "x1 y1 x2 y2", "x0 y0 x1 y1", "xtl ytl xbr ybr"]
_CORNERS += ["left top right bottom"]
_TOP_LEFTS = ["xmin ymin", "left top", "x1 y1", "boxx boxy"]
_CENTRES = ["xcenter ycenter", "centerx centery", "xcentre ycentre", "cx cy", "xc yc"]
_PREFIX = re.compile(r"^(b?box|boundingbox|roi|rect|crop)")
_UNCLEAR = re.compile(r"(b?box|boundingbox)(es)?|[xy](min|max)|xyxy|xywh")
HEADERS = "xmin, ymin, xmax and ymax"


class BoxColumns(NamedTuple):
    positions: tuple[int, ...]
    anchor: float | None
    """None for two corners. Else a point and a size, with this share of the size before the point."""

    def box(self, cells: Sequence[str]) -> tuple[float, ...]:
        """Left, top, right and bottom from the four cells. Empty where they are all blank, for the whole photo."""
        if not any(cells):
            return ()
        left, top, right, bottom = map(number, cells)
        if self.anchor is not None:
            left, top = left - self.anchor * right, top - self.anchor * bottom
            right, bottom = left + right, top + bottom
        if not (left < right and top < bottom and math.isfinite(left + top + right + bottom)):
            raise MVCNError("a box needs four numbers, with its right past its left and its bottom past its top")
        box = tuple(round(edge, 6) for edge in (left, top, right, bottom))
        return tuple(min(edge, 1.0) for edge in box) if max(box) < 1.5 else box  # shares may overshoot a little


def box_columns(header: Sequence[str]) -> BoxColumns | None:
    """Those that the header names. Columns that hold a box in a form that could mean two things are refused."""
    keys = [header_key(name).replace("_", "") for name in header]
    places = {key: at for at, key in enumerate(keys)}
    # A box's own width outranks the photo's.
    places |= {_PREFIX.sub(mark, key): at for at, key in enumerate(keys) if _PREFIX.match(key) for mark in ("", "box")}
    sizes = ("boxw boxh", "boxwidth boxheight", "w h", "width height")
    forms: list[tuple[str, float | None]] = [(names, None) for names in _CORNERS]
    forms += [(f"{point} {size}", 0.0) for point in _TOP_LEFTS for size in sizes]
    forms += [(f"{point} {size}", 0.5) for point in _CENTRES for size in sizes]
    for names, anchor in forms:
        if all(name in places for name in names.split()):
            return BoxColumns(tuple(places[name] for name in names.split()), anchor)
    if any(map(_UNCLEAR.fullmatch, keys)) or any({"x", "y", *size.split()} <= places.keys() for size in sizes):
        raise MVCNError(
            f"Cannot tell where the table's boxes begin and end: give four columns headed {HEADERS}, "
            "or left, top, width and height, or x_center, y_center, width and height."
        )
    return None
