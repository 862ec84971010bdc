"""The recipes, and the pieces for writing another. Needs torch alone."""

from mvcn_fast._head.mvcn import Auto
from mvcn_fast._head.paper import Paper
from mvcn_fast._head.recipe import Recipe
from mvcn_fast._head.task import Head, Task

__all__ = ["Auto", "Head", "Paper", "Recipe", "Task"]
