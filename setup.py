"""Builds the package from the metadata in settings.ini and the sources in csrc/."""

import sys
from configparser import ConfigParser, ExtendedInterpolation
from pathlib import Path

from setuptools import Extension, find_packages, setup

sys.path.insert(0, str(Path(__file__).parent / "csrc"))
from extensions import PACKAGE, BuildOps

parser = ConfigParser(interpolation=ExtendedInterpolation())
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]
readme = Path("README.md")

setup(
    name=settings["lib_name"],
    version=settings["version"],
    description=settings["description"],
    long_description=readme.read_text(encoding="utf-8") if readme.exists() else settings["description"],
    long_description_content_type="text/markdown",
    author=settings["author"],
    license_expression=settings["license"],
    keywords=settings["keywords"].split(),
    python_requires=f">={settings['min_python']}",
    install_requires=settings["requirements"].split(),
    extras_require={
        extra: settings[f"{extra}_requirements"].split()
        for extra in ("onnx", "ui", "serve", "transformers", "distributed", "test", "dev")
    },
    entry_points={"console_scripts": settings["console_scripts"].split()},
    packages=find_packages(include=["mvcn_fast*"]),
    package_data={"mvcn_fast": ["py.typed", "_evaluation/*.html", "_web/page/static/**/*"]},
    include_package_data=False,
    # These mark the wheel as binary; BuildOps fills them in for the compilers that it finds.
    ext_modules=[Extension(f"{PACKAGE}.{device}", [], py_limited_api=True) for device in ("cpu", "cuda")],
    cmdclass={"build_ext": BuildOps},
    options={"bdist_wheel": {"py_limited_api": "cp" + settings["min_python"].replace(".", "")}},
)
