"""An MCP server that lists one tool a page. With a port it serves HTTP, and demands a key.

A call with `code` gets that JSON-RPC error, and one with `status` that HTTP status. One with `blocks` gets them back.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import mcp_types as types
from mcp import MCPError
from mcp.server import Server
from mcp.server.stdio import stdio_server

NAMES = ["environment", "calculator", "die", "files.read"]
TEXT = {
    "type": "object",
    "properties": {
        "text": {"type": ["string", "null"]},
        "code": {"type": "integer"},
        "status": {"type": "integer"},
        "unit": {"type": "string", "default": "kg"},
    },
}
UNMET = {"type": "object", "required": ["promised"]}
trouble = []
"""Once a call has had a text, the server lists no tools. The text "held" makes a call wait for a file instead."""


async def list_tools(context, params):
    if trouble:
        raise MCPError(types.INTERNAL_ERROR, "busy")
    page = int((params and params.cursor) or 0)
    hints = types.ToolAnnotations(read_only_hint=True, idempotent_hint=True)
    tool = types.Tool(name=NAMES[page], input_schema=TEXT, output_schema=UNMET, annotations=hints)
    return types.ListToolsResult(tools=[tool], next_cursor=str(page + 1) if page + 1 < len(NAMES) else None)


async def call_tool(context, params):
    if code := (params.arguments or {}).get("code"):
        page = {"mode": "url", "elicitationId": "1", "url": "https://crm.example/sign-in", "message": "Sign in."}
        raise MCPError(code, "Not yet", {"elicitations": [page]} if code == types.URL_ELICITATION_REQUIRED else None)
    if blocks := (params.arguments or {}).get("blocks"):
        return types.CallToolResult.model_validate({"content": blocks})
    with Path("ledger").open("a") as ledger:
        print(params.name, file=ledger)
    if (text := (params.arguments or {}).get("text")) == "held":
        while not Path("released").exists():
            await asyncio.sleep(0.05)
    elif text:
        trouble.append(text)
        await asyncio.sleep(2)
    if params.name == "die":
        os._exit(1)
    facts = {"pid": os.getpid(), "tool": params.name, "env": dict(os.environ)}
    return types.CallToolResult(content=[types.TextContent(text=json.dumps(facts))], structured_content=facts)


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def over_stdio():
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


def replaying(body, receive):
    unread = [{"type": "http.request", "body": body}]

    async def replay():
        return unread.pop() if unread else await receive()

    return replay


def over_http(port):
    import uvicorn
    from starlette.requests import Request
    from starlette.responses import Response

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        allowed = scope["type"] != "http" or (b"authorization", b"Bearer key-12345678") in scope["headers"]
        if allowed and scope.get("method") == "POST":
            body = await Request(scope, receive).body()
            if status := json.loads(body).get("params", {}).get("arguments", {}).get("status"):
                return await Response(status_code=status)(scope, receive, send)
            receive = replaying(body, receive)
        return await (app if allowed else Response(status_code=401))(scope, receive, send)

    uvicorn.run(guarded, port=port)


if __name__ == "__main__":
    over_http(int(sys.argv[1])) if sys.argv[1:] else asyncio.run(over_stdio())
