"""Each layer imports only from those above it, the surfaces keep apart, and no two modules import each other."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import mvcn_fast

ROOT = Path(mvcn_fast.__file__).parent
# Each layer's modules, and the libraries that it is the first to use.
LAYERS = [
    {"_common"},
    {"_photos"},
    {"_ops", "_recipes", "ops", "torch"},
    {"_solver", "recipes"},
    {"_backbones", "resnet12", "timm", "torchvision", "transformers"},
    {"_teaching"},
    {"_storage", "_onnx", "exports"},
    {"_evaluation"},
    {"classifier"},
    {"_fastai", "fastai", "fasttransform"},
    {"_training"},
    {"_paper", "_web", "benchmark", "plots", "fastapi", "starlette", "uvicorn"},
    {"_cli", "__main__"},
]
SURFACES = ("_paper", "_web.page", "_web.server", "_cli")
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in ROOT.rglob("*.py")
}
del FILES["__init__"]


def imports(file, eager=False):
    """`eager` leaves out those within a function, and those for types alone."""
    tree = ast.parse(file.read_text(encoding="utf-8"))
    for node in tree.body if eager else ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").removeprefix("mvcn_fast.")
                yield name if name in FILES else name.rpartition(".")[0] or name


def test_a_layer_imports_only_from_those_above_it():
    # `Classifier` loads fastai in the methods that need it.
    pairs = {(name, other) for name, file in FILES.items() for other in imports(file, eager=name == "classifier")}
    assert ("_backbones.network", "_recipes.task") in pairs
    upward = {pair for pair in pairs if LEVEL.get(pair[1].split(".")[0], 0) > LEVEL[pair[0].split(".")[0]]}
    assert upward == {("_common.devices", "torch")}


def test_only_the_command_line_imports_another_surface():
    def surface(name):
        return next((each for each in SURFACES if name.startswith(each)), None)

    pairs = {(surface(name), surface(other)) for name, file in FILES.items() for other in imports(file)}
    assert {one for one, other in pairs if one and other and one != other} == {"_cli"}


def test_imports_make_no_circle():
    graph = {name: set(imports(file, eager=name == "classifier")) & FILES.keys() for name, file in FILES.items()}
    assert set(TopologicalSorter(graph).static_order()) == FILES.keys()
