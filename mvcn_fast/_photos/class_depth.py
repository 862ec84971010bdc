"""Decide which level of nested folders names the classes."""

import re
import warnings
from collections import defaultdict
from collections.abc import Collection

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.samples import abridge, quoted
from mvcn_fast._photos.walking import is_generic

Place = tuple[str, ...]  # the folders on the way down to a photo

_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_DATE = re.compile(rf"\d{{4}}-\d\d(-\d\d)?|({_MONTHS})[\W_\d]*", re.IGNORECASE)


def class_of(place: Place, depth: int) -> str:
    """A photo that lies less deep takes its own folder's name."""
    return place[:depth][-1]


def choose_depth(places: Collection[Place], source: str, *, may_refuse: bool) -> int:
    """The likeliest depth. Where another is possible too, a warning or an error shows the classes of each."""
    places = {_without_batches(place) for place in places}
    deepest = max(map(len, places), default=1)
    if deepest == 1:
        return 1
    # A lone folder is a wrapper round the classes, or the one new class.
    fork = next((depth for depth in range(1, deepest + 1) if len({place[:depth] for place in places}) > 1), None)
    depth = fork if fork and all(len(place) >= fork for place in places) else 1

    below: dict[Place, set[Place]] = defaultdict(set)
    for place in places:
        below[place[:depth]].add(place[depth:])
    is_merging = any(len(inner) > 1 and () not in inner for inner in below.values())
    if depth == 1 and fork and not is_merging:
        return 1
    readings = _readings(places, range(1, deepest + 1))
    are_dates = depth > 1 and all(_DATE.fullmatch(place[-1]) for place in below)  # one class's days, or classes?
    are_years = all(_DATE.fullmatch(place[-1]) or re.fullmatch(r"(19|20)\d\d", place[-1]) for place in below)
    if may_refuse and (are_dates or (is_merging and (are_years or _look_like_classes(below.values())))):
        raise MVCNError(f"Cannot tell which folders in {source} are the classes: {readings}. Pass the one you mean.")
    warnings.warn(f"Took the classes in {source} from depth {depth}: {readings}.", stacklevel=2)
    return depth


def warn_of_namesakes(places: Collection[Place], depth: int) -> None:
    """Right for `site_a/cat` and `site_b/cat`, but not for `apple/red` and `pepper/red`."""
    folders = defaultdict(set)
    for place in places:
        folders[class_of(place, depth)].add("/".join(place[:depth]))
    if shared := [" = ".join(sorted(paths)) for _, paths in sorted(folders.items()) if len(paths) > 1]:
        warnings.warn(
            f"Folders of one name make one class: {abridge(shared)}. Rename any that are different things.",
            stacklevel=2,
        )


def _without_batches(place: Place) -> Place:
    """`rose/images` and `rose/rose` name nothing but roses."""
    while len(place) > 1 and (is_generic(place[-1]) or place[-1] == place[-2]):
        place = place[:-1]
    return place


def _look_like_classes(groups: Collection[set[Place]]) -> bool:
    """The subfolders of true classes tend to have photos beside them, to be numbered, or to recur, as `front` does."""
    if any(() in inner for inner in groups):
        return False
    names = [name for inner in groups for name in {place[0] for place in inner}]
    return len(set(names)) == len(names) and not all(re.search(r"\d", name) for name in names)


def _readings(places: Collection[Place], depths: range) -> str:
    def reading(depth: int) -> str:
        names = sorted({class_of(place, depth) for place in places})
        return f"class_depth={depth} (--class-depth {depth}) gives {abridge(list(map(quoted, names)), 5)}"

    return abridge(list(map(reading, depths)), 5, "; ")
