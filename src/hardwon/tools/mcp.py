"""Tools from MCP servers, through the official SDK."""

from __future__ import annotations

import asyncio
import logging
import re
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from typing import IO, Any

import httpx2
import mcp_types
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from hardwon import limits
from hardwon.core.records import ToolSpec
from hardwon.errors import HardwonError, ToolError, TransientToolError, UsageError, suggest
from hardwon.settings.loading import Settings
from hardwon.tools.definition import AnyTool, NotAllowed, ResultWithText, check_against_schema
from hardwon.tools.mcp_content import read_blocks
from hardwon.util.http import may_use_proxy, without_login
from hardwon.util.text import map_strings, shorten, well_formed

_START_TIMEOUT = 60
_PING_TIMEOUT = 5
_MOST_TOOLS = 2000
_REFUSALS = (mcp_types.INVALID_PARAMS, mcp_types.METHOD_NOT_FOUND)
_UNMET_CONDITIONS = (
    mcp_types.HEADER_MISMATCH,
    mcp_types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    mcp_types.UNSUPPORTED_PROTOCOL_VERSION,
    mcp_types.URL_ELICITATION_REQUIRED,
)
_statuses: ContextVar[list[int]] = ContextVar("statuses")
"""The HTTP statuses of the current call's requests. They are collected because the SDK's errors omit them."""


