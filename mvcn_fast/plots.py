"""The paper's pictures, as matplotlib figures."""

from mvcn_fast._benchmark.pictures import confusion_matrices, linear_steps, upper_bounds, weight_distributions

__all__ = ["confusion_matrices", "linear_steps", "upper_bounds", "weight_distributions"]
