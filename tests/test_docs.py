"""The manual's commands run, its links lead somewhere, and its reference is current."""

import ast
import re
import runpy
import shlex
import shutil
import sys
from configparser import ConfigParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from typer.main import get_command

import mvcn_fast
from mvcn_fast._cli.app import app, main
from mvcn_fast._cli.evaluate import NOT_GOOD_ENOUGH

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
COMMANDS = get_command(app).commands
# In the README's order, since a page may use the models that an earlier one made.
MANUAL = re.findall(r"\]\((docs/\w+\.md)\)", README.read_text(encoding="utf-8").partition("## The manual")[2])
PAGES = [README, *(ROOT / name for name in MANUAL), ROOT / "CHANGELOG.md"]

# The commands that are parsed and not run: they never end, or they train for minutes. Other tests run each of them.
ONLY_PARSED = {"ui", "serve", "pretrain", "benchmark", "demo"}
# A Python block that imports one of these is compiled, and its imports from mvcn_fast are tried.
NOT_INSTALLED = {"ray"}
OTHER_PROGRAMS_OPTIONS = {"--local-dir", "--fit", "--terms"}

OLD = ["Clementine", "Granny-Smith", "Papaya", "Satsuma"]
NEW = ["Kiwi", "Mango"]
FLOWERS = ["bluebell", "crocus"]
KINDS = [*OLD, *NEW, *FLOWERS, "SKU-1182"]
# The manual's folders of photos, with their classes and the number of photos of each.
FOLDERS = {
    "photos": (NEW, 3),
    "flowers/train": (FLOWERS, 3),
    "flowers/valid": (FLOWERS, 2),
    "imagenet_sample": (OLD, 1),
    "corrections": (FLOWERS[:1], 1),
    "new_products": (NEW, 3),
    "more_products": (["SKU-1182"], 3),
    "old_products": (OLD, 2),
    "this_week": ([OLD[0], NEW[0]], 1),
    "held_out": (OLD + NEW, 2),
    "labelled": (OLD + NEW, 4),
    "unsorted": (OLD + NEW, 10),
    "inbox": (NEW, 1),
}


