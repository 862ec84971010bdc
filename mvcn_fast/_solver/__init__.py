"""The memory, and the solver that makes a head of it. It needs torch alone."""
