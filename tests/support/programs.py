"""Real servers and tools for the tests, from conda-forge."""

import socket

from hardwon.stack import programs
from hardwon.stack.cache import Cache
from hardwon.stack.local import default_cache


def program(spec, name):
    folder = programs.from_conda(Cache(default_cache(), print), f"test-{name}", name, spec)
    return next(path for path in folder.rglob(name) if path.is_file())


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports
