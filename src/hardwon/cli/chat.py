"""The `chat` and `thread` commands, which hold a conversation at the terminal and print one."""

from __future__ import annotations

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

from hardwon.cli.options import AnyScope, History, Inputs, Json, Model, pairs, read_history
from hardwon.cli.output import say, say_json
from hardwon.errors import HardwonError

if TYPE_CHECKING:
    from hardwon.client.inputs import RunOptions


def chat(
    thread: Annotated[str | None, Option(metavar="ID", help="The conversation to begin or go on with.")] = None,
    chain: Annotated[str | None, Option(metavar="NAME|FILE", help="By default the thread's, or else agent.")] = None,
    model: Model = None,
    scope: Annotated[str | None, Option(metavar="NAME", help="Whose conversation this is.")] = None,
    inputs: Inputs = None,
    history: History = None,
    as_json: Json = False,
) -> None:
    """Talk to a chain, one message on each line."""
    from hardwon.cli.chat_session import ChatSession

    given = {"chain": chain, "model": model, "scope": scope, "inputs": pairs("--input", inputs)}
    options = cast("RunOptions", given | {"history": read_history(history)})
    sys.exit(0 if ChatSession(thread, options, as_json=as_json).run() else 1)


def thread(
    id: Annotated[str, Argument(metavar="ID", help="A thread's id, or the execution id of one of its runs.")],
    limit: Annotated[int | None, Option(metavar="N", help="Only the newest messages.")] = None,
    scope: AnyScope = None,
    as_json: Json = False,
) -> None:
    """Print a conversation's messages."""
    from hardwon.cli.session import open_services, wait_for
    from hardwon.client.threads import open_thread

    messages = wait_for(open_thread(open_services(), id).messages(limit=limit, scope=scope))
    if as_json:
        say_json([asdict(message) for message in messages])
        return
    if not messages:
        raise HardwonError(f"The thread {id!r} has no messages. Check its id, or begin it with `hardwon chat`.")
    for message in messages:
        origin = f"{message.run}, {message.status}" if message.run else "imported"
        say(f"{message.role} ({origin}):" if message.role == "user" else f"{message.role}:")
        say("".join(f"  {line}\n" for line in [*message.content.split("\n"), *message.files]))
