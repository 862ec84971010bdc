"""The recipes, and the pieces for writing another. Needs torch alone."""

from mvcn_fast._tensors.auto import Auto
from mvcn_fast._tensors.paper import Paper
from mvcn_fast._tensors.recipe import Recipe
from mvcn_fast._tensors.task import Head, Task

__all__ = ["Auto", "Head", "Paper", "Recipe", "Task"]
