"""The method on tensors. Needs torch alone."""
