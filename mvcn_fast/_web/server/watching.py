"""The model that answers now, its version, and taking up the one that is saved over it."""

import hashlib
import json
import os
import sys
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mvcn_fast._common.errors import briefly
from mvcn_fast._web.server.batching import Model

_WATCH_SECONDS = 1.0
# A log or a note in the model's folder is no part of the model.
_SUFFIXES = (".json", ".safetensors", ".tensors", ".bin", ".pt", ".pth", ".ckpt", ".tar")


class Loaded(NamedTuple):
    """One value, so that a request never sees one model with another's version."""

    model: Model
    version: str
    loads: int


class Watched:
    """The model at `path`. When that is saved over, the earlier one answers until the new one has opened."""

    def __init__(self, path: Path, open_model: Callable[[], Model]) -> None:
        self._path, self._open, self._closed = path, open_model, threading.Event()
        while (first := self._load(1)) is None:
            pass
        self.current = first
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _watch(self) -> None:
        earlier = self._seen
        while not self._closed.wait(_WATCH_SECONDS):
            now = self._signature()
            if now and now == earlier and now != self._seen:  # unchanged for a while, since a copy is not atomic
                self._reload()
            earlier = now

    def _reload(self) -> None:
        try:
            loaded = self._load(self.current.loads + 1)
        except Exception as error:
            return warnings.warn(f"the earlier model goes on answering: {briefly(error)}", stacklevel=1)
        if loaded:
            self.current = loaded
            print(f"Loaded the newly saved model, version {loaded.version}.", file=sys.stderr, flush=True)

    def _load(self, loads: int) -> Loaded | None:
        """None where the files changed meanwhile, since the model or its version may be made of two saves."""
        self._seen = self._signature()
        model = self._open()
        loaded = Loaded(model, self._version(model), loads)
        return loaded if self._signature() == self._seen else None

    def _version(self, model: Model) -> str:
        """A digest of the content, so that it outlives a restart, and servers of one model agree."""
        files = self._files()
        digest = hashlib.sha256(json.dumps([*model.names, "" if files else str(self._path)]).encode())
        for path in files:
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        return digest.hexdigest()[:12]

    def _signature(self) -> list[tuple]:
        try:
            return [(each.st_ino, each.st_size, each.st_mtime_ns) for each in map(os.stat, self._files())]
        except OSError:
            return []

    def _files(self) -> list[Path]:
        """None in the middle of a save, and for a model that is given by its name."""
        if self._path.is_file():
            return [self._path]
        folders = [self._path, *(each.parent for each in self._path.glob("*/config.json"))]  # one for each backbone
        found = (path for folder in folders for path in folder.glob("[!.]*"))
        return sorted(path for path in found if path.suffix in _SUFFIXES and path.is_file())