class McpHttpError(Exception):
    """An MCP server answered a call with an HTTP error. The status tells whether the call may have had an effect."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Server:
    """The connection to one MCP server. It is reopened if it is found dead."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.entry = settings.file.mcp[name]
        self._settings = settings
        self._lock = asyncio.Lock()
        self._client: Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._release = asyncio.Event()
        self._calls = 0

    async def listed(self) -> list[mcp_types.Tool]:
        """Return the tools that the server offers, from all pages of its list."""
        client, cursor = await self._connected(), None
        found: list[mcp_types.Tool] = []
        try:
            async with asyncio.timeout(_START_TIMEOUT):
                while len(found) <= _MOST_TOOLS:
                    page = await client.list_tools(cursor=cursor)
                    found += page.tools
                    if not (cursor := page.next_cursor):
                        return list({tool.name: tool for tool in found}.values())
        except Exception as error:
            advice = f"Check [mcp.{self.name}] in hardwon.toml."
            raise HardwonError(f"The MCP server {self.name} did not list its tools: {_cause(error)} {advice}") from None
        raise HardwonError(f"The MCP server {self.name} lists over {_MOST_TOOLS:,} tools. Check its paging.")

    async def call(self, tool: str, arguments: dict[str, Any]) -> mcp_types.CallToolResult:
        """Call one of the server's tools. The type of an exception tells whether the call may have had its effect."""
        unreachable = None
        try:
            client = await self._connected()
        except HardwonError as error:
            unreachable = TransientToolError(str(error))
        if unreachable:
            # Raised outside the handler. With a network error as its context, the unsent call would be in doubt.
            raise unreachable
        self._calls += 1
        token = _statuses.set(statuses := list[int]())
        try:
            return await client.call_tool(tool, arguments)
        except Exception as error:
            failure = self._failure(error, statuses)
        finally:
            self._calls -= 1
            _statuses.reset(token)
        # Raised outside the handler. With a failed reconnection as its context, the call would look as if never sent.
        raise failure

    def _failure(self, error: Exception, statuses: list[int]) -> Exception:
        """Return the exception that says whether a failed call may have had its effect."""
        if isinstance(error, MCPError):
            if error.code in _REFUSALS:
                return ToolError(error.message)
            if error.code in _UNMET_CONDITIONS:
                return NotAllowed(f"The MCP server {self.name} refused the call: {_cause(error)}{_links(error.data)}")
        if len(statuses) == 1 and (status := statuses[0]) >= 400:
            advice = f" Check the key of [mcp.{self.name}] in hardwon.toml." if status in (401, 403) else ""
            return McpHttpError(f"The MCP server {self.name} answered HTTP {status}: {_cause(error)}{advice}", status)
        return ConnectionError(f"The MCP server {self.name} gave no result: {_cause(error)}")

    async def close(self) -> None:
        self._client = None
        self._release.set()
        if self._holder and not self._holder.done():
            await asyncio.wait([self._holder])

    async def _connected(self) -> Client:
        """Return a live client, reconnecting if needed.

        The connection is tested before a call is sent, while it is still certain that the call has had no effect.
        """
        if (client := self._client) and await self._is_alive(client):
            return client
        async with self._lock:
            if self._client is None or self._client is client:
                await self.close()
                self._release, opened = asyncio.Event(), asyncio.get_running_loop().create_future()
                self._holder = asyncio.create_task(self._hold(opened, self._release))
                self._client = await asyncio.shield(opened)
            return self._client

    async def _is_alive(self, client: Client) -> bool:
        """Test the connection.

        A server that times out or returns an error counts as busy if it has calls in flight, and otherwise as stuck.
        """
        try:
            await asyncio.wait_for(client.list_tools(cache_mode="bypass"), _PING_TIMEOUT)
        except (TimeoutError, MCPError) as error:
            if self._calls and isinstance(error.__cause__, httpx2.RequestError):
                # The connection stays open, because closing it would lose the results of the other calls.
                raise HardwonError(f"The MCP server {self.name} cannot be reached: {_cause(error)}") from None
            return self._calls > 0 and getattr(error, "code", None) != mcp_types.CONNECTION_CLOSED
        except Exception:
            return False
        return True

    async def _hold(self, opened: asyncio.Future[Client], release: asyncio.Event) -> None:
        """Keep a connection open until `release` is set. The SDK requires that one task both opens and closes it."""
        with tempfile.TemporaryFile("a+", errors="replace") as log:
            try:
                async with asyncio.timeout(_START_TIMEOUT) as starting, self._open(log) as client:
                    starting.reschedule(None)
                    opened.set_result(client)
                    await release.wait()
            except Exception as error:
                if not opened.done():
                    opened.set_exception(error if isinstance(error, UsageError) else self._not_started(error, log))

    @asynccontextmanager
    async def _open(self, log: Any) -> AsyncIterator[Client]:
        entry, root = self.entry, self._settings.root
        async with AsyncExitStack() as stack:
            if entry.command:
                env = entry.env | {name: self._variable(name) for name in entry.pass_env}
                process = StdioServerParameters(command=entry.command[0], args=entry.command[1:], env=env, cwd=root)
                transport = stdio_client(process, log)
            else:
                url = entry.url or ""
                key = self._variable(entry.api_key_env) if entry.api_key_env else None
                http = httpx2.AsyncClient(
                    headers={"authorization": f"Bearer {key}"} if key else {},
                    timeout=httpx2.Timeout(None, connect=10),
                    trust_env=may_use_proxy(url),
                    event_hooks={"response": [_record_status]},
                )
                http = await stack.enter_async_context(http)
                transport = streamable_http_client(
                    url, http_client=http, max_sse_event_size=4 * limits.RESULT, keep_open_on_network_error=True
                )
            # Results are not validated: one that breaks the server's own schema still comes from a call that was made.
            yield await stack.enter_async_context(Client(transport, validate_tool_results=False))

    def _variable(self, name: str) -> str:
        if name not in self._settings.env:
            raise UsageError(
                f"[mcp.{self.name}] names the variable {name}, which is not set. Set it, or put it in .env."
            )
        return self._settings.env[name]

    def _not_started(self, error: Exception, log: IO[str]) -> HardwonError:
        log.seek(0)
        said = f" It said: {shorten(last[-1], 300)}" if (last := log.read().strip().splitlines()) else ""
        location = self.entry.command[0] if self.entry.command else without_login(self.entry.url or "")
        message = f"The MCP server {self.name} ({location}) cannot be used: {_cause(error)}{said}"
        return HardwonError(f"{self._settings.scrubber().error(message)}\nCheck [mcp.{self.name}] in hardwon.toml.")


