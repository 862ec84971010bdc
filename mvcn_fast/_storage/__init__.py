"""Saved folders and exports, of this format and of earlier ones."""
