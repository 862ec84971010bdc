"""Classifiers as modules: heads, labels, preprocessing and saving. Needs timm."""
