"""The recipes, and the pieces for writing another. Needs torch alone."""

from mvcn_fast._recipes.paper import Paper
from mvcn_fast._recipes.recipe import Recipe
from mvcn_fast._recipes.task import Head, Task
from mvcn_fast._solver.mvcn import Auto

__all__ = ["Auto", "Head", "Paper", "Recipe", "Task"]
