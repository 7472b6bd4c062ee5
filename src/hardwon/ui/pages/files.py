"""Serves the bytes of a run's files, in such a way that no file can act as a page of the dashboard."""

from __future__ import annotations

from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from hardwon.core.position import Position
from hardwon.core.records import Record, RunStart, StepBegin, ToolCall
from hardwon.ui.site import Site

RASTER_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""The only types that a browser is told to display. Any other file is a download."""


async def content(site: Site, request: Request) -> Response:
    """Serve a file of the run's request or, with `at`, of the step's beginning or the tool call at that position."""
    run, start = await site.find(request.path_params["id"])
    position = Position.parse(request.query_params.get("at", ""))
    entry = await run.get(position, Record) if position else start
    files = entry.files if isinstance(entry, RunStart | StepBegin | ToolCall) else []
    file = next((file for file in files if file.blob == request.path_params["blob"]), None)
    if file is None:
        raise HTTPException(404, "This run has no such file. Open the run to see its files.")
    is_shown = file.media_type in RASTER_IMAGES
    disposition = "inline" if is_shown else "attachment"
    name = quote(_download_name(file.name, file.media_type), safe="")
    headers = {
        "content-disposition": f"{disposition}; filename*=UTF-8''{name}",
        "content-security-policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
    }
    media_type = file.media_type if is_shown else "application/octet-stream"
    return Response(await run.file_data(file), headers=headers, media_type=media_type)


def _download_name(name: str, media_type: str) -> str:
    """Return a name whose extension fits the content, so that a saved file does not open as a page or a program."""
    extension = "." + media_type.partition("/")[2]
    return name if name.lower().replace(".jpg", ".jpeg").endswith(extension) else name + extension
