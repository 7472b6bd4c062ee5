"""A virtual environment for each peer, in hardwon's cache folder."""

import hashlib
import os
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from hardwon.stack.cache import Cache
from hardwon.stack.local import default_cache

PINS = tomllib.loads(Path(__file__).with_name("versions.toml").read_text())


def environment(peer):
    """Return the folder of a peer's environment, which is installed on first use."""

    def build(install):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        advice = "Check that pip reaches PyPI, and the versions in benchmarks/peers/versions.toml."
        install.run([sys.executable, "-m", "venv", str(install.target)], env, advice=advice)
        install.run([str(install.target / "bin/python"), "-m", "pip", "install", *PINS[peer]], env, advice=advice)

    digest = hashlib.sha256(repr((PINS[peer], sys.version)).encode()).hexdigest()[:8]
    cache = Cache(default_cache().expanduser().absolute(), lambda line: print(line, file=sys.stderr))
    return cache.ensure(f"bench-{peer}-{digest}", f"the environment for {peer}", build)


def versions(peer):
    """Return the installed version of each package that is pinned for a peer."""
    folders = [str(folder) for folder in environment(peer).glob("lib/*/site-packages")]
    names = [pin.partition("==")[0].partition("[")[0] for pin in PINS[peer]]
    return {name: next(iter(metadata.distributions(name=name, path=folders))).version for name in names}
