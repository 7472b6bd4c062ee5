"""Downloads a model from Hugging Face: model_weights.py REPO FOLDER."""

from __future__ import annotations

import os
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path, PurePosixPath

_NEEDED = (".safetensors", ".json", ".model", "merges.txt")


def main(repo: str, folder: str) -> None:
    # The library reads these when it is imported.
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
    from huggingface_hub import snapshot_download

    files = snapshot_download(
        repo, allow_patterns=[f"*{end}" for end in _NEEDED], ignore_patterns=["*/*"], dry_run=True
    )
    if not any(PurePosixPath(file.filename).suffix == ".safetensors" for file in files):
        raise LookupError(f"{repo} has no weights in safetensors format")
    size = sum(file.file_size or 0 for file in files)
    print(f"progress: Downloading {repo} ({size / 1e6:,.0f} MB)")
    with ThreadPoolExecutor(1) as pool:
        names = [file.filename for file in files]
        download = pool.submit(lambda: snapshot_download(repo, allow_patterns=names, local_dir=folder))
        while wait([download], timeout=5).not_done:
            print(f"progress: Downloading {repo}: {min(99, 100 * _received(Path(folder)) // max(size, 1))}%")
        download.result()


def _received(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a finished file is renamed
            size += path.stat().st_size
    return size


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as exc:
        cause = exc.__cause__ or exc  # a failed dry run hides the reason behind a general message
        sys.exit(f"{type(cause).__name__}: {cause}")
