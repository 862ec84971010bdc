"""The `Classifier`: opening any model as one, its features, adding to it and saving it. Needs timm, and no fastai."""
