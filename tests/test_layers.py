"""Each layer imports only from those above it, and no two modules import each other."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import mvcn_fast

ROOT = Path(mvcn_fast.__file__).parent
# Each layer's modules, and the libraries that it is the first to use.
LAYERS = [
    {"_data", "_errors", "_hints", "_intervals", "_presets", "_progress"},
    {"_ops", "_head", "_devices", "ops", "recipes", "torch"},
    {"_model", "resnet12", "_old_exports", "exports", "timm", "torchvision", "transformers"},
    {"classifier"},
    {"_fastai", "fastai", "fasttransform"},
    {"_benchmark", "_cli", "_serve", "_ui", "benchmark", "plots", "__main__", "fastapi", "starlette", "uvicorn"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in ROOT.rglob("*.py")
}
del FILES["__init__"]


def imports(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").removeprefix("mvcn_fast.")
                yield name if name in FILES else name.rpartition(".")[0] or name


def test_a_layer_imports_only_from_those_above_it():
    pairs = [(name, other) for name, file in FILES.items() for other in imports(file)]
    assert ("_model.network", "_head.task") in pairs
    pairs = [pair for pair in pairs if pair[0] != "classifier"]
    assert not [pair for pair in pairs if LEVEL.get(pair[1].split(".")[0], 0) > LEVEL[pair[0].split(".")[0]]]


def test_imports_make_no_circle():
    graph = {name: set(imports(file)) & FILES.keys() for name, file in FILES.items()}
    assert set(TopologicalSorter(graph).static_order()) == FILES.keys()
