"""Random programs for one Python chain, with what each must return and do. This is also a project's tools file."""

import asyncio
import itertools
import random
from pathlib import Path

import hardwon
from hardwon import StepFailed, ToolContext, ToolError, tool

LEDGER = Path("ledger")


def generate(seed, depth=3):
    """Return a program as nested lists, each of which starts with the name of what it does."""
    rng = random.Random(seed)

    def node(depth):
        if not depth:
            return [rng.choice(["act", "act", "agent", "stamp", "race", "cancel"])]
        kind = rng.choice(["loop", "gather", "map", "catch", "chain", "sequence"])
        count = 1 if kind in ("loop", "map", "chain") else 2
        return [kind, *(node(rng.randrange(depth) if rng.random() < 0.3 else depth - 1) for _ in range(count))]

    return ["gather", node(depth - 1), node(depth - 1)]


def expected(node, path, effects):
    """Return what a program gives when nothing disturbs it, and add its side effects to a list."""
    kind, *below = node
    if kind == "act":
        effects.append(path)
        return path.upper()
    if kind == "agent":
        return f"<{path}>"
    if kind in ("stamp", "cancel"):
        return kind
    if kind == "race":
        effects += [f"{path}.left", f"{path}.right"]
        return kind
    if kind == "catch":
        return [expected(below[0], f"{path}.0", effects), f"no {path}"]
    return [
        expected(each, f"{path}.{n}", effects) for n, each in enumerate(below * (2 if kind in ("loop", "map") else 1))
    ]


@tool
def act(name: str) -> str:
    with LEDGER.open("a") as ledger:
        ledger.write(f"{name}\n")
    return name.upper()


@tool(idempotent=True)
def act_with_key(name: str, ctx: ToolContext) -> str:
    """Act as a service that honours idempotency keys does. A call at another position has another key."""
    (LEDGER.parent / f"effect {name} {ctx.idempotency_key}").touch()
    return name.upper()


@tool(idempotent=True)
def witness(value: str) -> str:
    """Put a value that depends on timing in a call's arguments, so that a replay which sees another one fails."""
    return value


@tool(idempotent=True)
def fail(name: str):
    raise ToolError(f"no {name}")


@tool(idempotent=True)
async def hold(name: str):
    while not (LEDGER.parent / f"released {name}").exists():
        await asyncio.sleep(0.02)


@tool(idempotent=True)
def release(name: str):
    (LEDGER.parent / f"released {name}").touch()


@hardwon.chain
async def interpret(run: hardwon.Run, request: str, program: list, acting: str = "act"):
    clock = itertools.count()  # shared by all branches, so it counts in the order in which results arrive

    async def evaluate(node, path):
        kind, *below = node
        parts = [(each, f"{path}.{n}") for n, each in enumerate(below * (2 if kind in ("loop", "map") else 1))]
        match kind:
            case "act":
                return await run.tool(acting, name=path)
            case "agent":
                return await run.agent("echo", path)
            case "stamp":
                await run.tool(witness, f"{next(clock)} {run.now()} {run.uuid()}")
            case "race":
                racers = [asyncio.create_task(run.tool(acting, name=f"{path}.{side}")) for side in ("left", "right")]
                done, _ = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
                await run.tool(witness, f"{next(clock)} {[task.result() for task in done]}")
                await asyncio.gather(*racers)
            case "cancel":
                loser = asyncio.create_task(after_holding(path))
                await run.tool(witness, str(next(clock)))
                loser.cancel()
                await run.tool(release, path)
            case "loop" | "sequence":
                return [await evaluate(*part) for part in parts]
            case "gather":
                return await asyncio.gather(*(evaluate(*part) for part in parts))
            case "map":
                return await run.map(lambda part: evaluate(*part), parts, concurrency=2)
            case "chain":
                return [await run.chain(interpret, f"{path}.0", below[0], acting)]
            case "catch":
                try:
                    first = await evaluate(*parts[0])
                    await run.tool(fail, path)
                    await evaluate(*parts[1])
                except StepFailed as failed:
                    return [first, failed.error.message]
        return kind

    async def after_holding(path):
        await run.tool(hold, path)
        await run.tool(acting, name=f"{path}.cancelled")

    return await evaluate(program, request)


TOOLS = (act, witness, fail, hold, release)
