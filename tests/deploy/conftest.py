import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support.programs import program

ROOT = Path(__file__).parents[2]


class Checkout:
    """A copy of the deployment's files, so that a developer's own .env plays no part."""

    def __init__(self, folder, compose):
        self.folder = folder
        self._compose = compose
        shutil.copytree(ROOT / "deploy", folder / "deploy")
        for name in ("docker-compose.yml", "Dockerfile"):
            shutil.copy(ROOT / name, folder)

    def config(self, shell=None, **dotenv):
        """Fill in the example .env, and run `docker-compose config`."""
        filled = {"HARDWON_POSTGRES_PASSWORD": "postgres0secret", "HARDWON_NEO4J_PASSWORD": "neo4j0secret"} | dotenv
        example = (self.folder / "deploy/example.env").read_text()
        (self.folder / ".env").write_text(example + "".join(f"{name}={value}\n" for name, value in filled.items()))
        env = {"PATH": os.defpath, "HOME": str(self.folder), **(shell or {})}
        command = [self._compose, "config", "--format", "json"]
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)

    def services(self, shell=None, **dotenv):
        done = self.config(shell, **dotenv)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)["services"]

    def instructions(self, keyword):
        """Return the arguments of each of the Dockerfile's instructions of one kind."""
        lines = (self.folder / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
        return [line.removeprefix(keyword).strip() for line in lines if line.startswith(f"{keyword} ")]

    def image_environment(self):
        return dict(pair.split("=", 1) for line in self.instructions("ENV") for pair in shlex.split(line))

    @staticmethod
    def mounted(service, path):
        """Return the file of the host that a service sees at a path."""
        binds = [mount for mount in service["volumes"] if mount["type"] == "bind"]
        [mount] = [mount for mount in binds if Path(path).is_relative_to(mount["target"])]
        return Path(mount["source"]) / Path(path).relative_to(mount["target"])


@pytest.fixture(scope="session")
def compose():
    return program("docker-compose >=2.24", "docker-compose")


@pytest.fixture
def checkout(tmp_path, compose):
    return Checkout(tmp_path / "checkout", compose)


@pytest.fixture(scope="session")
def services(tmp_path_factory, compose):
    """The services as they are with only the passwords set."""
    return Checkout(tmp_path_factory.mktemp("checkout"), compose).services()
