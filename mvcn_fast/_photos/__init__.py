"""From files to photos and labels, and from scores to written answers. Nothing here imports torch."""
