"""What a tool's exception says about its effect."""

import http.client
import os
import smtplib
import socket
import sqlite3
import subprocess
import threading
import urllib.request

import grpc
import httpx2
import neo4j.exceptions
import openai
import pytest
import requests

from hardwon import ToolError, tool
from hardwon.tools import executor

REQUEST = httpx2.Request("POST", "http://127.0.0.1/refunds")


def answered(status):
    return httpx2.HTTPStatusError("no", request=REQUEST, response=httpx2.Response(status))


def wrapped(outer, inner):
    outer.__cause__ = inner
    return outer


def after(handled, error):
    error.__context__ = handled
    return error


def from_aws(status):
    return from_library("botocore.exceptions.ClientError", response={"ResponseMetadata": {"HTTPStatusCode": status}})


def from_grpc(code):
    return grpc.aio.AioRpcError(grpc.StatusCode[code], grpc.aio.Metadata(), grpc.aio.Metadata())


def from_library(name, *args, **attributes):
    module, _, name = name.rpartition(".")
    return type(name, (Exception,), {"__module__": module, **attributes})(*args)


@pytest.mark.parametrize(
    ("error", "transient", "unknown"),
    [
        (ConnectionResetError(), True, True),
        (wrapped(RuntimeError("The refund failed."), TimeoutError()), True, True),
        (ExceptionGroup("tasks", [ValueError(), httpx2.ReadError("reset")]), True, True),
        (smtplib.SMTPServerDisconnected(), True, True),
        (http.client.IncompleteRead(b""), True, True),
        (openai.APITimeoutError(REQUEST), True, True),
        (answered(500), True, True),
        (wrapped(RuntimeError(), answered(504)), True, True),
        (after(answered(401), TimeoutError()), True, True),
        (after(ConnectionRefusedError(), TimeoutError()), True, True),
        (after(TimeoutError(), answered(409)), False, True),
        (answered(503), True, False),
        (answered(429), True, False),
        (wrapped(openai.APIConnectionError(request=REQUEST), httpx2.ConnectError("refused")), True, False),
        (wrapped(ConnectionError(), socket.gaierror()), True, False),
        (answered(404), False, False),
        (wrapped(ToolError("It did not go through."), TimeoutError()), True, True),
        (after(ConnectionResetError(), ToolError("It did not go through.")), True, True),
        (wrapped(after(ConnectionResetError(), ToolError("Raised from None.")), None), True, True),
        (wrapped(ToolError("The bank is down."), answered(502)), True, True),
        (wrapped(ToolError("The bank is closed."), ConnectionRefusedError()), False, False),
        (wrapped(ToolError("No such card."), answered(404)), False, False),
        (wrapped(httpx2.ConnectTimeout("slow"), TimeoutError()), True, False),
        (after(TimeoutError(), httpx2.ConnectError("the second try")), True, True),
        (ValueError("No such order."), False, False),
        (from_aws(500), True, True),
        (from_aws(400), False, False),
        (from_library("botocore.exceptions.HTTPClientError"), True, True),
        (from_library("botocore.exceptions.EndpointConnectionError"), True, False),
        (from_library("shop.ApiError", status_code=502), True, True),
        (from_library("shop.ApiError", code=500), True, True),
        (from_library("shop.DuplicateKey", code=11000), False, False),
        *((from_grpc(code), True, True) for code in ("DEADLINE_EXCEEDED", "UNAVAILABLE", "INTERNAL")),
        (from_grpc("NOT_FOUND"), False, False),
        (subprocess.TimeoutExpired("deploy", 1), True, True),
        (neo4j.exceptions.IncompleteCommit("lost"), True, True),
        (from_library("psycopg.OperationalError", sqlstate=None), True, True),
        (from_library("psycopg.OperationalError", sqlstate="40001"), False, False),
        (from_library("asyncpg.ConnectionDoesNotExistError", sqlstate="08003"), True, True),
        (from_library("pymysql.err.OperationalError", 2013, "Lost"), True, True),
        (from_library("pyodbc.OperationalError", "08S01", "Lost"), True, True),
        (from_library("sqlalchemy.exc.DBAPIError", connection_invalidated=True), True, True),
        (sqlite3.OperationalError("no such table"), False, False),
        (wrapped(ToolError("No."), wrapped(after(ConnectionResetError(), RuntimeError()), None)), True, True),
        (wrapped(after(TimeoutError(), httpx2.ConnectTimeout("slow")), None), True, False),
    ],
    ids=repr,
)
async def test_an_effect_is_in_doubt_if_the_request_may_have_arrived(error, transient, unknown):
    @tool
    def refund():
        raise error

    outcome = await executor.call(refund, {}, 60)
    assert (outcome.transient, outcome.unknown, outcome.failure.teaches) == (transient, unknown, not transient)


@pytest.mark.parametrize("post", [requests.post, httpx2.post, urllib.request.urlopen])
@pytest.mark.parametrize("listening", [True, False])
async def test_a_tool_error_over_a_real_client_is_in_doubt_only_if_it_connected(post, listening, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def hang_up():
        with bank.accept()[0] as connection:
            connection.recv(9999)

    @tool
    def charge():
        try:
            post(f"http://127.0.0.1:{bank.getsockname()[1]}/charges")
        except Exception as error:
            raise ToolError("The payment did not go through.") from error

    with socket.socket() as bank:
        bank.bind(("127.0.0.1", 0))
        if listening:
            bank.listen()
            threading.Thread(target=hang_up, daemon=True).start()
        outcome = await executor.call(charge, {}, 60)
    assert (outcome.failure.type, outcome.unknown) == ("ToolError", listening)


async def test_a_missing_variable_is_said_not_to_come_from_dotenv():
    missing = await executor.call(tool(name="region")(lambda: os.environ["DEPOT_REGION"]), {}, 60)
    other = await executor.call(tool(name="region")(lambda: {}["DEPOT_REGION"]), {}, 60)
    assert "'DEPOT_REGION' is not set" in missing.failure.message and ".env" in missing.failure.message
    assert not missing.failure.teaches and other.failure.message == "'DEPOT_REGION'"
