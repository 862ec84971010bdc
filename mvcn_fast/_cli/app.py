"""The `mvcn` command's entry point."""

import io
import os
import sys
import warnings
from contextlib import nullcontext, redirect_stdout
from typing import Any

import typer

from mvcn_fast._cli.add import add
from mvcn_fast._cli.benchmark import benchmark
from mvcn_fast._cli.demo import demo
from mvcn_fast._cli.editing import keep, merge, remove, rename
from mvcn_fast._cli.evaluate import evaluate
from mvcn_fast._cli.export import export
from mvcn_fast._cli.info import info
from mvcn_fast._cli.options import with_groups
from mvcn_fast._cli.output import one_line
from mvcn_fast._cli.predict import predict
from mvcn_fast._cli.pretrain import pretrain
from mvcn_fast._cli.serve import serve
from mvcn_fast._cli.startup import skip_teardown
from mvcn_fast._cli.training import distil, retrain
from mvcn_fast._cli.ui import ui
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.samples import shorten

_LONGEST_MESSAGE = 4000  # about a screen
# How torch words it, on a CPU and on a GPU. Its own class for the latter cannot be named without importing it.
_NO_MEMORY = ("can't allocate memory", "not enough memory", "out of memory", "std::bad_alloc")

app = typer.Typer(
    help="Add classes to a trained image classifier from a few photos, without its old data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    add,
    ui,
    predict,
    evaluate,
    remove,
    keep,
    rename,
    merge,
    pretrain,
    benchmark,
    retrain,
    distil,
    export,
    serve,
    demo,
    info,
):
    app.command()(with_groups(command))


class _ResultsOnly:
    """Standard output for the commands alone. What a library prints, from Python or from C, goes to standard error."""

    def __init__(self) -> None:
        self._results = sys.stdout
        if sys.stdout and sys.stdout is sys.__stdout__:  # for good, since a library may print as the process ends
            self._results = os.fdopen(os.dup(1), "w", 1, self._results.encoding, self._results.errors)
            os.dup2(2, 1)

    def __getattr__(self, name: str) -> Any:
        is_ours = sys._getframe(1).f_globals.get("__package__") == __package__
        return getattr(self._results if is_ours else sys.stderr, name)


def run() -> None:
    """`main`, as the whole of a process."""
    try:
        main()
    except SystemExit as ending:
        if not ending.code:
            skip_teardown()
        raise


def main() -> None:
    """Run a command. A user's mistake ends in one line on standard error, and a non-zero exit."""
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {_shown(message)}", file=sys.stderr)
    warnings.simplefilter("ignore", FutureWarning)  # between libraries, and nothing that a user can act on
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error does, for a label that it cannot show
    is_json = "--json" in sys.argv and "--help" not in sys.argv
    try:
        with redirect_stdout(_ResultsOnly()) if is_json else nullcontext():
            app(prog_name="mvcn")
    except (MVCNError, OSError) as error:
        # fastai and torch put their own preamble before an error from a callback or a worker.
        message = str(error).rpartition("\n\t")[2].rpartition("MVCNError: ")[2]
        sys.exit(f"Error: {_shown(message)}")
    except (MemoryError, RuntimeError) as error:
        if not _is_out_of_memory(error):
            raise
        sys.exit(
            "Error: out of memory. Close other programs, or use a smaller model, smaller or fewer photos, "
            "or, in place of a GPU, --device cpu."
        )


def _shown(message: object) -> str:
    return shorten(one_line(message), _LONGEST_MESSAGE)


def _is_out_of_memory(error: Exception) -> bool:
    is_torchs = type(error).__name__ == "OutOfMemoryError" or any(words in str(error) for words in _NO_MEMORY)
    return isinstance(error, MemoryError) or is_torchs
