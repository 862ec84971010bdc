"""Learners, their data and their callbacks. Needs fastai."""
