"""The files of a model in the Hugging Face layout, whether it is in a folder or on the hub."""

import re
import sys
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from mvcn_fast._backbones.files import CONFIG, WEIGHTS, read_json
from mvcn_fast._backbones.unpickling import TRUST
from mvcn_fast._common.errors import MVCNError, briefly

SHORT_NAMES = {"siglip": "google/siglip-base-patch16-224", "dinov2": "facebook/dinov2-small"}
_PATIENCE = 3  # seconds
_SHARDS = f"{WEIGHTS}.index.json"
_HUB_NAME = re.compile(r"(?:hf[-_]hub:)?(?P<name>\w[\w.-]*/[\w.-]+)(?:@(?P<revision>.+))?")


def download_size(name: str) -> int | None:
    """The bytes of a model's weights that are still to fetch: 0 if they are here, and None if they cannot be had."""
    place = Published.at(name) or Published.at(SHORT_NAMES.get(name, name))
    return place.bytes_to_fetch() if place else None


@lru_cache(maxsize=16)
def _answers(url: str, minute: int) -> bool:
    """The answer is kept for the `minute`, since a connection may come and go while a page runs."""
    try:
        get_hf_file_metadata(url, timeout=_PATIENCE)
    except Exception:  # as in `Published.file`
        return False
    return True


@dataclass(frozen=True)
class Published:
    name: str
    """A folder, or a repository."""
    revision: str | None = None

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name

    @staticmethod
    def at(source: str | Path) -> "Published | None":
        if Path(source).is_dir():
            return Published(str(source))
        match = isinstance(source, str) and _HUB_NAME.fullmatch(source)
        return Published(**match.groupdict()) if match else None

    def or_cached(self, needed: str = CONFIG) -> "Published":
        """Its folder in the cache, where that has the weights and the `needed` file, and the hub does not answer.

        Otherwise the libraries would ask for each file in turn, and retry each for many seconds.
        """
        is_named = _HUB_NAME.fullmatch(self.name) and not Path(self.name).is_dir()
        if not (is_named and self._is_cached(needed)):
            return self
        if not (self._is_cached(WEIGHTS) or self._has_other_weights()):
            return self
        if _answers(hf_hub_url(self.name, needed, revision=self.revision), minute=int(time.monotonic() / 60)):
            return self
        return Published(str(Path(str(try_to_load_from_cache(self.name, needed, revision=self.revision))).parent))

    def file(self, name: str) -> Path | None:
        """Download it if need be. None where the model has no such file."""
        if Path(self.name).is_dir():
            return Path(self.name, name) if Path(self.name, name).is_file() else None
        try:
            return Path(hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # the hub's client and its HTTP library have no common base
            # Without a connection, a file that is not in the cache may as well not exist.
            is_needed = name == CONFIG or (name == WEIGHTS and not self._has_other_weights())
            is_unreachable = isinstance(error, LocalEntryNotFoundError) and is_needed
            if isinstance(error, EntryNotFoundError) and not is_unreachable:
                return None
            raise MVCNError(
                f"{self.name} is no folder here, and the Hugging Face hub did not give a model of that name "
                f"({briefly(error)}): check the name and the connection. Without one, run "
                f"`hf download {self.name} --local-dir FOLDER` on another computer, and give that folder instead"
            ) from error

    def json(self, name: str) -> dict[str, Any]:
        return read_json(file) if (file := self.file(name)) else {}

    def bytes_to_fetch(self) -> int | None:
        """The size of the weights that are not here yet. None where the hub does not give them as safetensors."""
        if Path(self.name).is_dir() or self._is_cached(WEIGHTS):
            return 0
        try:
            absent = [name for name in self._weight_files() if not self._is_cached(name)]
            urls = [hf_hub_url(self.name, name, revision=self.revision) for name in absent]
            return sum(get_hf_file_metadata(url).size or 0 for url in urls)
        except Exception:  # as in `file`
            return None

    def fetch_weights(self) -> None:
        """Download them if need be, with their size first and then the hub's progress bar, on standard error."""
        if size := self.bytes_to_fetch():
            print(f"Downloading {self.name} ({size / 1e6:,.0f} MB), which happens only once", file=sys.stderr)
            for name in self._weight_files():
                self.file(name)

    def _weight_files(self) -> list[str]:
        return sorted(set(self.json(_SHARDS).get("weight_map", {}).values())) or [WEIGHTS]

    def _has_other_weights(self) -> bool:
        return any(map(self._is_cached, (_SHARDS, "pytorch_model.bin", "pytorch_model.bin.index.json")))

    def _is_cached(self, name: str) -> bool:
        return isinstance(try_to_load_from_cache(self.name, name, revision=self.revision), str)

    def has_safetensors(self, trust_pickle: bool, stem: str = "model") -> bool:
        """Raise where the weights can only be a pickle that is not trusted, before any library looks for it."""
        found = any(self.file(f"{stem}.safetensors{ending}") for ending in ("", ".index.json"))
        if not (found or trust_pickle):
            raise MVCNError(
                f"found no {stem}.safetensors in {self.name}. If its weights are in a .bin file, that is a pickle, and "
                f"loading one can run any code: {TRUST}"
            )
        return found
