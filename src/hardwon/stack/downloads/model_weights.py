"""Downloads a model from Hugging Face into the working directory: model_weights.py REPO.

It leaves `model.gguf`, or else safetensors in `weights/` for Ollama to import, and the model's chat template in
`chat_template.jinja`. Run again after an interruption, it keeps what it had downloaded or converted.
"""

from __future__ import annotations

import json
import re
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import gguf
from huggingface_hub import model_info

from hardwon.stack.downloads.gguf_conversion import ARCHITECTURES, Converter
from hardwon.stack.downloads.hub_files import HubFile
from hardwon.stack.files import remove_tree

_GGUF = Path("model.gguf")
_WEIGHTS = Path("weights")
_CHAT_TEMPLATE = Path("chat_template.jinja")
_REVISION = Path("revision")
_SETTINGS_FILES = (".json", ".model", ".jinja", "merges.txt")
_QUANTIZATIONS = ("q4_k_m", "q4_0", "q4", "q5", "q6", "q8", "f16")
"""In order of preference: four bits are the fastest on a CPU that still answer well."""
_NOT_A_WHOLE_MODEL = re.compile(r"mmproj|imatrix|-\d{5}-of-\d{5}", re.IGNORECASE)

# The most disk that each way to install takes, as a multiple of the download.
_SPACE_FOR_GGUF = 2.0  # Ollama copies the file
_SPACE_FOR_CONVERSION = 1.35  # the weights are deleted before Ollama copies the 4-bit file
_SPACE_FOR_IMPORT = 4.0  # Ollama copies the weights, then writes them at 16 bits and at 8


def main(repo: str) -> None:
    if not _GGUF.exists():
        _fetch(repo)
    if _GGUF.exists():
        remove_tree(_WEIGHTS)
    _CHAT_TEMPLATE.write_bytes(_chat_template().encode())


def choose_gguf(names: Sequence[str]) -> str | None:
    """Return the GGUF file that suits a CPU best, if the repository has a whole model in one file."""

    def rank(name: str) -> tuple[int, str]:
        places = (place for place, kind in enumerate(_QUANTIZATIONS) if kind in name.lower())
        return next(places, len(_QUANTIZATIONS)), name

    whole = [name for name in names if name.endswith(".gguf") and not _NOT_A_WHOLE_MODEL.search(name)]
    return min(whole, key=rank, default=None)


def _fetch(repo: str) -> None:
    info = model_info(repo)
    revision = info.sha or "main"
    names = [file.rfilename for file in info.siblings or []]
    _discard_other_revision(revision)

    def look_up(endings: str | tuple[str, ...]) -> list[HubFile]:
        wanted = [name for name in names if "/" not in name and name.endswith(endings)]
        return [HubFile.look_up(repo, revision, name, _WEIGHTS / name) for name in wanted]

    if name := choose_gguf(names):
        file = HubFile.look_up(repo, revision, name, _WEIGHTS / _GGUF)
        _download(f"{name} of {repo}", [file], _SPACE_FOR_GGUF)
        file.path.replace(_GGUF)
        return
    weights = look_up(".safetensors")
    if not weights or "config.json" not in names:
        raise LookupError(f"{repo} has neither a model in one GGUF file nor safetensors with a config.json.")
    for file in look_up(_SETTINGS_FILES):
        file.download()
    if json.loads((_WEIGHTS / "config.json").read_bytes()).get("model_type") not in ARCHITECTURES:
        _download(repo, weights, _SPACE_FOR_IMPORT)
        return
    converter = Converter(_WEIGHTS)
    _GGUF.with_suffix(".partial").unlink(missing_ok=True)  # so that its space counts as free
    _download(repo, weights, _SPACE_FOR_CONVERSION)
    progress = _Progress(f"Converting {repo} to 4-bit weights")
    print(f"progress: {progress.title}")
    converter.write(_GGUF, progress.show)


def _discard_other_revision(revision: str) -> None:
    if not _REVISION.exists() or _REVISION.read_text() != revision:
        remove_tree(_WEIGHTS)
    _WEIGHTS.mkdir(exist_ok=True)
    _REVISION.write_text(revision)


def _download(title: str, files: list[HubFile], space: float) -> None:
    """Download files with progress lines, if the disk has room for `space` times their size."""
    size = sum(file.size for file in files)
    received = sum(file.received() for file in files)
    needed, free = space * size - received, shutil.disk_usage(".").free
    if free < needed:
        raise OSError(
            f"{title} needs {_megabytes(needed)} of free disk to install, and there are {_megabytes(free)}. "
            "Make room, or set HARDWON_CACHE to a folder on another disk."
        )
    earlier = f", of which {_megabytes(received)} are already here" if received else ""
    print(f"progress: Downloading {title} ({_megabytes(size)}{earlier})")
    progress = _Progress(f"Downloading {title}")
    with ThreadPoolExecutor(1) as pool:
        for file in files:
            download = pool.submit(file.download)
            while wait([download], timeout=2).not_done:
                progress.show(sum(each.received() for each in files), size)
            download.result()


def _chat_template() -> str:
    if _GGUF.exists():
        field = gguf.GGUFReader(_GGUF).get_field(gguf.Keys.Tokenizer.CHAT_TEMPLATE)
        return str(field.contents()) if field else ""
    return str(gguf.SpecialVocab(_WEIGHTS).chat_template or "")


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


class _Progress:
    """Prints a line for each tenth of a job."""

    def __init__(self, title: str) -> None:
        self.title = title
        self._tenths = 0

    def show(self, done: int, total: int) -> None:
        tenths = 10 * done // max(total, 1)
        if tenths > self._tenths:
            self._tenths = tenths
            print(f"progress: {self.title}: {10 * tenths}%")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as exc:
        sys.exit(f"{type(exc).__name__}: {exc}")
