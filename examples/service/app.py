"""A service that starts runs and streams them. It keeps nothing, so any replica can serve any client.

hardwon worker &
uvicorn app:app
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import JSONResponse, StreamingResponse

import hardwon


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, hardwon.Client]]:
    async with await hardwon.connect() as client:
        yield {"hardwon": client}


app = FastAPI(lifespan=lifespan)


@app.put("/questions/{id}")
async def ask(id: str, question: Annotated[str, Body(embed=True)], request: Request) -> dict[str, str]:
    """The client chooses the id, so sending this twice starts one run.

    Lessons are shared within a scope. With no logins here, each question has its own: give it your customer's id.
    """
    return {"run": (await request.state.hardwon.start(question, id=id, scope=id)).id}


@app.get("/questions/{id}/events")
async def events(id: str, request: Request, last_event_id: Annotated[int, Header(ge=0)] = 0) -> StreamingResponse:
    """Server-sent events. A browser sends Last-Event-ID by itself when it reconnects."""
    handle = await request.state.hardwon.get(id)
    lines = (f"id: {event.id}\ndata: {event.to_json()}\n\n" async for event in handle.events(after=last_event_id))
    return StreamingResponse(lines, media_type="text/event-stream")


@app.exception_handler(hardwon.HardwonError)
async def refuse(request: Request, error: hardwon.HardwonError) -> JSONResponse:
    status = 404 if isinstance(error, hardwon.RunNotFound) else 400 if isinstance(error, hardwon.UsageError) else 503
    return JSONResponse({"error": str(error)}, status)
