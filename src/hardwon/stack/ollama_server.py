"""An Ollama server over a folder of models."""

from __future__ import annotations

from pathlib import Path

from hardwon.stack import programs
from hardwon.stack.cache import Cache
from hardwon.stack.ports import LOOPBACK
from hardwon.stack.process import Record, clean_environment
from hardwon.stack.server import Server

CONTEXT_WINDOW = 8192


class OllamaServer(Server):
    title = "Ollama"
    usual_ports: tuple[int, ...] = (11434,)
    stop_seconds = 5

    def __init__(self, folder: Path, cache: Cache, models: Path) -> None:
        super().__init__(folder, cache)
        self.models = models

    def install(self) -> None:
        self.program = programs.ollama(self.cache)

    def prepare(self, ports: list[int]) -> tuple[list[str], dict[str, str]]:
        return [str(self.program), "serve"], self.environment(ports[0])

    def environment(self, port: int) -> dict[str, str]:
        return clean_environment(
            HOME=str(self.data),  # keeps it away from the user's own Ollama identity and settings
            OLLAMA_HOST=f"{LOOPBACK}:{port}",
            OLLAMA_MODELS=str(self.models),
            OLLAMA_CONTEXT_LENGTH=str(CONTEXT_WINDOW),
            OLLAMA_KEEP_ALIVE="30m",
            OLLAMA_NO_CLOUD="1",
            OLLAMA_NOPRUNE="1",  # homes share the models
        )

    def answers(self, record: Record) -> bool:
        import httpx2

        try:
            return httpx2.get(f"http://{LOOPBACK}:{record.ports[0]}/v1/models", trust_env=False, timeout=5).is_success
        except httpx2.HTTPError:
            return False
