import sys

import pytest

# The "cpu" cases keep these tests right without a GPU.
DEVICES = ["sim"] if "simulated_gpu" in sys.modules else ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture(scope="session", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="session")
def base(colours, tmp_path_factory):
    """The folder of a model that knows the old colours."""
    from mvcn_fast import pretrain_learner, save_classifier

    tiny = {"size": 16, "model_args": {"widths": (8, 16, 16, 32)}}
    learn = pretrain_learner(colours / "old", "resnet12", device="cpu", augment=False, **tiny)
    learn.fit_sgd(30, 0.05)
    return save_classifier(learn, tmp_path_factory.mktemp("base") / "model")


@pytest.fixture(scope="session")
def grown(base, colours, tmp_path_factory):
    from mvcn_fast import add_classes, save_classifier

    return save_classifier(add_classes(base, colours / "new", device="cpu"), tmp_path_factory.mktemp("grown") / "model")
