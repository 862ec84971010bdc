import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real photos and stored heads."""
    if not os.environ.get("MVCN_DATA"):
        pytest.skip("set MVCN_DATA to the folder that holds images/ and heads/")
    return Path(os.environ["MVCN_DATA"]).resolve()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
