"""Each library's networks as backbones, and the features that they give."""
