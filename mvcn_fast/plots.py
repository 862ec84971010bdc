"""The paper's pictures, as matplotlib figures."""

from mvcn_fast._paper.pictures import confusion_matrices, linear_steps, upper_bounds, weight_distributions

__all__ = ["confusion_matrices", "linear_steps", "upper_bounds", "weight_distributions"]
