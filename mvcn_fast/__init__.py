"""Add classes to a trained image classifier from a few photos, without its old data."""
