"""Runs Neo4j Community Edition from its jars, with only the Bolt protocol enabled."""

from __future__ import annotations

import secrets
from pathlib import Path

from hardwon.errors import StackError
from hardwon.stack import neo4j_jars, programs
from hardwon.stack.cache import Cache
from hardwon.stack.files import write_private
from hardwon.stack.ports import LOOPBACK
from hardwon.stack.process import Record, clean_environment, run_command
from hardwon.stack.server import Server

USERNAME = "neo4j"
_JVM = (
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",  # the optimising compiler would compete with start-up for the cores
    "-XX:+ExitOnOutOfMemoryError",  # the next command restarts a dead server, but not a stuck one
    "--add-opens=java.base/java.nio=ALL-UNNAMED",
    "--add-opens=java.base/java.io=ALL-UNNAMED",
    "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
    "-Dio.netty.tryReflectionSetAccessible=true",
    "-Dfile.encoding=UTF-8",
    "-cp",
    "lib/*",  # through a link, because a class path cannot hold a folder with a colon in its name
)
_SETTINGS = """\
# hardwon rewrites this file at every start.
server.bolt.listen_address={address}
server.bolt.advertised_address={address}
server.http.enabled=false
server.memory.pagecache.size=128m
db.tx_log.preallocate=false
db.tx_log.rotation.retention_policy=keep_none
dbms.usage_report.enabled=false
client.allow_telemetry=false
# The random password cannot be guessed. With a limit, any client with a wrong one would lock the owner out.
dbms.security.auth_max_failed_attempts=0
# By default every stop idles for ten seconds.
internal.dbms.bolt.netty_server_shutdown_quiet_period=0
"""


class Neo4jServer(Server):
    title = "Neo4j"
    usual_ports = (7687,)
    has_login = True
    stop_seconds = 30

    def __init__(self, folder: Path, cache: Cache) -> None:
        super().__init__(folder, cache)
        self._password_file = folder / "password"

    def password(self) -> str:
        try:
            return self._password_file.read_text().strip()
        except OSError as exc:
            raise StackError(
                f"Cannot read Neo4j's password from {self._password_file}: {exc.strerror}. Restore the file, "
                f"or run `hardwon down` and delete {self.folder} to start again with an empty graph."
            ) from exc

    def install(self) -> None:
        home = programs.java_home(self.cache)
        self._java = str(home / "bin/java")
        self._jars = neo4j_jars.ensure(self.cache, home)

    def prepare(self, ports: list[int]) -> tuple[list[str], dict[str, str]]:
        link, conf = self.folder / "lib", self.folder / "conf"
        link.unlink(missing_ok=True)
        link.symlink_to(self._jars)
        conf.mkdir(exist_ok=True)
        write_private(conf / "neo4j.conf", _SETTINGS.format(address=f"{LOOPBACK}:{ports[0]}"))
        if self.is_new:
            self._set_password()
        folders = (f"--home-dir={self.folder}", f"--config-dir={conf}")
        command = [self._java, *_JVM, "org.neo4j.server.CommunityEntryPoint", *folders, "--console-mode"]
        return command, clean_environment()

    def answers(self, record: Record) -> bool:
        from neo4j import GraphDatabase
        from neo4j.exceptions import AuthError, DriverError, Neo4jError

        uri, auth = f"bolt://{LOOPBACK}:{record.ports[0]}", (USERNAME, self.password())
        try:
            with (
                GraphDatabase.driver(uri, auth=auth, telemetry_disabled=True) as driver,
                driver.session(database="neo4j") as session,
            ):
                session.run("RETURN 1").consume()
        except AuthError as exc:
            raise StackError(
                f"Neo4j refused the password in {self._password_file}. If you changed the password, write "
                f"the new one there. Otherwise run `hardwon down` and delete {self.folder} to start again "
                "with an empty graph."
            ) from exc
        except (DriverError, Neo4jError, OSError):
            return False
        return True

    def _set_password(self) -> None:
        if not self._password_file.exists():
            write_private(self._password_file, secrets.token_hex(16))
        # Other users can read a command line, so Java takes these arguments from a file.
        arguments = self.folder / "arguments"
        write_private(arguments, f"org.neo4j.cli.AdminTool dbms set-initial-password {self.password()}")
        env = clean_environment(NEO4J_HOME=str(self.folder), NEO4J_CONF=str(self.folder / "conf"))
        try:
            done, output = run_command([self._java, *_JVM, f"@{arguments.name}"], env, self.folder)
        finally:
            arguments.unlink()
        if not done:
            raise StackError(
                f"Could not set Neo4j's password:\n{output.replace(self.password(), '***')[-2000:]}\n"
                f"If its files are damaged, delete {self._jars.parent} and run `hardwon up` again."
            )
