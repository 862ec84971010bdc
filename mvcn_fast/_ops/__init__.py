"""The loader of the compiled op, and its fallback in PyTorch."""
