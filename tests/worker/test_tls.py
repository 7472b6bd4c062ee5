"""The settings of Temporal Cloud and Neo4j Aura, against the local servers behind TLS."""

import asyncio
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
import trustme

KEY = "temporal-key-0123456789"


@contextmanager
def temporal_gateway(address, certificate):
    """Like Temporal Cloud's front end, it takes TLS and wants an API key."""
    channel = grpc.insecure_channel(address)

    class Relay(grpc.GenericRpcHandler):
        def service(self, details):
            def relay(request, context):
                if dict(details.invocation_metadata).get("authorization") != f"Bearer {KEY}":
                    context.abort(grpc.StatusCode.UNAUTHENTICATED, "Request unauthorized.")
                try:
                    return channel.unary_unary(details.method)(
                        request, timeout=min(70, context.time_remaining()), metadata=details.invocation_metadata
                    )
                except grpc.RpcError as error:
                    context.set_trailing_metadata(error.trailing_metadata())
                    context.abort(error.code(), error.details())

            return grpc.unary_unary_rpc_method_handler(relay)

    server = grpc.server(ThreadPoolExecutor(64), handlers=[Relay()])
    pair = (certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes())
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0)
        channel.close()


async def bolt_gateway(uri, certificate):
    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(uri.rpartition(":")[2]))
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    certificate.configure_cert(context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))
    return await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)


async def test_a_chain_runs_over_tls_with_an_api_key_and_leaves_no_schedule(project, model, tmp_path):
    authority, neo4j = trustme.CA(), project.stack.neo4j()
    authority.cert_pem.write_to_path(trusted := str(tmp_path / "ca.pem"))
    certificate = authority.issue_cert("127.0.0.1")
    model.script(["done"])
    with temporal_gateway(project.stack.temporal().address, certificate) as address:
        async with await bolt_gateway(neo4j.uri, certificate) as bolt:
            project.env |= {
                "TEMPORAL_ADDRESS": address,
                "TEMPORAL_TLS_SERVER_CA_CERT_PATH": trusted,
                "SSL_CERT_FILE": trusted,
            }
            project.env |= {
                "NEO4J_URI": f"bolt+s://127.0.0.1:{bolt.sockets[0].getsockname()[1]}",
                "NEO4J_DATABASE": "neo4j",
            }
            project.env |= {"NEO4J_PASSWORD": neo4j.password, "HARDWON_LOCAL_STACK": "false"}
            result = await asyncio.to_thread(project.json, "run", "Ask", TEMPORAL_API_KEY=KEY)
            refused = await asyncio.to_thread(project.cli, "run", "Ask", status=1, TEMPORAL_API_KEY="wrong")
    assert project.nodes("chain_execution", id=result["id"], status="completed")
    assert "TEMPORAL_API_KEY" in refused.stderr
    assert (
        project.stack.temporal_cli("schedule", "describe", "--schedule-id", f"{project.name}-cleanup").returncode != 0
    )
