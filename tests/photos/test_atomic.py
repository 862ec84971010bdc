import errno
import itertools
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mvcn_fast._common import atomic
from mvcn_fast._common.atomic import replacing_file, replacing_folder, reserved
from mvcn_fast._common.errors import MVCNError

EARLIER = {"weights": "old", "config": "old", "stale": "old", "notes/todo": "mine"}
NEW = {"weights": "new", "config": "new", "notes/todo": "mine"}

# Saves once for each line on its input, in a fork that meets the fault on that line, and prints the exit code.
SAVER = """
import filelock, os, resource, signal, sys
from mvcn_fast._common import atomic

def save(how, path):
    if how == "file":
        with atomic.replacing_file(path + "/weights") as staged:
            staged.write_text("new")
        return
    if how == "renames":
        atomic._exchange = lambda *paths: False
    with atomic.replacing_folder(path, owned={"stale"}) as staged:
        for name in ("weights", "config"):
            (staged / name).write_text("new")

def kill_at(step):
    def count(frame, event, function):
        nonlocal step
        if event == "c_return" and function.__name__ in CHANGES:
            step -= 1
            if step == 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(count)

CHANGES = {"open", "write", "mkdir", "link", "chmod", "fsync", "rename", "replace", "unlink", "rmdir", "flock"}
for line in sys.stdin:
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    if line.strip() == "full":
        resource.setrlimit(resource.RLIMIT_FSIZE, (2, 2))
    else:
        kill_at(int(line))
    try:
        save(*sys.argv[1:])
    except OSError as error:
        os._exit(error.errno)
    os._exit(0)
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def save(path, files, **options):
    with replacing_folder(path, **options) as staged:
        write(staged, files)


@pytest.fixture
def model(tmp_path):
    write(tmp_path / "model", EARLIER)
    return tmp_path / "model"


@pytest.fixture
def saver(how, model):
    command = [sys.executable, "-c", SAVER, how, str(model)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def save_with(fault):
            print(fault, file=process.stdin, flush=True)
            return int(process.stdout.readline())

        yield save_with


def kill_at_each_step(saver):
    for step in itertools.count(1):
        if (code := saver(step)) == 0:
            return
        assert code == -signal.SIGKILL
        yield


@pytest.mark.parametrize("how", ["exchange"])
def test_kill_at_any_step_leaves_one_whole_folder(saver, model, tmp_path_factory):
    if not atomic._exchange(tmp_path_factory.mktemp("first"), tmp_path_factory.mktemp("second")):
        pytest.skip("this filesystem cannot exchange two folders")
    found = []
    for _ in kill_at_each_step(saver):
        found.append(read(model))
        save(model, EARLIER)
        assert os.listdir(model.parent) == ["model"]
    assert all(files in (EARLIER, NEW) for files in found)
    assert EARLIER in found
    assert NEW in found


@pytest.mark.parametrize("how", ["renames"])
def test_kill_without_exchange_loses_nothing(saver, model):
    gaps = 0
    for _ in kill_at_each_step(saver):
        gaps += not model.exists()
        assert read(model if model.exists() else model.with_name(".model.earlier")) in (EARLIER, NEW)
        save(model, {"weights": "old", "config": "old", "stale": "old"})
        assert (read(model), os.listdir(model.parent)) == (EARLIER, ["model"])
    assert gaps == 1


@pytest.mark.parametrize("how", ["file"])
def test_kill_at_any_step_leaves_one_whole_file(saver, model):
    found = {(model / "weights").read_text() for _ in kill_at_each_step(saver)}
    assert found == {"old", "new"}
    assert read(model) == EARLIER | {"weights": "new"}


@pytest.mark.parametrize("how", ["file", "exchange", "renames"])
def test_full_disk_changes_nothing(saver, model):
    assert saver("full") == errno.EFBIG
    assert (read(model), os.listdir(model.parent)) == (EARLIER, ["model"])


def test_failed_second_rename_brings_the_earlier_folder_back(model, monkeypatch):
    def rename(source, target):
        if "partial" in source.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        os.replace(source, target)

    monkeypatch.setattr(atomic, "_exchange", lambda *paths: False)
    monkeypatch.setattr(os, "rename", rename)
    with pytest.raises(OSError, match="No space"):
        save(model, NEW)
    assert (read(model), os.listdir(model.parent)) == (EARLIER, ["model"])


def test_interrupted_first_save_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), replacing_folder(tmp_path / "model") as staged:
        write(staged, NEW)
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("can_link", [True, False])
def test_the_users_files_are_carried_over(can_link, model, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    if not can_link:
        monkeypatch.setattr(os, "link", refuse)
    write(model, {".git/HEAD": "mine", "notes/stale": "mine"})
    (model / "photos").symlink_to("../nowhere")
    model.chmod(0o700)
    save(model, {"weights": "new", "config": "new", "notes/card": "new"}, owned={"stale"})
    assert read(model) == NEW | {".git/HEAD": "mine", "notes/stale": "mine", "notes/card": "new"}
    assert (model / "photos").readlink() == Path("../nowhere")
    assert stat.S_IMODE(model.stat().st_mode) == 0o700


def test_new_outputs_get_parents_and_the_umasks_permissions(tmp_path):
    umask = os.umask(0o027)
    try:
        with replacing_file(tmp_path / "a/b/model.onnx") as staged:
            assert (staged.parent, staged.suffix) == (tmp_path / "a/b", ".onnx")
            staged.touch(0o600)
        with replacing_folder(tmp_path / "c/d") as staged:
            (staged / "weights").touch(0o600)
    finally:
        os.umask(umask)
    modes = [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("a/b/model.onnx", "c/d", "c/d/weights")]
    assert modes == [0o640, 0o750, 0o640]


def test_symbolic_link_stays_a_link(model):
    link = model.with_name("latest")
    link.symlink_to(model)
    save(link, NEW, owned={"stale"})
    assert link.is_symlink()
    assert read(model) == NEW


def test_paths_that_cannot_be_replaced(model, monkeypatch):
    with pytest.raises(MVCNError, match="is a file"):
        save(model / "weights", NEW)
    with pytest.raises(MVCNError, match="not a writable folder"):
        save(model / "weights/inner", NEW)
    with pytest.raises(MVCNError, match="is a folder"), replacing_file(model):
        pass
    for mount in (model, model / "notes"):
        with monkeypatch.context() as patch, pytest.raises(MVCNError, match="mount point"):
            patch.setattr(os.path, "ismount", mount.__eq__)
            save(model, NEW)
    monkeypatch.chdir(model)
    with pytest.raises(MVCNError, match="working inside it"):
        save(".", NEW)
    assert read(model) == EARLIER


def test_processes_that_read_and_then_write_lose_nothing(tmp_path):
    code = (
        "import pathlib, sys; from mvcn_fast._common import atomic\n"
        "path = pathlib.Path(sys.argv[1]); print(flush=True); input()\n"
        "for _ in range(40):\n"
        "    with atomic.reserved(path):\n"
        "        count = int(path.read_text())\n"
        "        with atomic.replacing_file(path) as draft: draft.write_text(str(count + 1))"
    )
    (path := tmp_path / "count").write_text("0")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen([sys.executable, "-c", code, path], **pipes) for _ in range(3)]
    with reserved(path):
        for run in runs:
            run.stdout.readline()
            print(file=run.stdin, flush=True)
            assert run.stderr.readline() == f"Waiting for another run to finish with {path}\n"
    for run in runs:
        run.communicate(timeout=60)
    assert (path.read_text(), os.listdir(tmp_path)) == ("120", ["count"])


def refuse_locks(monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)


def test_without_locks_a_killed_run_blocks_no_later_one(model, monkeypatch):
    code = (
        "import errno, fcntl, os, sys; from mvcn_fast._common import atomic\n"
        "def flock(*_): raise OSError(errno.ENOLCK, '')\n"
        "fcntl.flock = flock\n"
        "with atomic.reserved(sys.argv[1]): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, model], check=True)
    assert len(os.listdir(model.parent)) == 2
    refuse_locks(monkeypatch, errno.ENOLCK)
    save(model, NEW, owned={"stale"})
    assert (read(model), os.listdir(model.parent)) == (NEW, ["model"])


@pytest.mark.parametrize("refusal", [None, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_writers_take_turns_with_or_without_locks(model, monkeypatch, refusal):
    if refusal:
        refuse_locks(monkeypatch, refusal)

    def save_often(text):
        for _ in range(5):
            with reserved(model):
                save(model, {"weights": text, "config": text, text: text})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(save_often, "abc"))
    files = read(model)
    assert files["weights"] == files["config"]
    assert set(files) == {*EARLIER, *"abc"}
    assert os.listdir(model.parent) == ["model"]
