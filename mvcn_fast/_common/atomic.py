"""Replace a file or a folder so that a kill or a full disk leaves the earlier one or the new one, whole."""

import ctypes
import errno
import os
import shutil
import stat
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mvcn_fast._common.errors import MVCNError, printable

_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}


@contextmanager
def reserved(path: str | Path) -> Iterator[None]:
    """No other run writes `path` during the block, so what the block checks or reads there holds until it saves."""
    target = Path(os.path.expanduser(path)).resolve()
    _check_parent(path, target)
    target.parent.mkdir(parents=True, exist_ok=True)
    with locked(target):
        if _aside(target).exists() and not target.exists():  # a run was killed between the two renames of `_swap`
            os.rename(_aside(target), target)
        yield


@contextmanager
def replacing_file(path: str | Path) -> Iterator[Path]:
    """Yield a sibling of `path`, with the same suffix, that takes its place if the block succeeds."""
    target = Path(os.path.expanduser(path)).resolve()
    if target.is_dir():
        raise MVCNError(f"{path} is a folder: give the name of a file.")
    with _staging(target) as staged:
        staged.touch()
        mode = stat.S_IMODE(staged.stat().st_mode)  # the umask, which cannot be read without being set
        staged.unlink()
        yield staged
        _settle(staged, mode)
        os.replace(staged, target)
        _sync(target.parent)


@contextmanager
def replacing_folder(path: str | Path, *, owned: Collection[str] = ()) -> Iterator[Path]:
    """Yield an empty sibling of `path` that takes its place if the block succeeds.

    Whatever the earlier folder has and the new one lacks is carried over, except the top-level names in `owned`.
    """
    target = check_replaceable(path)
    aside = _aside(target)
    with _staging(target) as staged:
        _remove(aside)
        staged.mkdir()
        mode = stat.S_IMODE(staged.stat().st_mode) & 0o666
        yield staged
        for file in staged.rglob("*"):
            if file.is_file() and not file.is_symlink():
                _settle(file, mode)
        if target.exists():
            _carry_over(target, staged, owned)
        for folder, _, _ in os.walk(staged):
            _sync(Path(folder))
        _swap(staged, target, aside)
        _sync(target.parent)
        _remove(aside)


def check_replaceable(path: str | Path) -> Path:
    """Return the real path of an output folder, or say why it cannot be one. Call it before long work."""
    target = Path(os.path.expanduser(path)).resolve()
    if target.exists() and not target.is_dir():
        raise MVCNError(f"{path} is a file: give the name of a folder.")
    if Path.cwd().is_relative_to(target):  # the user's shell would be left in a deleted folder
        raise MVCNError(f"Cannot replace {target} while working inside it: give a subfolder, or run from elsewhere.")
    if os.path.ismount(target):
        raise MVCNError(f"Cannot replace {target}, which is a mount point: give a subfolder of it.")
    _check_parent(path, target)
    return target


def check_output_file(path: str | Path, overwrite: bool, is_same_kind: Callable[[Path], bool]) -> None:
    """Raise unless writing `path` would lose nothing but, with `overwrite`, an earlier output."""
    target = Path(os.path.expanduser(path)).resolve()
    _check_parent(path, target)
    if target.exists() and not (target.is_file() and is_same_kind(target)):
        raise MVCNError(f"{path} exists and is another kind of file, so it is never replaced: choose another output")
    if target.exists() and not overwrite:
        raise MVCNError(f"{path} already exists: replace it with `overwrite=True` or `--overwrite`")


def _check_parent(path: str | Path, target: Path) -> None:
    parent = next((folder for folder in target.parents if folder.exists()), target)
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        raise MVCNError(f"Cannot write {path}, since {parent} is not a writable folder: choose another place.")


@contextmanager
def _staging(target: Path) -> Iterator[Path]:
    """The name is always the same, so that each run clears what a killed one left."""
    staged = target.with_name(f".{target.stem}.partial{target.suffix}")
    with reserved(target):
        _remove(staged)
        try:
            yield staged
        finally:
            with suppress(OSError):
                _remove(staged)


def _aside(target: Path) -> Path:
    return target.with_name(f".{target.name}.earlier")


def _settle(file: Path, mode: int) -> None:
    with suppress(OSError):  # FAT has no modes
        file.chmod(mode)  # writers that go through a temporary file of their own leave it private
    _sync(file)


def _sync(path: Path) -> None:
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)


def _carry_over(earlier: Path, staged: Path, owned: Collection[str] = ()) -> None:
    """Link rather than move, so that the earlier folder stays whole until the swap."""
    for source in earlier.iterdir():
        copy = staged / source.name
        if source.name in owned:
            continue
        if source.is_dir() and not source.is_symlink():
            if os.path.ismount(source):  # clearing the earlier folder would empty the mounted disk
                raise MVCNError(f"Cannot replace the folder that holds the mount point {source}: choose another.")
            copy.mkdir(exist_ok=True)
            _carry_over(source, copy)
        elif os.path.lexists(copy):
            continue
        elif source.is_symlink():
            copy.symlink_to(source.readlink())
        else:
            try:
                os.link(source, copy)
            except OSError:
                _sync(Path(shutil.copy2(source, copy)))
    with suppress(OSError):
        shutil.copymode(earlier, staged)  # a private folder stays private


def _swap(staged: Path, target: Path, aside: Path) -> None:
    if not target.exists():
        os.rename(staged, target)
    elif not _exchange(staged, target):
        try:
            os.rename(target, aside)
            os.rename(staged, target)
        finally:
            if not target.exists():
                os.rename(aside, target)


def _exchange(first: Path, second: Path) -> bool:
    """Trade two names in one step, and return whether the system could."""
    at_cwd, swap = -100, 2  # AT_FDCWD; RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS
    libc = None if sys.platform == "win32" else ctypes.CDLL(None)
    if rename := getattr(libc, "renameat2", None):
        return rename(at_cwd, bytes(first), at_cwd, bytes(second), swap) == 0
    if rename := getattr(libc, "renamex_np", None):
        return rename(bytes(first), bytes(second), swap) == 0
    return False


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        if not os.access(path, os.W_OK):
            path.chmod(0o700)
        for child in path.iterdir():
            _remove(child)
        path.rmdir()
    else:
        path.unlink(missing_ok=True)


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Wait until no other process or thread holds `target`. Blocks may nest, and a killed holder's lock is freed."""
    from filelock import FileLock, SoftFileLock  # here, since every command imports this module

    path = target.with_name(f".{target.name}.lock")
    try:
        lock = _acquired(FileLock(path, is_singleton=True), target)
    except OSError as error:
        if error.errno not in (errno.ENOLCK, *_UNSUPPORTED):
            raise
        # Some network drives have no locks. A file stands for one, and filelock breaks it if its maker here has died.
        path.unlink(missing_ok=True)
        lock = _acquired(SoftFileLock(path.with_suffix(".held"), is_singleton=True), target)
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Windows cannot delete an open file
                path.unlink()  # while it is held: filelock does not accept a lock on a deleted file
        lock.release()


def _acquired(lock: Any, target: Path) -> Any:
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        print(printable(f"Waiting for another run to finish with {target}"), file=sys.stderr, flush=True)
        lock.acquire()
    return lock
