"""Recognizes the exceptions of HTTP, RPC, mail and database clients, and tells whether their request may have acted.

Exceptions are matched by class name and attributes, so that none of those libraries has to be imported.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice, starmap, zip_longest
from typing import Any

_NO_ANSWER = {
    "ConnectionError",
    "TimeoutError",
    "TransportError",
    "Timeout",
    "ClientConnectionError",
    "ClientPayloadError",
    "URLError",
    "IncompleteRead",
    "IncompleteReadError",
    "ChunkedEncodingError",
    "SMTPServerDisconnected",
    "APIConnectionError",
    "HTTPClientError",  # botocore
    "TimeoutExpired",  # subprocess
    "ConnectionFailure",  # PyMongo
    "ServiceUnavailable",  # Neo4j
    "SessionExpired",  # Neo4j
}
"""The exceptions that mean a timeout or a failed connection."""
_NEVER_SENT = {
    "ConnectionRefusedError",
    "ConnectError",
    "ConnectTimeout",
    "ConnectTimeoutError",
    "PoolTimeout",
    "ClientConnectorError",
    "EndpointConnectionError",
    "gaierror",
}
"""The exceptions which prove that no request was sent."""
_WRAPPERS = {"ConnectionError", "URLError", "APIConnectionError", "ServiceUnavailable"}
"""The exceptions that wrap another error. Only the wrapped error tells whether the request was sent."""
_NOT_PROCESSED = (501, 503)
"""The server errors that mean a request was not processed. After any other, it may have had its effect."""
_GRPC_IN_DOUBT = ("DEADLINE_EXCEEDED", "UNAVAILABLE", "INTERNAL", "UNKNOWN", "CANCELLED", "DATA_LOSS")
_SQLSTATE_DISCONNECTED = ("08", "57P0", "40003")
"""The prefixes of the SQLSTATE codes for a connection error, a server shutdown and a statement of unknown outcome."""
_MYSQL_DISCONNECTED = (2006, 2013, 2055)
_MOST_CAUSES = 50


def find(error: BaseException) -> list[BaseException]:
    """Return the network errors among an exception and its causes, outermost first."""
    errors = list(islice(_with_causes(error), _MOST_CAUSES))
    # A timeout that caused a failure to connect is part of that failure, and does not mean that a request was sent.
    connecting = {id(each.__cause__) for each in errors if _is_among(each, _NEVER_SENT)}
    return [
        each
        for each in errors
        if _is_network_error(each) and not (isinstance(each, TimeoutError) and id(each) in connecting)
    ]


def may_have_acted(errors: list[BaseException]) -> bool:
    """Return whether a request may have had its effect despite the errors that `find` returned."""
    return any(starmap(_leaves_doubt, zip_longest(errors, errors[1:])))


def http_status(error: BaseException) -> int | None:
    """Return an exception's HTTP status if it is 300 or more.

    A response that broke off midway carries a success status, which says nothing about the error.
    """
    response = _attribute(error, "response")
    candidates = [_attribute(response, "status_code"), _attribute(response, "status")]
    if isinstance(response, Mapping) and isinstance(metadata := response.get("ResponseMetadata"), Mapping):
        candidates.append(metadata.get("HTTPStatusCode"))  # botocore
    candidates += [_attribute(error, name) for name in ("status", "status_code", "http_status", "code")]
    return next((status for status in candidates if isinstance(status, int) and 300 <= status < 600), None)


def _is_network_error(error: BaseException) -> bool:
    if http_status(error) or _is_among(error, _NEVER_SENT | _NO_ANSWER):
        return True
    return _grpc_code(error) in _GRPC_IN_DOUBT or _lost_database_connection(error)


def _leaves_doubt(error: BaseException, inner: BaseException | None) -> bool:
    if status := http_status(error):
        return status >= 500 and status not in _NOT_PROCESSED
    return not _is_among(inner if inner and type(error).__name__ in _WRAPPERS else error, _NEVER_SENT)


def _grpc_code(error: BaseException) -> str | None:
    code = _attribute(error, "code")
    return str(_attribute(code(), "name")) if _is_among(error, {"RpcError"}) and callable(code) else None


def _lost_database_connection(error: BaseException) -> bool:
    if _attribute(error, "connection_invalidated") is True:  # SQLAlchemy
        return True
    state = _attribute(error, "sqlstate") or _attribute(error, "pgcode")
    if isinstance(state, str) and state.startswith(_SQLSTATE_DISCONNECTED):
        return True
    if not _is_among(error, {"OperationalError", "InterfaceError"}):
        return False
    if type(error).__module__.startswith("psycopg"):
        return not state  # an error that the server sent has a code
    code = error.args[0] if error.args else None
    if type(error).__module__.startswith("pyodbc"):
        return str(code).startswith(_SQLSTATE_DISCONNECTED)
    return isinstance(code, int) and code in _MYSQL_DISCONNECTED


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    """Yield an exception and its causes, because libraries wrap a broken connection in their own exceptions.

    `from None` is ignored, because hiding the cause does not undo a request. It is respected only on a failure to
    connect, whose hidden cause is just the reason for that failure.
    """
    yield error
    cause = error.__cause__
    if cause is None and not (error.__suppress_context__ and _is_among(error, _NEVER_SENT)):
        cause = error.__context__
    for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else filter(None, [cause]):
        yield from _with_causes(inner)


def _is_among(error: BaseException, names: set[str]) -> bool:
    return any(kind.__name__ in names for kind in type(error).__mro__)


def _attribute(owner: object, name: str) -> Any:
    """Return an attribute, or None if it is missing or is a property that raises."""
    with suppress(Exception):
        return getattr(owner, name)
    return None
