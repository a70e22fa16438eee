"""A GGUF file on Hugging Face that the user names as OWNER/REPO/FILE.gguf. It is used as it was published."""

import os
import re
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from openprogram.embedded.engine import hub
from openprogram.errors import Refused
from openprogram.models.base import Control

_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)/((?:[^/.][^/]*/)*[^/]+\.gguf)")
_PART = re.compile(r"(.+)-\d{5}(-of-(\d{5})\.gguf)")
_DOWNLOADING = threading.Lock()


@dataclass(frozen=True)
class Named:
    repository: str
    path: str

    @classmethod
    def of(cls, text: str) -> Self | None:
        """None if the text is a path on this machine. A file that is here comes first."""
        found = _NAME.fullmatch(text)
        return cls(found[1], found[2]) if found and not os.path.exists(text) else None

    def __str__(self) -> str:
        return f"{self.repository}/{self.path}"

    @property
    def file(self) -> Path | None:
        """The file to load, if all of the model has been downloaded. Hugging Face is not asked."""
        from huggingface_hub import try_to_load_from_cache
        from huggingface_hub.errors import HFValidationError

        try:
            files = [try_to_load_from_cache(self.repository, part) for part in self._parts]
        except HFValidationError:
            raise Refused(f"{self} is no file here, and {self.repository} cannot be a name on Hugging Face") from None
        return Path(str(files[0])) if all(isinstance(file, str) for file in files) else None

    @property
    def _parts(self) -> list[str]:
        """A large model comes in numbered files. llama.cpp is given the first, and finds the others."""
        if found := _PART.fullmatch(self.path):
            return [f"{found[1]}-{number:05}{found[2]}" for number in range(1, max(int(found[3]), 1) + 1)]
        return [self.path]

    def size_gb(self, control: Control) -> float:
        """Raises Refused if there is no such file, or no room for it."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        def add_up() -> int:
            return sum(get_hf_file_metadata(hf_hub_url(self.repository, part)).size or 0 for part in self._parts)

        size = hub.ask_hub(str(self), add_up, control) / hub.GB
        hub.require_room(str(self), [(hub.hub_folder(), size, "HF_HOME")])
        return size

    def obtain(self, control: Control) -> Path:
        from huggingface_hub import hf_hub_download

        def fetch(bar: Any) -> Path:
            files = [hf_hub_download(self.repository, part, tqdm_class=bar) for part in self._parts]
            return Path(files[0])

        with _DOWNLOADING:
            return self.file or hub.download(str(self), self.size_gb(control), fetch, control)
