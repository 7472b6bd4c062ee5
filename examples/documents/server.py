"""An MCP server over a folder of Markdown files: python server.py FOLDER"""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("documents")


def documents() -> dict[str, str]:
    return {path.name: path.read_text() for path in sorted(Path(sys.argv[1]).glob("*.md"))}


@server.tool()
def find_documents(word: str) -> list[str]:
    """Name the documents that hold a word."""
    return [name for name, text in documents().items() if word.casefold() in text.casefold()]


@server.tool()
def read_document(name: str) -> str:
    """Return the text of a document."""
    if name not in (found := documents()):
        raise ToolError(f"There is no such document. The documents are: {', '.join(found)}.")
    return found[name]


server.run()
