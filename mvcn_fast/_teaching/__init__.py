"""A model's state, and the changes that it goes through."""
