"""Training a whole network: pretraining and distilling."""
