"""Read a model's class names from a file."""

import json
from pathlib import Path

from mvcn_fast._data.samples import clean_label, is_garbled
from mvcn_fast._errors import MVCNError


def read_names(path: Path) -> list[str]:
    """In the order of the head's rows: a name on each line, or JSON with a list, or with a map to or from rows."""
    try:
        text = path.expanduser().read_text(encoding="utf-8-sig")
        names = _from_json(json.loads(text)) if path.suffix.lower() == ".json" else text.strip().splitlines()
    except OSError as error:
        raise MVCNError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise MVCNError(f"{path} is not UTF-8 text: save it as that.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MVCNError(
            f"{path} must hold a JSON list of names, or map each row from 0 to or from its name."
        ) from error
    names = [clean_label(name) for name in names]
    if faulty := [place for place, name in enumerate(names or [""], 1) if not name or is_garbled(name)]:
        raise MVCNError(f"Name {faulty[0]} in {path} is blank or garbled: give one name for each class, in order.")
    return names


def _from_json(content: list[object] | dict[str, object]) -> list[str]:
    if not isinstance(content, list):
        is_by_name = all(type(value) is int for value in content.values())
        by_row = {str(row): name for name, row in content.items()} if is_by_name else content
        content = [by_row[str(row)] for row in range(len(content))]
    if not all(isinstance(name, str | int) for name in content):
        raise TypeError
    return [str(name) for name in content]
