"""Writes docs/reference.md from the commands' help and the public docstrings: python docs/make_reference.py"""

import ast
import inspect
import re
import textwrap
from collections import Counter
from importlib import import_module
from itertools import pairwise
from pathlib import Path

from typer.main import get_command

import mvcn_fast
from mvcn_fast._cli.app import app

PAGE = Path(__file__).with_name("reference.md")
MODULES = ["recipes", "ops", "benchmark", "plots", "resnet12"]
# Users get these back, and never import them.
RESULTS = [
    "_teaching.report.Report",
    "_evaluation.accuracy.Accuracy",
    "_evaluation.learning_curve.LearningCurve",
    "_training.retraining.RetrainReport",
    "_training.retraining.HeldOutAccuracy",
    "_training.distillation.DistilReport",
]
METHODS = ["_training.pretrain_loop.PretrainLearner.fit_sgd"]
CLASSIFIER = [
    "load",
    "add",
    "rename",
    "merge",
    "remove",
    "keep",
    "predict",
    "evaluate",
    "retrain",
    "distil",
    "save",
    "to_onnx",
    "to_learner",
]
WITH_METHODS = {"Recipe", "Results"}  # the other classes' methods are for the package itself

INTRODUCTION = """# Reference

`python docs/make_reference.py` writes this page from the source. [File formats](formats.md) describes what is saved.

## The command line

A mistake in the input prints one line and exits with 1, and a wrong option exits with 2. Warnings and progress go to
standard error. With `--json`, a command that saves a model prints `output` and the number of `classes`, and `add`,
`retrain`, `distil` and `evaluate` print the fields of their [results](#results)."""


def reference():
    commands = {name: (each, options_of(each)) for name, each in get_command(app).commands.items()}
    shared = repeated(options for _, options in commands.values())
    parts = [INTRODUCTION]
    for name, (command, options) in commands.items():
        parts += [f"### mvcn {name}", command.help, *listed(options, shared)]
    parts += ["### Shared options", *listed(shared), "## Python"]

    names = ["Classifier", *(f"Classifier.{method}" for method in CLASSIFIER)]
    names += [name for name in mvcn_fast.__all__ if name not in [*MODULES, "Classifier"]]
    names += [f"{module}.{name}" for module in MODULES for name in import_module(f"mvcn_fast.{module}").__all__]
    public = {name: found(name) for name in names} | {name.rpartition(".")[2]: found(name) for name in METHODS}
    public = {name: each for name, each in public.items() if callable(each)}
    shared = repeated(described(each)[1] for each in public.values())
    for name, each in public.items():
        summary, arguments = described(each)
        explained = [pair for pair in arguments if pair[1]]  # the signature names the others
        parts += [f"### {name}", signature_of(name, each), summary, *listed(explained, shared)]
    parts += ["### Shared arguments", *listed(shared), "## Results"]

    for each in map(found, RESULTS):
        summary, fields = described(each)
        parts += [f"### {each.__name__}", summary, *listed(fields)]
    return "\n\n".join(filter(None, parts)) + "\n"


def found(name):
    """The object at a dotted path below mvcn_fast."""
    module, _, rest = name.rpartition(".")
    try:
        return getattr(import_module(f"mvcn_fast.{module}".rstrip(".")), rest)
    except ModuleNotFoundError:
        return getattr(found(module), rest)


def options_of(command):
    """Pairs of an option's spellings and its help, with the arguments first."""
    options = []
    for each in sorted(command.params, key=lambda each: each.param_type_name != "argument"):
        names = [each.name.upper()] if each.param_type_name == "argument" else [*each.opts, *each.secondary_opts]
        has_default = not each.required and each.default is not None and each.default is not False
        default = "on" if each.default is True else each.default
        options.append((", ".join(f"`{name}`" for name in names), each.help + f" Default: {default}." * has_default))
    return options


def described(thing):
    """A docstring's prose, and pairs of a name and its text: from its list of arguments, or a class's own fields."""
    prose, *items = re.split(r"\n- (?=`)", inspect.cleandoc(thing.__doc__ or ""))
    pairs = [tuple(" ".join(item.split()).split(": ", 1)) for item in items]
    if inspect.isclass(thing):
        body = ast.parse(inspect.getsource(thing)).body[0].body
        for field, after in pairwise([*body, None]):
            if isinstance(field, ast.AnnAssign) and not field.target.id.startswith("_"):
                text = after.value.value if isinstance(after, ast.Expr) else ""
                pairs.append((f"`{field.target.id}`", " ".join(text.split())))
            elif isinstance(field, ast.FunctionDef) and thing.__name__ in WITH_METHODS and field.name[0] != "_":
                arguments = ", ".join(each.arg for each in field.args.args[1:])
                call = field.name if field.decorator_list else f"{field.name}({arguments})"
                pairs.append((f"`{call}`", ast.get_docstring(field) or ""))
    return prose.strip(), pairs


def signature_of(name, thing):
    if inspect.isclass(thing) and issubclass(thing, Exception | mvcn_fast.Classifier):  # which users never build
        return ""
    # Some of fastai's and torch's classes answer `signature` with their base's arguments.
    parameters = inspect.signature(
        thing.__init__ if inspect.isclass(thing) and "__init__" in vars(thing) else thing
    ).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    lines = textwrap.wrap(f"{name}{inspect.Signature(bare)}", 116, subsequent_indent="    ")
    return "\n".join(["```text", *lines, "```"])


def repeated(lists):
    return [pair for pair, count in Counter(pair for pairs in lists for pair in pairs).items() if count > 1 and pair[1]]


def listed(pairs, shared=()):
    """A list of the pairs, and a line that only names those which are explained elsewhere."""
    yield "\n".join(f"- {name}" + f": {text}" * bool(text) for name, text in pairs if (name, text) not in shared)
    if others := [name for name, text in pairs if (name, text) in shared]:
        yield f"Shared: {', '.join(others)}."


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
