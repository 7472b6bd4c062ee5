"""The local model: weights from Hugging Face, imported into Ollama once and then served from the cache."""

from __future__ import annotations

import json
import re
from pathlib import Path

from hardwon.errors import StackError
from hardwon.stack.cache import Cache, Install
from hardwon.stack.files import remove_tree
from hardwon.stack.modelfile import chat_format, modelfile
from hardwon.stack.ollama_server import OllamaServer

_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def model_name(repo: str) -> str:
    """Return the name under which the local server offers a Hugging Face repository's model."""
    return repo.rpartition("/")[2].lower()


class ModelServer(OllamaServer):
    title = "the local model"

    def __init__(self, folder: Path, cache: Cache, repo: str) -> None:
        if not _REPO.fullmatch(repo):
            raise StackError(f"{repo!r} is not a Hugging Face repository. Write it as OWNER/NAME.")
        self._entry = f"models/{repo.lower().replace('/', '--')}"
        super().__init__(folder, cache, models=folder / "models")
        self.serves = repo

    def install(self) -> None:
        super().install()
        self.cache.ensure(self._entry, model_name(self.serves), self._import)

    def prepare(self, ports: list[int]) -> tuple[list[str], dict[str, str]]:
        self._link_installed_models()
        return super().prepare(ports)

    def _link_installed_models(self) -> None:
        """Offer every model in the cache, so that a run can finish on the one that it began with."""
        remove_tree(self.models)
        others = [mark.parent for mark in self.cache.folder.glob("models/*/.installed")]
        for store in [self.cache.folder / self._entry, *others]:  # of two with one name, the first is served
            for file in [*store.glob("blobs/*"), *_manifests(store)]:
                link = self.models / file.relative_to(store)
                if not link.exists():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(file)

    def _import(self, install: Install) -> None:
        """Download the model, and import it into Ollama's format in the cache."""
        # The import has a server of its own, so it belongs to the cache and not to any one home.
        importer = OllamaServer(install.work / "importer", self.cache, models=install.work / "store")
        importer.usual_ports = (0,)  # any free port, which leaves the usual one to the server that runs use
        importer.stop()  # a killed command leaves it running
        remove_tree(importer.models)
        install.download(
            "model_weights.py",
            self.serves,
            advice="Check the model's name and that Hugging Face can be reached. Another try keeps what has arrived.",
        )
        command = [str(self.program), "create", model_name(self.serves)]
        chat = chat_format((install.work / "chat_template.jinja").read_bytes().decode())
        if (install.work / "model.gguf").exists():
            source = "model.gguf"
            install.report(f"Importing {install.title} into Ollama")
        else:
            source = "weights"
            command += ["--quantize", "q8_0"]
            install.report(f"Converting {install.title} to 8-bit weights, which can take a few minutes")
        (install.work / "Modelfile").write_text(modelfile(source, chat))
        try:
            port = importer.start().ports[0]
            advice = "If Ollama cannot import this model, set local_model to a repository that has it as a GGUF file."
            install.run(command, importer.environment(port), advice=advice)
        finally:
            importer.stop()
        if not _has_chat_format(importer.models):
            raise StackError(
                f"Neither hardwon nor Ollama knows the chat format of {self.serves}. Set local_model to another "
                f"model, and delete {install.work} to free the download."
            )
        _keep_only_the_model(importer.models, install.target)


def _manifests(store: Path) -> list[Path]:
    return [path for path in (store / "manifests").rglob("*") if path.is_file()]


def _blob(layer: dict[str, str]) -> Path:
    return Path("blobs", layer["digest"].replace(":", "-"))


def _has_chat_format(store: Path) -> bool:
    """Return whether the store's one model has a template or a built-in renderer. Ollama needs one for roles."""
    (path,) = _manifests(store)
    manifest = json.loads(path.read_bytes())
    config = json.loads((store / _blob(manifest["config"])).read_bytes())
    return "renderer" in config or any(layer["mediaType"].endswith(".template") for layer in manifest["layers"])


def _keep_only_the_model(store: Path, target: Path) -> None:
    """Move the model out of a store that may also hold the original weights and a 16-bit copy."""
    (target / "blobs").mkdir()
    for path in _manifests(store):
        manifest = json.loads(path.read_bytes())
        for layer in (manifest["config"], *manifest["layers"]):
            (store / _blob(layer)).rename(target / _blob(layer))
    (store / "manifests").rename(target / "manifests")
