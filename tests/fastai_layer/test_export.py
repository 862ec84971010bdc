"""`learn.export` where it cannot write, or is not to."""

import errno

import pytest

pytest.importorskip("fastai")

from tiny_models import OLD, TO_TENSOR, layers

from mvcn_fast import add_classes, load_classifier


@pytest.fixture
def learn(colours, tmp_path):
    return add_classes(layers(), colours / "new", vocab=OLD, transform=TO_TENSOR, device="cpu", path=tmp_path)


def test_only_the_first_process_writes(learn, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    learn.export("model.pkl")
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("RANK", "0")
    learn.export("model.pkl")
    assert len(load_classifier(tmp_path / "model.pkl", trust_pickle=True).dls.vocab) == 5


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_full_disk_is_named_and_leaves_the_earlier_file(learn, tmp_path, share):
    resource = pytest.importorskip("resource")
    learn.export(file := tmp_path / "model.pkl")
    earlier, listed, usual = file.read_bytes(), set(tmp_path.iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * len(earlier)), usual[1]))
    try:
        with pytest.raises(OSError) as raised:
            learn.export(file)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert raised.value.errno == errno.EFBIG
    assert file.read_bytes() == earlier and set(tmp_path.iterdir()) == listed
    assert len(learn.dls.train_ds) == 8
