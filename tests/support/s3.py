"""A real S3 server, SeaweedFS, on loopback ports of its own."""

import json
import subprocess
from contextlib import contextmanager

import obstore
from obstore.store import S3Store

from support.programs import free_ports, program
from support.project import until

KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "s3-secret-0123456789", "AWS_REGION": "us-east-1"}


@contextmanager
def s3_server(folder):
    """Yield the variables that reach its bucket, `journal`."""
    weed, services = program("seaweedfs", "weed"), ("master", "volume", "filer", "s3")
    flags = [f"-{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    credentials = {"accessKey": KEYS["AWS_ACCESS_KEY_ID"], "secretKey": KEYS["AWS_SECRET_ACCESS_KEY"]}
    identity = {"name": "tester", "credentials": [credentials], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [weed, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=s3.json"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=40", "-master.telemetry=false", "-s3.port.iceberg=0"]
    command += [f"{flag}={port}" for flag, port in ports.items()]
    env = KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['-s3.port']}"}
    bucket = S3Store("journal", config=env, client_options={"allow_http": True}, retry_config={"max_retries": 0})

    def writable():
        assert server.poll() is None, (folder / "log").read_text()[-2000:]
        try:
            return obstore.put(bucket, "ready", b"yes")  # an administrator's first write creates the bucket
        except Exception:
            return None

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log) as server,
    ):
        try:
            until(writable)
            yield env
        finally:
            server.kill()
