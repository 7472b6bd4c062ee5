"""A scratch project on a real local stack, driven from outside as a user would."""

import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import neo4j

from hardwon.stack.local import LocalStack

HARDWON = [sys.executable, "-m", "hardwon"]
AMBIENT = re.compile(
    r"(OPENAI|ANTHROPIC|GOOGLE|GEMINI|AZURE|TEMPORAL|NEO4J|OTEL|LANGSMITH|LANGCHAIN|AWS(?!_CA_BUNDLE)|HARDWON(?!_CACHE))_"
    r"|\w+_API_KEY$"
)
_FIRST_PORT = 20_000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_OWN_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 1000))
"""Ports that no other test process prefers, so that a server which a test stops gets its port back."""


def clear_environment():
    """No test may use a key or an endpoint of the machine that it runs on."""
    for name in filter(AMBIENT.match, list(os.environ)):
        del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of several hundred commands compiles the source
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "false"  # or a test's gRPC server writes into its subprocesses' stderr


def until(condition, timeout=60):
    """Return the condition's value once it is true."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Stack(LocalStack):
    def __init__(self, home):
        super().__init__(home)
        self.home = home
        self._driver = None
        for server in (self._temporal, self._neo4j):
            server.usual_ports = tuple(next(_OWN_PORTS) for _ in server.usual_ports)

    def up(self):
        self.start_temporal()
        self.start_neo4j()
        self.install_embedding_model()

    def cypher(self, query, **parameters):
        server = self.neo4j()
        self._driver = self._driver or neo4j.GraphDatabase.driver(
            server.uri, auth=(server.username, server.password), notifications_min_severity="OFF"
        )
        return [record.data() for record in self._driver.execute_query(query, parameters).records]

    def temporal_cli(self, *arguments):
        server = self.temporal()
        command = [server.cli, *arguments, "--address", server.address]
        return subprocess.run(command, capture_output=True, text=True, timeout=90)

    def down(self):
        if self._driver:
            self._driver.close()
            self._driver = None
        return super().down()


class Process:
    def __init__(self, command, folder, env):
        self._files = [tempfile.TemporaryFile("a+", errors="replace") for _ in range(2)]  # noqa: SIM115
        self.popen = subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=self._files[0], stderr=self._files[1]
        )

    stdout = property(lambda self: self._read(0))
    stderr = property(lambda self: self._read(1))

    def wait(self, timeout=120):
        return self.popen.wait(timeout)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def execution(self):
        return until(lambda: re.search(r"Run (exec-\S+)\n", self.stderr))[1]

    def _read(self, index):
        self._files[index].seek(0)
        return self._files[index].read()


class Project:
    def __init__(self, folder, stack, model_url):
        self.folder = folder
        self.stack = stack
        self.name = f"p{uuid.uuid4().hex[:10]}"
        self.env = {"HARDWON_HOME": str(stack.home), "OPENAI_BASE_URL": model_url}
        self.processes = []
        self.configure()

    def configure(self, text=""):
        tools = 'tools = ["tools.py"]\n' if (self.folder / "tools.py").exists() else ""
        self.write("hardwon.toml", f'project = "{self.name}"\n{tools}{textwrap.dedent(text)}')

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def tools(self, source, settings=""):
        """Write tools.py. `note(line)` appends to a ledger that outlives any crash."""
        header = Path(__file__).with_name("tools_header.txt").read_text()
        self.write("tools.py", header + textwrap.dedent(source))
        self.configure(settings)

    def ledger(self):
        path = self.folder / "ledger"
        return path.read_text().splitlines() if path.exists() else []

    def environment(self, **more):
        return {name: value for name, value in {**os.environ, **self.env, **more}.items() if value is not None}

    def cli(self, *arguments, status=0, input="", **env):
        command = [*HARDWON, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment(**env), input=input, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr and "Task was destroyed" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def spawn(self, *arguments, **env):
        self.processes.append(Process([*HARDWON, *arguments], self.folder, self.environment(**env)))
        return self.processes[-1]

    def worker(self, **env):
        worker = self.spawn("worker", **env)
        until(lambda: "Serving" in worker.stderr or worker.popen.poll() is not None)
        assert worker.popen.poll() is None, worker.stderr
        return worker

    def nodes(self, label, **properties):
        rows = self.stack.cypher(
            f"MATCH (n:{label} {{project: $project}}) WHERE all(key IN keys($wanted) WHERE n[key] = $wanted[key]) "
            "RETURN n ORDER BY n.startTime, n.stepIndex, n.turn, n.callIndex, n.timestamp",
            project=self.name,
            wanted=properties,
        )
        return [row["n"] for row in rows]

    @property
    def journal(self):
        return self.stack.home / "journal" / self.name / "runs"

    def close(self):
        for process in self.processes:
            process.kill()


@contextmanager
def scratch_project(model_url):
    """A project for a benchmark. Its stack is its own, or the one whose home BENCH_HOME names, which is left up."""
    clear_environment()
    shared = os.environ.get("BENCH_HOME")
    with tempfile.TemporaryDirectory() as folder:
        stack = Stack(Path(shared) if shared else Path(folder) / "home")
        project = Project(Path(folder) / "project", stack, model_url)
        try:
            stack.up()
            yield project
        finally:
            project.close()
            if not shared:
                stack.down()
