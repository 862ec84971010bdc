"""What reaches the console, whatever it can show and whatever runs out."""

import io
import sys

import pytest
import torch

from mvcn_fast._cli import app
from mvcn_fast._cli.output import one_line, table
from mvcn_fast._common.errors import MVCNError

FLOWERS = "گل\u200cها"  # with a zero-width non-joiner


def test_joiners_are_printed_but_not_what_acts_on_a_terminal():
    assert one_line(FLOWERS) == FLOWERS
    assert one_line("a\x1b[31m\u202eb\u2066\x9b\n\udcff") == r"a\x1b[31m\u202eb\u2066\x9b \udcff"
    assert table(["Class", "n"], [[FLOWERS, "1"]])[1:] == ["Class  n", f"{FLOWERS}   1"]


def test_a_table_keeps_names_whole_and_as_text():
    name = "[bold]:smile:[/x] " + "long " * 60 + "猫"
    assert table(["Class", "n"], [[name, "1"]])[1:] == [f"Class{' ' * (len(name) - 2)}n", f"{name}  1"]


@pytest.mark.parametrize(("encoding", "shown"), [("ascii", rb"\xe9\u732b"), ("cp1252", b"\xe9\\u732b")])
def test_console_that_cannot_show_a_label(encoding, shown, mvcn, digit_model, tmp_path, monkeypatch):
    mvcn("rename", digit_model, "0", "é猫", "-o", tmp_path / "model")
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
    mvcn("info", tmp_path / "model")
    assert shown in console.buffer.getvalue()


def raising(error):
    def run(**_):
        raise error

    return run


@pytest.mark.parametrize(
    "run",
    [
        lambda **_: bytes(2**60),
        lambda **_: torch.empty(2**60, dtype=torch.uint8),
        raising(torch.OutOfMemoryError("Tried to allocate 2.00 GiB.\nSee the documentation")),
    ],
)
def test_no_memory_ends_in_one_line(run, mvcn, monkeypatch):
    monkeypatch.setattr(app, "app", run)
    assert mvcn(fails=True).startswith("Error: out of memory.")


def test_other_faults_keep_their_traceback(monkeypatch):
    monkeypatch.setattr(app, "app", raising(RuntimeError("a bug")))
    with pytest.raises(RuntimeError, match="a bug"):
        app.main()


def test_a_huge_message_keeps_its_cause_and_its_remedy(mvcn, monkeypatch):
    monkeypatch.setattr(app, "app", raising(MVCNError(f"cause {'x' * 89_000} remedy")))
    message = mvcn(fails=True)
    assert message.startswith("Error: cause") and message.endswith("remedy") and len(message) < 4100
