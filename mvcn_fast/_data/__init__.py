"""Users' files: images, listings and atomic writes. Needs no torch."""
