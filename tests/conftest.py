import os

import pytest
from hypothesis import settings

from support.collector import Collector
from support.project import Project, Stack, clear_environment
from support.proxy import Proxy

pytest_plugins = ["hardwon.pytest_plugin"]

clear_environment()
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

SERVER_FIXTURES = {"stack", "new_stack", "restored", "s3", "compose", "hardwon_home", "bare", "guarded"}
"""Each of these installs or starts a server."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SERVER_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.server)


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("home"))
    yield stack
    stack.down()


@pytest.fixture
def model(scripted_model):
    return scripted_model


@pytest.fixture
def offline(tmp_path, model, monkeypatch):
    """A project for commands that need no server."""
    return enter(Project(tmp_path / "project", Stack(tmp_path / "home"), model.url), monkeypatch)


@pytest.fixture
def project(tmp_path, stack, model, monkeypatch):
    stack.up()
    project = enter(Project(tmp_path / "project", stack, model.url), monkeypatch)
    yield project
    project.close()


@pytest.fixture
def neo4j_link(project):
    """Makes the project reach Neo4j through a relay."""
    server = project.stack.neo4j()
    proxy = Proxy(server.uri)
    os.environ.update(NEO4J_URI=f"bolt://{proxy.address}", NEO4J_PASSWORD=server.password)
    yield proxy
    del os.environ["NEO4J_URI"], os.environ["NEO4J_PASSWORD"]
    proxy.close()


def enter(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    return project


@pytest.fixture
def collector():
    collector = Collector()
    yield collector
    collector.close()
