"""Additions that learn from a second backbone, and from old and unlabelled photos. docs/method.md explains them."""
