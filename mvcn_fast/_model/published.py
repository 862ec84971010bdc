"""The files of a model in the Hugging Face layout, whether it is in a folder or on the hub."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from mvcn_fast._errors import MVCNError, briefly
from mvcn_fast._model.files import read_json
from mvcn_fast._model.unpickling import TRUST

_HUB_NAME = re.compile(r"(?:hf[-_]hub:)?(?P<name>\w[\w.-]*/[\w.-]+)(?:@(?P<revision>.+))?")


@dataclass(frozen=True)
class Published:
    name: str
    """A folder, or a repository."""
    revision: str | None = None

    @staticmethod
    def at(source: str | Path) -> "Published | None":
        if Path(source).is_dir():
            return Published(str(source))
        match = isinstance(source, str) and _HUB_NAME.fullmatch(source)
        return Published(**match.groupdict()) if match else None

    def file(self, name: str) -> Path | None:
        """Download it if need be. None where the model has no such file."""
        if Path(self.name).is_dir():
            return Path(self.name, name) if Path(self.name, name).is_file() else None
        try:
            return Path(hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # the hub's client and its HTTP library have no common base
            # Without a connection, only the configuration is sure to be in the cache.
            is_unreachable = isinstance(error, LocalEntryNotFoundError) and name == "config.json"
            if isinstance(error, EntryNotFoundError) and not is_unreachable:
                return None
            raise MVCNError(
                f"{self.name} is no folder here, and the Hugging Face hub did not give a model of that name "
                f"({briefly(error)}): check the name and the connection"
            ) from error

    def json(self, name: str) -> dict[str, Any]:
        return read_json(file) if (file := self.file(name)) else {}

    def has_safetensors(self, trust_pickle: bool, stem: str = "model") -> bool:
        """Raise where the weights can only be a pickle that is not trusted, before any library looks for it."""
        found = any(self.file(f"{stem}.safetensors{ending}") for ending in ("", ".index.json"))
        if not (found or trust_pickle):
            raise MVCNError(
                f"found no {stem}.safetensors in {self.name}. If its weights are in a .bin file, that is a pickle, and "
                f"loading one can run any code: {TRUST}"
            )
        return found
