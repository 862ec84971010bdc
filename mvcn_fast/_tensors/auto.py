"""The default recipe."""

from dataclasses import dataclass

from mvcn_fast._tensors.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Auto(Recipe):
    mean_centering: bool = True
    train_base: bool = False