class McpTool(AnyTool):
    """One tool of an MCP server."""

    on_worker_loop = True

    def __init__(self, name: str, server: Server, listed: mcp_types.Tool) -> None:
        def chosen(setting: bool | list[str]) -> bool:
            return setting if isinstance(setting, bool) else listed.name in setting

        self.name, self.function, self._server, self._own_name = name, self._call, server, listed.name
        parameters = map_strings({"type": "object", "properties": {}} | listed.input_schema, well_formed)
        self.spec = ToolSpec(
            name=name,
            description=well_formed(listed.description or listed.name),
            parameters=parameters,
            idempotent=chosen(server.entry.idempotent),  # the server's own hints are not trusted
            approval=chosen(server.entry.approval),
            timeout=server.entry.timeout,
        )

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return check_against_schema(arguments, self.spec.parameters)

    async def _call(self, /, **arguments: Any) -> ResultWithText | str:
        result = await self._server.call(self._own_name, arguments)
        texts, files = await asyncio.to_thread(read_blocks, result.content)
        text = "\n".join(texts)
        if result.is_error:
            raise ToolError(text or "The tool reported an error.")
        if (value := result.structured_content) is None:
            return ResultWithText([text], text, files) if files else text
        # The official SDK's server wraps a value that is not an object in {"result": …}.
        return ResultWithText(
            texts, value["result"] if isinstance(value, dict) and list(value) == ["result"] else value, files
        )


async def discover(servers: Collection[Server], taken: Collection[str]) -> dict[str, AnyTool]:
    """Return the servers' tools by name. A tool whose name clashes with another is renamed SERVER_NAME."""
    logging.getLogger("mcp").setLevel(logging.CRITICAL)  # hardwon reports the SDK's errors itself
    listings = await asyncio.gather(*map(_selected_tools, servers), return_exceptions=True)
    offered = []
    for server, listing in zip(servers, listings, strict=True):
        if isinstance(listing, BaseException):
            raise listing
        offered += [(server, tool) for tool in listing]
    uses = Counter([*taken, *(_valid_name(tool.name) for _, tool in offered)])
    tools: dict[str, AnyTool] = {}
    for server, tool in offered:
        name = _valid_name(tool.name if uses[_valid_name(tool.name)] == 1 else f"{server.name}_{tool.name}")
        if name in tools or name in taken:
            raise UsageError(f"Two tools would be named {name!r}. Leave one out with `tools` in [mcp.{server.name}].")
        tools[name] = McpTool(name, server, tool)
    return tools


async def _selected_tools(server: Server) -> list[mcp_types.Tool]:
    """Return the server's tools that the project selects. Raises UsageError if a setting names an unknown tool."""
    listed, entry = await server.listed(), server.entry
    names = [tool.name for tool in listed]
    for key in ("tools", "idempotent", "approval"):
        for name in given if isinstance(given := getattr(entry, key), list) else ():
            if name not in names:
                raise UsageError(f"[mcp.{server.name}] {key}: the server has no tool {name!r}. {suggest(name, names)}")
    return [tool for tool in listed if entry.tools is None or tool.name in entry.tools]


async def _record_status(response: httpx2.Response) -> None:
    if response.request.method == "POST" and not response.is_redirect:
        _statuses.get([]).append(response.status_code)


def _links(data: Any) -> str:
    """Return advice on the pages that a server wants a person to open, such as a sign-in page."""
    asked = data.get("elicitations") if isinstance(data, dict) else None
    pages = [each for each in asked if isinstance(each, dict) and "url" in each] if isinstance(asked, list) else []
    return "".join(f"\nAsk the user to open {page['url']} first. {page.get('message', '')}".rstrip() for page in pages)


def _valid_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return (
        "it did not answer in time."
        if isinstance(error, TimeoutError)
        else f"{shorten(str(error) or repr(error), 300)}."
    )
