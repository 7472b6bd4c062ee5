"""The local model: weights from Hugging Face, imported into Ollama once and then served from the cache."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from hardwon.errors import StackError
from hardwon.stack.cache import Cache, Install
from hardwon.stack.files import remove_tree
from hardwon.stack.ollama_server import CONTEXT_WINDOW, OllamaServer

_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# Ollama's default penalty on repeats keeps a model from copying a number, or naming the same tool again.
_MODELFILE = f'''\
FROM ./weights
TEMPLATE """{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER stop <|im_start|>
PARAMETER repeat_penalty 1
PARAMETER num_ctx {CONTEXT_WINDOW}
'''


def model_name(repo: str) -> str:
    """The name under which the local server offers a Hugging Face repository's model."""
    return repo.rpartition("/")[2].lower()


class ModelServer(OllamaServer):
    title = "the local model"

    def __init__(self, folder: Path, cache: Cache, repo: str) -> None:
        if not _REPO.fullmatch(repo):
            raise StackError(f"{repo!r} is not a Hugging Face repository. Write it as OWNER/NAME.")
        self._entry = f"models/{repo.lower().replace('/', '--')}"
        super().__init__(folder, cache, models=cache.folder / self._entry)
        self.serves = repo

    def install(self) -> None:
        super().install()
        self.cache.ensure(self._entry, model_name(self.serves), self._import)

    def _import(self, install: Install) -> None:
        # The import has a server of its own, so it belongs to the cache and not to any one home.
        importer = OllamaServer(install.work / "importer", self.cache, models=install.work / "store")
        importer.usual_ports = (0,)  # any: the usual one is for a server that people call
        importer.stop()  # a killed command leaves it running
        remove_tree(importer.models)
        install.download(
            "model_weights.py",
            self.serves,
            "weights",
            advice="Check the model's name and that Hugging Face can be reached. Then try again.",
        )
        (install.work / "Modelfile").write_text(_MODELFILE + _thread_setting())
        install.report(f"Converting {install.title} to 8-bit weights, which can take a few minutes")
        try:
            port = importer.start().ports[0]
            install.run(
                [str(self.program), "create", model_name(self.serves), "--quantize", "q8_0"],
                importer.environment(port),
                advice=f"The conversion needs free space in {self.cache.folder} for four times the download, "
                "and an architecture that Ollama can import.",
            )
        finally:
            importer.stop()
        _keep_only_the_model(importer.models, install.target)


def _thread_setting() -> str:
    """Ollama takes one thread for each physical core, which leaves half of a small virtual machine idle."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return f"PARAMETER num_thread {cpus}\n" if cpus <= 4 else ""


def _keep_only_the_model(store: Path, target: Path) -> None:
    """Move the model out of a store that also holds the original weights and a 16-bit copy."""
    (target / "blobs").mkdir()
    for path in (store / "manifests").rglob("*"):
        if path.is_file():
            manifest = json.loads(path.read_bytes())
            for layer in (manifest["config"], *manifest["layers"]):
                blob = Path("blobs", layer["digest"].replace(":", "-"))
                (store / blob).rename(target / blob)
    (store / "manifests").rename(target / "manifests")
