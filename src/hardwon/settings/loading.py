"""Finds a project, and reads its settings from hardwon.toml, .env and the environment."""

from __future__ import annotations

import io
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dotenv.main import DotEnv
from dotenv.parser import parse_stream
from platformdirs import user_data_path

from hardwon.core.validation import Location, explain_paste_error, validate
from hardwon.errors import UsageError
from hardwon.settings.providers import default_model
from hardwon.settings.schema import ProjectFile
from hardwon.util.secrets import Scrubber, secrets_in, secrets_in_headers, secrets_in_json

FILE = "hardwon.toml"
NO_PROJECT = f"(There is no {FILE} in this folder or above it, so this is the default project.)"

_LARGEST = 200_000
_HARDWON_VARIABLE = re.compile(
    r"\s*(?:export\s+|set\s+|\$env:)?((?:HARDWON|OPENAI|ANTHROPIC|GEMINI|AZURE_OPENAI|TEMPORAL|NEO4J|OTEL|LANGSMITH|LANGCHAIN)_\w+)"
)


@dataclass(frozen=True)
class Settings:
    """A project's settings. `env` is the environment merged over .env, without blank values."""

    root: Path
    """The folder of hardwon.toml, or the current folder if there is none."""
    file: ProjectFile
    env: Mapping[str, str] = field(repr=False)
    model: str

    @property
    def project(self) -> str:
        return self.file.project

    @property
    def home(self) -> Path:
        """The folder in which the local stack and, by default, the journal keep their data."""
        return self._path(self.env.get("HARDWON_HOME")) or user_data_path("hardwon")

    @property
    def cache(self) -> Path | None:
        return self._path(self.env.get("HARDWON_CACHE"))

    @property
    def store(self) -> str:
        """The journal's location: a folder or a URL."""
        store = self.env.get("HARDWON_STORE", "")
        return store if is_store_url(store) else str(self._path(store) or self.home / "journal")

    @property
    def local_stack(self) -> bool:
        """Whether hardwon may start and use its own local servers."""
        return self.env.get("HARDWON_LOCAL_STACK", "true").lower() not in ("false", "0", "no")

    @property
    def chains(self) -> Path:
        """The folder of the project's chain files."""
        return self.root / os.path.expanduser(self.file.chains)

    def scrubber(self, *more: str) -> Scrubber:
        """Return a Scrubber that hides every secret in these settings, and the secrets in `more`."""
        models, servers = self.file.models.values(), self.file.mcp.values()
        names = [*(model.api_key_env for model in models), *(server.api_key_env for server in servers)]
        keys = [self.env.get(name or "", "") for name in names]
        keys += [secret for server in servers for secret in secrets_in(server.env)]
        keys += [secret for model in models for secret in secrets_in_headers(model.headers)]
        keys += [secret for model in models for secret in secrets_in_json(model.extra_body)]
        addresses = [self.file.search, *(model.base_url for model in models), *(server.url for server in servers)]
        if notify := self.file.notify:
            keys.append(self.env.get(notify.secret_env, ""))
            addresses.append(notify.url)
        urls = {str(n): url for n, url in enumerate(addresses) if url}
        return Scrubber([*secrets_in({**self.env, **urls}), *keys, *more])

    def share(self, prefix: str) -> None:
        """Copy the variables with a prefix from .env to the environment, for a library that reads only the latter."""
        for name in [name for name in {*self.env, *os.environ} if name.startswith(prefix)]:
            if name in self.env:
                os.environ[name] = self.env[name]
            elif not os.environ[name].strip():
                del os.environ[name]  # the library would treat a blank as a real value

    def _path(self, value: str | None) -> Path | None:
        return (self.root / os.path.expanduser(value)) if value else None


def is_store_url(location: str) -> bool:
    """Return whether a store's location is meant as a URL. `s3:/bucket` is a mistyped one, and not a folder."""
    return "://" in location or location.startswith("s3:")


def find_root(folder: Path) -> Path | None:
    """Return the nearest folder, at or above `folder`, that holds hardwon.toml."""
    return next((candidate for candidate in (folder, *folder.parents) if (candidate / FILE).is_file()), None)


def load_settings(folder: Path | None = None, *, model: str | None = None) -> Settings:
    """Load the settings of the project at or above a folder. `model` overrides the project's default model."""
    start = (folder or Path.cwd()).resolve()
    if not start.exists():
        raise UsageError(f"There is no folder {start}. Give the one that holds {FILE}.")
    root = find_root(start) or start
    file = _read_toml(root / FILE) if (root / FILE).is_file() else ProjectFile()
    layers = (_read_dotenv(root / ".env"), os.environ)
    env = {name: value.strip() for layer in layers for name, value in layer.items() if value and value.strip()}
    return Settings(root, file, env, model or env.get("HARDWON_MODEL") or file.model or default_model(env, file.models))


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > _LARGEST:
            raise UsageError(f"{path} is over the limit of {_LARGEST:,} bytes. Is it the right file?")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None


def _read_dotenv(path: Path) -> Mapping[str, str | None]:
    """Parse .env. A malformed line is an error if it sets a variable that hardwon reads, and is otherwise skipped."""
    if not path.is_file():
        return {}
    text = _read(path)
    readable, defined = [], set(os.environ)
    for line in parse_stream(io.StringIO(text)):
        written = line.original.string
        if (ours := _HARDWON_VARIABLE.match(written)) and (line.error or line.value is None or line.key != ours[1]):
            number = line.original.line + written[: ours.start(1)].count("\n")
            raise UsageError(f"{path}:{number}: this line cannot be read. Write it as {ours[1]}=value.")
        unset = [name for name in re.findall(r"\$\{([^}:]*)\}", line.value or "") if name not in defined]
        if ours and unset:
            raise UsageError(
                f"{path}: {ours[1]} refers with ${{…}} to a variable that is not set. Set it, or export {ours[1]}."
            )
        defined.add(line.key or "")
        readable.append("\n" if line.error else written)
    return DotEnv(None, stream=io.StringIO("".join(readable)), override=False).dict()


def _read_toml(path: Path) -> ProjectFile:
    shown = FILE if path.parent == Path.cwd() else path
    text = _read(path)
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        found = re.search(r" \(at line (\d+).*", str(error))
        line, problem = (found[1], str(error)[: found.start()]) if found else (len(text.splitlines()), error)
        usual = f'{line}: {problem}. Each key is given once, as key = "text in straight quotes".'
        raise UsageError(f"{shown}:{explain_paste_error(text, int(line)) or usual}") from None
    return validate(ProjectFile, data, lambda location: f"{shown}:{_line(text, location)}")


def _line(text: str, location: Location) -> int:
    """Return the number of the line that defines a key.

    tomllib reports no positions, so this parses ever longer prefixes of the file until one holds the key.
    """
    lines, whole_until = text.split("\n"), 0
    for count in range(1, min(len(lines), 2000) + 1):
        with suppress(tomllib.TOMLDecodeError):
            value: Any = tomllib.loads("\n".join(lines[:count]))
            with suppress(LookupError, TypeError):
                for part in location:
                    value = value[part]
                return whole_until + 1
            whole_until = count
    return 1
