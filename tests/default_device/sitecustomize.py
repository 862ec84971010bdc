"""Python runs this as it starts, so a process that a test starts has the test's devices."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

import default_device

default_device.install()

# This file shadows the installation's own, if there is one.
if spec := PathFinder.find_spec(__name__, [each for each in sys.path if Path(each) != Path(__file__).parent]):
    spec.loader.exec_module(module_from_spec(spec))
