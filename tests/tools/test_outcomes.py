"""What a tool's exception says about its effect."""

import http.client
import smtplib
import socket

import httpx2
import openai
import pytest

from hardwon import ToolError, tool
from hardwon.tools import calling

REQUEST = httpx2.Request("POST", "http://127.0.0.1/refunds")


def answered(status):
    return httpx2.HTTPStatusError("no", request=REQUEST, response=httpx2.Response(status))


def wrapped(outer, inner):
    outer.__cause__ = inner
    return outer


def after(handled, error):
    error.__context__ = handled
    return error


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
        (wrapped(ToolError("Nothing was sent."), TimeoutError()), False, False),
        (ValueError("No such order."), False, False),
    ],
    ids=repr,
)
async def test_an_effect_is_in_doubt_if_the_request_may_have_arrived(error, transient, unknown):
    @tool
    def refund():
        raise error

    outcome = await calling.call(refund, {}, 60)
    assert (outcome.transient, outcome.unknown, outcome.failure.teaches) == (transient, unknown, not transient)
