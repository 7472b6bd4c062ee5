"""Downloads files from Hugging Face, going on from the byte at which an earlier download stopped.

The library's own `hf_hub_download` would start an interrupted file again.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_url
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

_SHA256_DIGITS = 64


@dataclass(frozen=True)
class HubFile:
    """A file of a repository, and its place on disk."""

    url: str
    size: int
    etag: str
    """The SHA-256 of a large file, or the Git id of a small one."""
    path: Path

    @classmethod
    def look_up(cls, repo: str, revision: str, name: str, path: Path) -> HubFile:
        url = hf_hub_url(repo, name, revision=revision)
        found = get_hf_file_metadata(url)
        if found.size is None:
            raise OSError(f"The server does not give the size of {name}.")
        return cls(url, found.size, found.etag or "", path)

    @property
    def _partial(self) -> Path:
        return self.path.with_name(self.path.name + ".partial")

    def received(self) -> int:
        try:
            return self._partial.stat().st_size
        except FileNotFoundError:
            return self.size if self.path.exists() else 0

    def download(self) -> None:
        if self.path.exists():
            return
        with self._partial.open("ab") as file:
            http_get(self.url, file, resume_size=file.tell(), headers=build_hf_headers(), expected_size=self.size)
        if len(self.etag) == _SHA256_DIGITS:
            with self._partial.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            if digest != self.etag:
                self._partial.unlink()
                raise OSError(f"{self.path.name} does not match its checksum, and was deleted.")
        self._partial.replace(self.path)
