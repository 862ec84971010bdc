"""The paper's experiments: few-shot episodes on cached features. Needs timm, but not fastai."""
