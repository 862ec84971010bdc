"""The contract of a recipe, the paper's recipe, and the batched SGD that trains them."""
