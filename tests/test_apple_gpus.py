"""What an Apple GPU would refuse, shown on a CPU. Nothing here runs on one."""

import pytest
import torch

pytest.importorskip("fastai")

from colours import photo, write_photos
from fastai.torch_core import defaults
from tiny_models import OLD, TO_TENSOR, layers, timm_model

from mvcn_fast import MVCNCallback, add_classes, classify, load_classifier, novel_learner
from mvcn_fast._backbones.backbone import Backbone
from mvcn_fast._common import devices

NAMED = {"vocab": OLD, "transform": TO_TENSOR}


class Limited(torch.Tensor):
    """Whatever is computed from one is another, until `cpu()`. It lacks what MPS lacks in torch 2.10."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        assert function.__name__ not in ("cholesky_solve", "cholesky_inverse")
        result = super().__torch_function__(function, types, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            assert not (isinstance(result, torch.Tensor) and result.dtype == torch.float64), function.__name__
            return result.as_subclass(torch.Tensor) if function.__name__ == "cpu" else result


@pytest.mark.parametrize("second", [False, True])
def test_adding_extending_and_correcting_need_no_float64_or_cholesky_solve(colours, tmp_path, monkeypatch, second):
    usual = Backbone.features
    monkeypatch.setattr(Backbone, "features", lambda *arguments: usual(*arguments).as_subclass(Limited))
    torch.manual_seed(0)
    options = {"second_backbone": timm_model(0), "unlabelled": colours, "revise_old": True} if second else {}
    learn = add_classes(layers(), colours / "new", base_data=colours / "old", device="cpu", **NAMED, **options)
    later = add_classes(learn, write_photos(tmp_path, ["red", "white", "pink"], 6), extend=True, device="cpu")
    assert [note.split()[:2] for note in later.report.changes] == [["white", "has"], ["red:", "6"]]


@pytest.mark.skipif(torch.accelerator.is_available(), reason="needs a machine without a GPU")
def test_the_cpu_is_the_default_where_torch_is_built_for_a_gpu_that_is_not_there(colours, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_built", lambda: True)
    learn = novel_learner(layers(), colours / "new", path=tmp_path, **NAMED)
    learn.fit(1, cbs=MVCNCallback())
    learn.export("model.pkl")
    loaded = load_classifier(tmp_path / "model.pkl", trust_pickle=True)
    assert loaded.dls.device == learn.dls.device == torch.device("cpu")
    assert loaded.predict(photo("white"))[0] == classify(loaded, photo("white")).label[0]


def test_fastais_switch_to_the_cpu_still_holds(monkeypatch):
    monkeypatch.setattr(devices, "best_device", lambda: torch.device("mps"))
    assert devices.choose_device(None).type == "mps"
    monkeypatch.setattr(defaults, "use_cuda", False)
    assert devices.choose_device(None).type == "cpu"


def test_info_names_it(mvcn, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert mvcn("info", "--json")["gpus"][-1] == "Apple GPU (mps)"
