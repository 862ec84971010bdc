"""The page of `mvcn ui`."""
