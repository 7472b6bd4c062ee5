"""Downloads Neo4j Community Edition through Maven, so that the user's Maven mirrors apply."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from hardwon.stack import programs
from hardwon.stack.cache import Cache, Install
from hardwon.stack.files import remove_tree
from hardwon.stack.process import clean_environment, run_command

VERSION = "5.26.30"
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def ensure(cache: Cache, java: Path) -> Path:
    """Download the server's jars if they are missing, and return their folder."""

    def build(install: Install) -> None:
        maven = programs.maven(cache, java)
        install.report(f"Downloading Neo4j {VERSION} (about 150 MB, GPL v3) with Maven")
        shutil.copyfile(Path(__file__).with_name("neo4j-pom.xml"), install.work / "pom.xml")
        remove_tree(install.work / "lib")
        command = [str(maven), "--batch-mode", "--strict-checksums", "--update-snapshots", _COPY_JARS]
        command += [f"-Dneo4j.version={VERSION}", "-DincludeScope=runtime", "-DoutputDirectory=lib"]
        command += ["-Dmaven.repo.local=repository", "-Dmdep.prependGroupId=true"]
        env = {**os.environ, **clean_environment(JAVA_HOME=str(java))}
        if java.is_relative_to(cache.folder) and _copy_system_certificates(java, install.work / "roots.jks"):
            env["MAVEN_OPTS"] = f"-Djavax.net.ssl.trustStore=roots.jks {env.get('MAVEN_OPTS', '')}"
        install.run(
            command,
            env,
            advice="Check that Maven Central can be reached, or name a mirror in ~/.m2/settings.xml. "
            "Then try again, or set NEO4J_URI to use a Neo4j of your own.",
            progress=_count_downloads(),
        )
        (install.work / "lib").rename(install.target / "lib")

    return cache.ensure(f"neo4j-{VERSION}", "Neo4j", build) / "lib"


def _copy_system_certificates(java: Path, store: Path) -> bool:
    """Write the system's CA certificates to a Java trust store, and return whether that worked.

    A downloaded Java does not know the authorities that this machine trusts, such as a company proxy's.
    """
    import ssl

    bundle = ssl.get_default_verify_paths().cafile  # SSL_CERT_FILE, or else the system's
    if bundle is None:
        return False
    source = Path(__file__).with_name("TrustStore.java")
    return run_command([str(java / "bin/java"), str(source), bundle, str(store)], clean_environment())[0]


def _count_downloads() -> Callable[[str], str | None]:
    files = 0

    def progress(line: str) -> str | None:
        nonlocal files
        if "Downloaded from" not in line:
            return None
        files += 1
        return None if files % 100 else f"Downloading Neo4j: {files} of about 800 files"

    return progress
