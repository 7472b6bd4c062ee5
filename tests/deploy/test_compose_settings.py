"""The commands and settings of the containers, given to real servers outside any container."""

import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from temporalio.api.command.v1 import Command, ScheduleActivityTaskCommandAttributes
from temporalio.api.enums.v1 import CommandType
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest, RespondWorkflowTaskCompletedRequest
from temporalio.client import Client

from hardwon.stack import neo4j_jars, programs
from hardwon.stack.cache import Cache
from hardwon.stack.local import default_cache
from hardwon.testing import call
from support.programs import free_ports
from support.project import Process, until

CACHE = Cache(default_cache(), print)
THIRTY_DAYS = f"{30 * 86400}s"


class Temporal:
    """A development server with the dynamic config of the `temporal` service and nothing else."""

    def __init__(self, services, folder):
        self._job = services["temporal-namespace"]
        self._deploy = Path(self._job["volumes"][0]["source"])
        self._folder = folder
        self._cli = programs.temporal(CACHE)
        self._env = {"PATH": f"{self._cli.parent}:{os.defpath}", "HOME": str(folder)}
        [port] = free_ports(1)
        self.address = f"127.0.0.1:{port}"

        server = services["temporal"]
        [mount] = server["volumes"]
        file = Path(server["environment"]["DYNAMIC_CONFIG_FILE_PATH"].replace(mount["target"], mount["source"], 1))
        command = [self._cli, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
        for key, [entry] in yaml.safe_load(file.read_text()).items():
            command += ["--dynamic-config-value", f"{key}={json.dumps(entry['value'])}"]
        quiet = {"TEMPORAL_VERSION_CHECK_DISABLED": server["environment"]["TEMPORAL_VERSION_CHECK_DISABLED"]}
        self.process = Process(command, folder, self._env | quiet)

    def namespace_job(self, **changes):
        target = self._job["volumes"][0]["target"]
        command = [word.replace(target, str(self._deploy), 1) for word in self._job["command"]]
        env = self._env | self._job["environment"] | {"TEMPORAL_ADDRESS": self.address} | changes
        return subprocess.run(command, cwd=self._folder, env=env, capture_output=True, text=True)

    def namespace(self, name):
        command = [self._cli, "operator", "namespace", "describe", "--address", self.address, "-n", name, "-o", "json"]
        return json.loads(subprocess.run(command, env=self._env, capture_output=True, check=True).stdout)


@pytest.fixture(scope="module")
def temporal(services, tmp_path_factory):
    temporal = Temporal(services, tmp_path_factory.mktemp("temporal"))
    try:
        # Run while the server is still starting, as it may be under Compose.
        done = temporal.namespace_job()
        assert done.returncode == 0, done.stderr + temporal.process.stderr
        yield temporal
    finally:
        temporal.process.kill()


@pytest.fixture
def collector():
    """Stands for Jaeger. `spans` are those that have arrived."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            if self.path == "/v1/traces":
                for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                    server.spans += [span for scope in resource.scope_spans for span in scope.spans]
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


class Container:
    """The `worker` service as local processes, with its volume in a folder and its addresses changed."""

    def __init__(self, checkout, service, volume, **addresses):
        self._service = service
        self._entrypoint = json.loads(checkout.instructions("ENTRYPOINT")[-1])
        self._folder = checkout.mounted(service, checkout.instructions("WORKDIR")[-1])
        [target] = [mount["target"] for mount in service["volumes"] if mount["type"] == "volume"]
        given = checkout.image_environment() | service["environment"]
        assert addresses.keys() <= given.keys()
        self.env = {name: value.replace(target, str(volume), 1) for name, value in given.items() if value is not None}
        metrics, health = free_ports(2)
        self.env |= addresses | {
            "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
            "HOME": str(volume.with_name("user")),
            "OTEL_EXPORTER_PROMETHEUS_HOST": "127.0.0.1",
            "OTEL_EXPORTER_PROMETHEUS_PORT": str(metrics),
            "HARDWON_HEALTH_PORT": str(health),
        }

    def start(self):
        return Process([*self._entrypoint, *self._service["command"]], self._folder, self.env)

    def exec(self, *command):
        return subprocess.run(command, cwd=self._folder, env=self.env, capture_output=True, text=True)

    def healthy(self):
        kind, *command = self._service["healthcheck"]["test"]
        assert kind == "CMD"
        return self.exec(*command).returncode == 0


def test_the_namespace_job_creates_a_namespace_once_and_keeps_runs_for_thirty_days(temporal):
    assert temporal.namespace("default")["config"]["workflowExecutionRetentionTtl"] == THIRTY_DAYS
    assert temporal.namespace_job(TEMPORAL_NAMESPACE="new").returncode == 0
    created = temporal.namespace("new")
    assert created["config"]["workflowExecutionRetentionTtl"] == THIRTY_DAYS
    assert temporal.namespace_job(TEMPORAL_NAMESPACE="new").returncode == 0
    assert temporal.namespace("new")["namespaceInfo"]["id"] == created["namespaceInfo"]["id"]


def test_the_namespace_job_fails_when_temporal_refuses(temporal):
    done = temporal.namespace_job(TEMPORAL_NAMESPACE="brief", RETENTION="1s", ATTEMPTS="1")
    assert done.returncode == 1
    assert "retention" in done.stderr.lower() and "docker compose logs temporal" in done.stderr


async def test_the_dynamic_config_makes_temporal_hand_out_activities_eagerly(temporal):
    client, queue = await Client.connect(temporal.address), {"name": "eager"}
    await client.start_workflow("Any", id="eager", task_queue=queue["name"])
    service = client.workflow_service
    task = await service.poll_workflow_task_queue(PollWorkflowTaskQueueRequest(namespace="default", task_queue=queue))
    activity = ScheduleActivityTaskCommandAttributes(
        activity_id="1",
        activity_type={"name": "any"},
        task_queue=queue,
        start_to_close_timeout={"seconds": 60},
        request_eager_execution=True,
    )
    command = Command(
        command_type=CommandType.COMMAND_TYPE_SCHEDULE_ACTIVITY_TASK, schedule_activity_task_command_attributes=activity
    )
    reply = await service.respond_workflow_task_completed(
        RespondWorkflowTaskCompletedRequest(namespace="default", task_token=task.task_token, commands=[command])
    )
    assert [task.activity_id for task in reply.activity_tasks] == ["1"]


def test_neo4j_accepts_its_settings(services, tmp_path):
    java = programs.java_home(CACHE)
    command = [java / "bin/java", "-XX:TieredStopAtLevel=1", "-cp", neo4j_jars.ensure(CACHE, java) / "*"]
    command += ["org.neo4j.server.startup.Neo4jAdminCommand", "server", "validate-config"]
    (tmp_path / "conf").mkdir()

    def validate(settings):
        (tmp_path / "conf/neo4j.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        env = {"NEO4J_HOME": str(tmp_path), "NEO4J_CONF": str(tmp_path / "conf")}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    # The image reads _ as a dot and __ as an underscore.
    settings = {
        name.removeprefix("NEO4J_").replace("_", ".").replace("..", "_"): value
        for name, value in services["neo4j"]["environment"].items()
        if name != "NEO4J_AUTH"
    }
    assert settings["dbms.usage_report.enabled"] == settings["client.allow_telemetry"] == "false"
    done = validate(settings)
    assert done.returncode == 0, done.stdout + done.stderr
    refused = validate(settings | {"client.allow_telemetrie": "false"})
    assert refused.returncode != 0 and "allow_telemetrie" in refused.stdout + refused.stderr


def test_one_replica_drains_and_another_finishes_its_chain(checkout, temporal, stack, model, collector, tmp_path):
    neo4j, folder, project = stack.start_neo4j(), tmp_path / "shop", f"p{uuid.uuid4().hex[:10]}"
    subprocess.run([sys.executable, "-m", "hardwon", "init", folder], check=True, capture_output=True)
    (folder / "hardwon.toml").write_text(
        f'project = "{project}"\ntools = ["tools.py"]\n[models.fast]\napi_key_env = "FAST_KEY"\n'
    )
    service = checkout.services(
        HARDWON_PROJECT_DIR=folder,
        HARDWON_NEO4J_PASSWORD=neo4j.password,
        HARDWON_MODEL="fast",
        OPENAI_BASE_URL=model.url,
        FAST_KEY="key-of-the-fast-model",
    )["worker"]
    addresses = {
        "TEMPORAL_ADDRESS": temporal.address,
        "NEO4J_URI": neo4j.uri,
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
    }
    first, second = (Container(checkout, service, tmp_path / "volume", **addresses) for _ in range(2))
    stopping = threading.Event()
    model.script([lambda request: stopping.wait(60) and call("order_status", order_id="A-1042"), "Shipped.", "Sent!"])

    assert not first.healthy()
    workers = [first.start()]
    try:
        until(lambda: "Serving" in workers[0].stderr or workers[0].popen.poll() is not None)
        until(first.healthy)
        started = first.exec("hardwon", "run", "Where is order A-1042?", "--chain", "support", "--detach")
        assert started.returncode == 0, started.stderr
        execution = started.stdout.strip()

        until(lambda: model.requests)
        workers.append(second.start())
        workers[0].popen.send_signal(signal.SIGTERM)
        until(lambda: "Stopping" in workers[0].stderr)
        assert not first.healthy()
        stopping.set()
        assert workers[0].wait() == 0, workers[0].stderr

        until(lambda: "Serving" in workers[1].stderr)
        answered = second.exec("hardwon", "resume", execution)
        assert (answered.returncode, answered.stdout) == (0, "Sent!\n"), answered.stderr
        query = "MATCH (run:chain_execution {project: $project, status: 'completed'}) RETURN run.id AS id"
        assert until(lambda: stack.cypher(query, project=project)) == [{"id": execution}]
        until(lambda: any(not span.parent_span_id for span in collector.spans))
    finally:
        stopping.set()
        for worker in workers:
            worker.kill()

    assert [request.headers["authorization"] for request in model.requests] == ["Bearer key-of-the-fast-model"] * 3
    assert "shipped on Monday" in model.requests[1].last
    assert len({span.trace_id for span in collector.spans}) == 1
    assert (Path(second.env["HARDWON_STORE"]) / project / "runs").is_dir()
    assert all(isinstance(json.loads(line), dict) for worker in workers for line in worker.stderr.splitlines())


@pytest.mark.parametrize("missing", ["TEMPORAL_ADDRESS", "NEO4J_URI"])
def test_the_image_starts_no_local_stack_for_a_missing_address(checkout, services, temporal, stack, tmp_path, missing):
    neo4j = stack.start_neo4j()
    addresses = {"TEMPORAL_ADDRESS": temporal.address, "NEO4J_URI": neo4j.uri, "NEO4J_PASSWORD": neo4j.password}
    addresses |= {"OTEL_EXPORTER_OTLP_ENDPOINT": "", missing: ""}
    worker = Container(checkout, services["worker"], tmp_path / "volume", **addresses).start()
    try:
        until(lambda: worker.popen.poll() is not None or "Serving" in worker.stderr or "conda-forge" in worker.stderr)
    finally:
        worker.kill()
    assert worker.popen.returncode > 0 and missing in worker.stderr, worker.stderr
    assert not (tmp_path / "volume/stack").exists() and not (tmp_path / "user").exists()