def text(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", text(page), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    assert sorted(ROOT / name for name in MANUAL) == sorted(ROOT.glob("docs/*.md"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_scripts_and_options_exist(page):
    missing = []
    for link in re.findall(r"\]\((?!http)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            missing.append(link)
    paths = re.findall(r"(?<![\w/])(?:benchmarks|tests|csrc|docs|\.ci)/[\w/.]*\w", text(page))
    missing += [path for path in paths if not (ROOT / path).exists()]
    options = {
        name for command in COMMANDS.values() for each in command.params for name in each.opts + each.secondary_opts
    }
    of_mvcn = re.sub(r"`python [^`]*`", "", prose(page))
    missing += set(re.findall(r"(?<![\w-])--[a-z][\w-]*", of_mvcn)) - options - OTHER_PROGRAMS_OPTIONS
    assert not missing


def test_the_reference_has_the_present_names_and_options():
    def outline(page):
        """Headings, signatures and the names of options. Rewording a help text alone does not fail."""
        return re.findall(r"^#+ .*|^```text[^`]*|^- `[^:\n]*|^Shared: .*", page, flags=re.MULTILINE)

    current = runpy.run_path(str(ROOT / "docs/make_reference.py"))["reference"]()
    assert outline(text(ROOT / "docs/reference.md")) == outline(current), "run: python docs/make_reference.py"


def drawn(kind, rng):
    """A disc in the class's own colour, somewhere on a noisy ground."""
    photo = Image.fromarray(rng.integers(100, 140, (48, 48, 3), dtype=np.uint8))
    colour = tuple(127 * int(digit) for digit in np.base_repr(3 * KINDS.index(kind) + 2, 3).zfill(3))
    ImageDraw.Draw(photo).circle(rng.integers(20, 28, 2).tolist(), 20, colour)
    return photo


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """The working directory, with every file that the manual assumes. A folder wins over a model's name."""
    for library in ("fastai", "transformers", "onnxscript", "onnxruntime"):
        pytest.importorskip(library)
    import timm
    import torch
    from huggingface_hub import constants
    from tiny_models import image_text_folder, timm_model

    from mvcn_fast._backbones.published import SHORT_NAMES

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    rng = np.random.default_rng(0)
    for name, (kinds, count) in FOLDERS.items():
        for kind in kinds:
            Path(name, kind).mkdir(parents=True)
            for index in range(count):
                drawn(kind, rng).save(Path(name, kind, f"{index}.jpg"))
    drawn(NEW[0], rng).save("new.jpg")

    torch.manual_seed(0)
    mvcn_fast.save_classifier(mvcn_fast.load_classifier(timm_model(len(OLD)), vocab=OLD, size=32), "shop_model")
    shutil.copytree("shop_model", "resnet18")
    repository = tmp_path / "hub" / f"models--{SHORT_NAMES['siglip'].replace('/', '--')}"  # as the hub's cache has it
    image_text_folder(repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    torch.save(timm.create_model("resnet18", num_classes=len(OLD)).state_dict(), "best.pth")
    Path("classes.txt").write_text("\n".join(OLD))


def run_mvcn(arguments, monkeypatch):
    name, *rest = arguments
    if name in ONLY_PARSED:
        return COMMANDS[name].make_context(name, rest)
    monkeypatch.setattr(sys, "argv", ["mvcn", *arguments])
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code in (0, None, NOT_GOOD_ENOUGH), arguments  # the stand-ins need not reach the manual's limits


def run_line(line, monkeypatch):
    """Runs `mvcn`. Of another program, checks what it names of ours. An unknown program fails."""
    match shlex.split(line, comments=True):
        case []:
            pass
        case ["mvcn", *arguments]:
            run_mvcn(arguments, monkeypatch)
        case ["torchrun", _, _, "-m", "mvcn_fast", *arguments]:
            run_mvcn(arguments, monkeypatch)
        case ["pip", "install", *_]:
            (settings := ConfigParser()).read(ROOT / "settings.ini", encoding="utf-8")
            for extra in ",".join(re.findall(r"\.\[(.*)\]", line)).split(","):
                assert not extra or f"{extra}_requirements" in settings["DEFAULT"], line
        case ["curl", *_, address]:
            port, route = re.match(r"http://127\.0\.0\.1:(\d+)(/\w+)", address).groups()
            assert int(port) == COMMANDS["serve"].make_context("serve", ["model"]).params["port"]
            assert f'"{route}"' in text(ROOT / "mvcn_fast/_web/server/app.py"), line
        case ["pytest" | "nbdev-test"]:
            pass  # .ci/run runs both
        case ["pytest", *_] | [_, "pytest", *_]:
            assert line.partition("#")[0].strip().replace("pytest", "pytest -q") in text(ROOT / ".ci/run"), line
        case ["python", script, *_] | [script, *_]:
            assert (ROOT / script).is_file(), f"no rule for: {line}"


def run_python(code, name):
    compiled, statements = compile(code, name, "exec"), ast.parse(code).body
    if any(isinstance(each, ast.Import) and each.names[0].name in NOT_INSTALLED for each in statements):
        ours = [each for each in statements if isinstance(each, ast.ImportFrom) and each.module == "mvcn_fast"]
        compiled = compile(ast.Module(ours, []), name, "exec")
    exec(compiled, {})  # each block stands alone, as a reader would paste it


def test_every_command_runs(readers_folder, monkeypatch):
    for page in PAGES:
        for language, code in re.findall(r"^```(\w*)\n(.*?)^```", text(page), flags=re.DOTALL | re.MULTILINE):
            if language == "python":
                run_python(code, page.name)
            elif language == "bash":
                for line in re.split(r"\n|&&", code.replace("\\\n", "")):
                    run_line(line, monkeypatch)
            else:
                assert language in ("text", "json", "csv", "math", "mermaid"), (
                    f"{page.name} has a block of {language!r}"
                )
    assert Path("standalone.onnx").is_file()  # from the last page that makes anything
