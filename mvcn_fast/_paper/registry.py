"""Methods by name."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from pkgutil import resolve_name
from types import MappingProxyType

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._paper.class_statistics import FeCam, NearestMean, RanPac
from mvcn_fast._paper.methods import BalancedInTraining, Cosine, Imprinting, Penalized, Subspace, Teen, WithBaseData
from mvcn_fast._recipes.recipe import overrides
from mvcn_fast._training.presets import Preset
from mvcn_fast.recipes import Auto, Paper, Recipe

Method = str | Recipe | type[Recipe]
Methods = Method | Iterable[Method] | Mapping[str, Method]

METHODS: Mapping[str, Recipe] = MappingProxyType(
    {
        "auto": Auto(),
        "plain": Recipe(),
        "mc": Paper(variance_balancing=False, linear_optimization=False),
        "mc+vb": Paper(linear_optimization=False),
        "paper": Paper(),
        "frozen-base": Recipe(train_base=False),
        "cosine": Cosine(),
        "l1": Penalized(power=1, strength=0.005),
        "l2": Penalized(power=2, strength=0.05),
        "vb-in-training": BalancedInTraining(),
        "center-both": Paper(center_base=True),
        "plain+base": WithBaseData(mean_centering=False, variance_balancing=False, linear_optimization=False),
        "paper+base": WithBaseData(),
        "center-both+base": WithBaseData(center_base=True),
        "imprinting": Imprinting(),
        "teen": Teen(),
        "subspace": Subspace(),
        "ncm": NearestMean(),
        "fecam": FeCam(),
        "ranpac": RanPac(),
    }
)
_GROUPS = {
    "ablation": ["plain", "mc", "mc+vb", "paper"],
    "table-a2": ["plain", "frozen-base", "cosine", "l1", "l2", "vb-in-training", "paper"],
    "table-a3": ["paper", "center-both", "paper+base", "center-both+base"],
    "all": list(METHODS),
}


def choose_methods(methods: Methods, has_base_data: bool) -> dict[str, Recipe]:
    """Recipes by their names in the table. Without base data, a group leaves out the members that need it."""
    chosen: dict[str, Recipe] = {}
    for name, recipe in _named(methods, has_base_data):
        if chosen.setdefault(name, recipe) != recipe:
            raise MVCNError(f"two methods are named {name!r}: pass a dict that gives each its own name")
        if recipe.uses_base_data and not has_base_data:
            raise MVCNError(f"{name} trains on base images: give the base classes both a train/ and a valid/ folder")
    if not chosen:
        raise MVCNError("there is no method to run: name at least one")
    return chosen


def with_preset(recipe: Recipe, preset: Preset | None, shots: int) -> Recipe:
    """The preset fills the options that are at the paper's defaults, unless the recipe makes its own schedule."""
    own_schedule = overrides(recipe, "schedule") and not isinstance(recipe, WithBaseData)
    if preset is None or own_schedule:
        return recipe
    unset = {field.name for field in fields(Paper) if getattr(recipe, field.name, ...) == field.default}
    return replace(recipe, **{name: value for name, value in preset.fine_tuning(shots).items() if name in unset})


def _named(methods: Methods, has_base_data: bool) -> Iterator[tuple[str, Recipe]]:
    if isinstance(methods, Mapping):
        yield from ((str(name), _recipe(method)) for name, method in methods.items())
        return
    for method in [methods] if isinstance(methods, str | Recipe | type) else methods:
        if not isinstance(method, str):
            recipe = _recipe(method)
            yield type(recipe).__name__, recipe
        elif method in _GROUPS:
            left_out = [name for name in _GROUPS[method] if METHODS[name].uses_base_data and not has_base_data]
            if left_out:
                warnings.warn(f"Left out, for want of base training images: {', '.join(left_out)}.", stacklevel=4)
            yield from ((name, METHODS[name]) for name in _GROUPS[method] if name not in left_out)
        else:
            yield method, _recipe(method)


def _recipe(method: object) -> Recipe:
    found = _look_up(method) if isinstance(method, str) else method
    if isinstance(found, type) and issubclass(found, Recipe):
        found = found()
    if not isinstance(found, Recipe):
        raise MVCNError(f"{method!r} is not a method: subclass `mvcn_fast.recipes.Recipe`")
    members = vars(type(found))
    if ignored := (members.keys() & vars(found).keys()) - _declared(type(found)):
        raise MVCNError(
            f"{type(found).__name__} sets {', '.join(sorted(ignored))} to no effect: give each a type annotation, "
            "and put @dataclass(frozen=True, kw_only=True) on the class"
        )
    return found


def _declared(kind: type) -> set[str]:
    return set(kind.__annotations__) if "__dataclass_fields__" in vars(kind) else set()


def _look_up(name: str) -> object:
    if name in METHODS:
        return METHODS[name]
    if ":" not in name:
        raise MVCNError(f"there is no method {name!r}: choose from {', '.join([*METHODS, *_GROUPS])}, or module:Class")
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise MVCNError(f"cannot import the method {name} ({error}): give module:Class, without .py") from error
