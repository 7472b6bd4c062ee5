"""What Compose makes of docker-compose.yml."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from hardwon.settings.loading import load_settings
from hardwon.stack import neo4j_jars

ROOT = Path(__file__).parents[2]
JOBS = {"temporal-schema", "temporal-namespace"}


@pytest.mark.parametrize("name", ["HARDWON_POSTGRES_PASSWORD", "HARDWON_NEO4J_PASSWORD"])
def test_compose_refuses_to_go_on_without_a_password(checkout, name):
    done = checkout.config(**{name: ""})
    assert done.returncode != 0
    assert name in done.stderr and "deploy/example.env" in done.stderr


def test_the_example_holds_no_value():
    lines = [line for line in (ROOT / "deploy/example.env").read_text().splitlines() if line and line[0] != "#"]
    assert lines and all(re.fullmatch(r"\w+=", line) for line in lines)


def test_each_password_reaches_only_those_who_need_it(services):
    def holders(secret):
        return {name for name, service in services.items() if secret in str(service)}

    assert holders("postgres0secret") == {"postgres", "temporal-schema", "temporal"}
    assert holders("neo4j0secret") == {"neo4j", "worker"}
    worker = services["worker"]["environment"]
    assert services["neo4j"]["environment"]["NEO4J_AUTH"] == f"{worker['NEO4J_USERNAME']}/{worker['NEO4J_PASSWORD']}"


def test_images_are_pinned(services, checkout):
    images = {name: service["image"] for name, service in services.items() if name != "worker"}
    base = checkout.instructions("FROM")[0].split()[0]
    for image in [base, *images.values()]:
        assert re.fullmatch(r"(postgres:\d+\.\d+|[\w/-]+:\d+\.\d+\.\d+)(-[a-z-]+)?", image)
    assert len({images[name].split(":")[1] for name in ["temporal", *JOBS]}) == 1
    assert images["neo4j"] == f"neo4j:{neo4j_jars.VERSION}-community"


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    documented = re.findall(r"localhost:(\d+)", (ROOT / "docs/compose.md").read_text())
    assert {port["published"] for port in ports} == set(documented)


def test_servers_are_watched_and_jobs_are_waited_for(services):
    for name in services.keys() - JOBS:
        assert services[name]["healthcheck"]["test"] and services[name]["restart"] == "unless-stopped", name
    # `up --wait` fails on a container that exits, unless another one waits for it to.
    needs = [need for service in services.values() for need in service.get("depends_on", {}).items()]
    assert {name for name, need in needs if need["condition"] == "service_completed_successfully"} == JOBS


def test_state_is_on_named_volumes(services, checkout):
    jaeger = yaml.safe_load(checkout.mounted(services["jaeger"], services["jaeger"]["command"][-1]).read_text())
    badger = jaeger["extensions"]["jaeger_storage"]["backends"]["disk"]["badger"]
    assert badger["ephemeral"] is False
    places = {
        "worker": [services["worker"]["environment"]["HARDWON_STORE"], checkout.image_environment()["HARDWON_HOME"]],
        "postgres": ["/var/lib/postgresql/data"],
        "neo4j": ["/data"],
        "jaeger": badger["directories"].values(),
    }
    for name, paths in places.items():
        [volume] = [mount for mount in services[name]["volumes"] if mount["type"] == "volume"]
        assert volume["source"] and all(Path(path).is_relative_to(volume["target"]) for path in paths), name


def test_the_worker_is_pointed_at_ports_that_the_services_open(services, checkout):
    env = services["worker"]["environment"]
    for address in (f"//{env['TEMPORAL_ADDRESS']}", env["NEO4J_URI"]):
        url = urlsplit(address)
        assert url.port in [port["target"] for port in services[url.hostname]["ports"]]
    url = urlsplit(env["OTEL_EXPORTER_OTLP_ENDPOINT"])
    jaeger = services[url.hostname]
    config = yaml.safe_load(checkout.mounted(jaeger, jaeger["command"][-1]).read_text())
    assert config["receivers"]["otlp"]["protocols"]["http"]["endpoint"] == f"0.0.0.0:{url.port}"


def test_workers_can_be_scaled_and_get_time_to_drain(services, checkout):
    worker = services["worker"]
    assert not worker.keys() & {"container_name", "ports"}
    sample = checkout.mounted(worker, checkout.instructions("WORKDIR")[-1])
    assert (sample / "hardwon.toml").is_file()
    assert int(worker["stop_grace_period"].removesuffix("s")) > load_settings(sample).file.worker.drain


def test_the_shell_may_choose_the_model_but_not_the_servers(checkout):
    chosen = {"OPENAI_API_KEY": "from-shell", "HARDWON_MODEL": "fast", "LANGSMITH_TRACING": "true"}
    local_stack = {"TEMPORAL_ADDRESS": "127.0.0.1:1", "NEO4J_URI": "bolt://127.0.0.1:1", "NEO4J_PASSWORD": "local"}
    services = checkout.services(chosen | local_stack, OPENAI_API_KEY="from-file", LANGSMITH_API_KEY="smith")
    env = services["worker"]["environment"]
    assert env.items() >= (chosen | {"LANGSMITH_API_KEY": "smith"}).items()
    assert not env.items() & local_stack.items()


def test_the_image_runs_as_the_owner_of_the_journal_volume(services, checkout):
    [user] = checkout.instructions("USER")
    uid = user.split(":")[0]
    assert int(uid) != 0 and "user" not in services["worker"]
    [volume] = [mount["target"] for mount in services["worker"]["volumes"] if mount["type"] == "volume"]
    assert re.search(rf"install --directory --owner {uid} [^&]* {volume}$", checkout.instructions("RUN")[-1])


def test_the_build_context_is_what_the_dockerfile_copies(checkout):
    copies = [line.split()[:-1] for line in checkout.instructions("COPY") if not line.startswith("--from")]
    copied = {source for sources in copies for source in sources}
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*" and {rule[1:] for rule in rules if rule.startswith("!")} == copied
    assert all((ROOT / source).exists() for source in copied)
