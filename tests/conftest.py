import json
import os
import sys
from pathlib import Path

import default_device
import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # the cores are the workers'
    os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some files import onnxruntime before the package

TESTS = Path(__file__).parent
# Before collection, as some files copy the environment for their subprocesses while they are imported.
_paths = [TESTS / "default_device", TESTS / "simulated_gpu", os.environ.get("PYTHONPATH")]
os.environ.update({"PYTHONPATH": os.pathsep.join(str(each) for each in _paths if each), default_device.ON_CPU: "1"})
default_device.install()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Tests expect the CPU and its last digits, unless they are about a GPU. A hook covers their fixtures too."""
    # The ops' tests name every device, and `torch.compile` would remember that it had found no GPU.
    sees_gpu = item.get_closest_marker("cuda") or {TESTS / "gpu", TESTS / "ops"} & {*item.path.parents}
    with pytest.MonkeyPatch.context() as patch:
        if sees_gpu:
            patch.delenv(default_device.ON_CPU)
        return (yield)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real photos and stored heads."""
    if not os.environ.get("MVCN_DATA"):
        pytest.skip("set MVCN_DATA to the folder that holds images/ and heads/")
    return Path(os.environ["MVCN_DATA"]).resolve()


def pytest_collection_modifyitems(items):
    """Files with real photos take longest. They start first, so that no worker is left to finish one alone."""
    slow = {item.path for item in items if "shared_data" in item.fixturenames}
    items.sort(key=lambda item: item.path not in slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def digit_folders(tmp_path_factory):
    """`base` (digits 0 to 6) and `novel` (7 to 9, five images each), each with `train` and `valid` class folders."""
    from digits import digits
    from PIL import Image

    root = tmp_path_factory.mktemp("digits")
    for name, split in digits(seed=0)._asdict().items():
        for part, samples in {
            "train": split.train[::8] if name == "base" else split.train,
            "valid": split.valid[::4],
        }.items():
            for index, sample in enumerate(samples):
                (folder := root / name / part / sample.label).mkdir(parents=True, exist_ok=True)
                Image.fromarray(sample.image).save(folder / f"{index}.png")
    return root


@pytest.fixture(scope="session")
def digit_model(tmp_path_factory):
    """The saved folder of a small model that knows the digits 0 to 6. Tests leave it unchanged."""
    from digits import digits, digits_learner

    from mvcn_fast import save_classifier

    return save_classifier(digits_learner(digits(seed=0).base, "cpu", seed=0), tmp_path_factory.mktemp("model") / "m")


@pytest.fixture
def new_learner(digit_model, digit_folders, tmp_path):
    """Makes quiet Learners that add 7, 8 and 9 to `digit_model`."""
    from fastai.callback.progress import ProgressCallback

    from mvcn_fast import novel_learner

    def make(base=digit_model, data=digit_folders / "novel", **options):
        defaults = {"path": tmp_path, "device": "cpu", "views": 1}
        return novel_learner(base, data, **{**defaults, **options}).remove_cb(ProgressCallback)

    return make


@pytest.fixture
def mvcn(monkeypatch, capsys):
    """Runs the command in this process. Returns its output, or else the one line that it failed with."""
    from mvcn_fast._cli.app import main

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["mvcn", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        assert bool(stop.value.code) == fails, stop.value.code
        if fails:
            assert stop.value.code.startswith("Error: ") and "\n" not in stop.value.code
            return stop.value.code
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return run


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """Class folders of noisy colours: `old` with three, `new` with two, and `later` with one."""
    from colours import write_photos

    root = tmp_path_factory.mktemp("colours")
    for name, classes in {"old": ["blue", "green", "red"], "new": ["007", "white"], "later": ["pink"]}.items():
        write_photos(root / name, classes)
    return root
