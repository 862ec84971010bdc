"""An evaluation as one HTML page that needs no other file."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from PIL import ImageOps

from mvcn_fast._data.images import open_image

_MOST_PHOTOS, _MOST_CONFUSIONS, _THUMBNAIL = 300, 20, (144, 144)

_PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #1c2330; }}
h1, td, figcaption {{ overflow-wrap: anywhere; }}
h2 {{ margin-top: 2.2rem; }}
table {{ border-collapse: collapse; }}
th, td {{ padding: .25rem 1.4rem .25rem 0; border-bottom: 1px solid #dde2ea; text-align: left; }}
.photos {{ display: grid; grid-template-columns: repeat(auto-fill, minmax(144px, 1fr)); gap: 1rem; }}
figure {{ margin: 0; font-size: 13px; }}
img {{ width: 144px; height: 144px; object-fit: contain; background: #f1f3f7; border-radius: 6px; }}
small {{ color: #5a6577; }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


def evaluation_page(title: str, result: Mapping[str, Any]) -> str:
    """`result` is what `mvcn evaluate --json` prints."""
    groups = {"novel": "New classes", "base": "Old classes", "mean": "Their mean"}
    summary = [
        (name, _percent(result[key]), _range(result["intervals"][key]))
        for key, name in groups.items()
        if result[key] is not None
    ]
    parts = [_table(["", "Accuracy", "95% interval"], summary)]
    if before := result.get("before"):
        rows = [
            (row["label"], row["photos"], _percent(row["before"]), _percent(row["after"]), lost_to(row))
            for row in before["classes"]
            if row["lost_to"] or row["before"] != row["after"]
        ]
        parts += ["<h2>Against the earlier model</h2>", f"<p>{comparison(before)} These classes changed:</p>"]
        parts.append(_table(["Class", "Photos", "Before", "After", "Lost to"], rows))
    confusions = [(row["label"], row["predicted"], row["photos"]) for row in result["confusions"][:_MOST_CONFUSIONS]]
    classes = [
        (
            row["label"],
            "new" if row["added"] else "old",
            f"{row['right']} of {row['photos']}",
            _percent(row["accuracy"]),
            _range(row["interval"]),
        )
        for row in result["classes"]
    ]
    parts += ["<h2>Commonest confusions</h2>", _table(["Class", "Taken for", "Photos"], confusions)]
    parts += [
        "<h2>Classes, the weakest first</h2>",
        _table(["Class", "Kind", "Right", "Accuracy", "95% interval"], classes),
    ]
    shown = result["wrong"][:_MOST_PHOTOS]
    parts.append(f"<h2>Wrong photos</h2><p>{len(shown)} of {len(result['wrong'])}, the surest mistake first.</p>")
    parts.append(f'<div class="photos">{"".join(map(_figure, shown))}</div>')
    return _PAGE.format(title=escape(title), body="\n".join(parts))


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


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>\n"

    body = "".join(line("td", row) for row in rows)
    return f"<table>\n{line('th', header)}{body}</table>" if body else "<p>None.</p>"


def _figure(row: Mapping[str, Any]) -> str:
    ImageOps.contain(open_image(row["file"], max(_THUMBNAIL)), _THUMBNAIL).save(
        jpeg := io.BytesIO(), "JPEG", quality=70
    )
    source, name = base64.b64encode(jpeg.getvalue()).decode(), escape(Path(row["file"]).name)
    caption = f"<b>{escape(row['label'])}</b><br>taken for {escape(row['predicted'])}, {row['probability']:.0%}"
    image = f'<img alt="{name}" src="data:image/jpeg;base64,{source}">'
    return f"<figure>{image}<figcaption>{caption}<br><small>{name}</small></figcaption></figure>\n"


def _percent(value: float) -> str:
    return f"{value:.1f}%"


def _range(interval: Sequence[float]) -> str:
    return f"{interval[0]:.0f} to {interval[1]:.0f}%"
