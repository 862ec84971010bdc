"""Accuracy on test photos, explanations and the learning curve."""
