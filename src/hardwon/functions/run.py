"""`Run`: the object through which a chain's function makes its calls."""

from __future__ import annotations

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypedDict, TypeVar, Unpack, overload
from uuid import UUID

from hardwon import limits
from hardwon.core.chain import DEFAULT_CONCURRENCY, Chain, Check, PythonChain, Step, Thinking
from hardwon.core.files import File, require_within_limits
from hardwon.core.validation import validate
from hardwon.errors import UsageError
from hardwon.functions import values
from hardwon.functions.calls import Call
from hardwon.functions.values import CallResult
from hardwon.tools.definition import AnyTool, Tool, ToolContext
from hardwon.util import durations
from hardwon.util.text import shorten, well_formed

if TYPE_CHECKING:
    from hardwon.functions.definition import ChainFunction
    from hardwon.functions.execution import Execution

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
ItemT = TypeVar("ItemT")

Duration = str | float | timedelta
"""A time such as "90s", "2h" or "3d", a number of seconds, or a timedelta."""

_SHORTEST_TIMEOUT = 0.001
_TAG_START = re.compile(r"\{(?=[{%#])")


class AgentOptions(TypedDict, total=False):
    """The keys of an agent step."""

    system: str
    role: str
    agent: str
    tools: Sequence[str | AnyTool | PythonChain]
    files: Sequence[File]
    model: str | None
    temperature: float | None
    thinking: Thinking | None
    max_tokens: int | None
    max_turns: int
    output_schema: dict[str, Any] | None
    check: str | AnyTool | Check | Mapping[str, Any] | None
    approval: bool
    approval_timeout: Duration | None


class ChainOptions(TypedDict, total=False):
    """The keys of a chain step."""

    inputs: Mapping[str, Any]
    files: Sequence[File]
    scope: str | None
    detach: bool
    id: str | None
    approval: bool
    approval_timeout: Duration | None


class _TakesNamedContext(Protocol[T_co]):
    def __call__(self, *args: Any, ctx: ToolContext, **kwargs: Any) -> T_co: ...


_TakesContext: TypeAlias = (
    Callable[[Any, ToolContext], T]
    | Callable[[Any, Any, ToolContext], T]
    | Callable[[Any, Any, Any, ToolContext], T]
    | Callable[[Any, Any, Any, Any, ToolContext], T]
    | Callable[[Any, Any, Any, Any, Any, ToolContext], T]
    | Callable[[Any, Any, Any, Any, Any, Any, ToolContext], T]
    | _TakesNamedContext[T]
)
"""A tool with a ToolContext after its first parameter. Python's types cannot leave that one out of the arguments."""


class Run:
    """The run that a chain's function works for. Each call that is made through it is recorded, and made only once."""

    def __init__(self, execution: Execution, scope: str, files: Sequence[File]) -> None:
        self._execution = execution
        self.scope = scope
        """The run's scope, which is "default" if it was given none."""
        self.files = list(files)
        """The files that came with the request."""

    @overload
    async def agent(self, name: str, prompt: str, *, output: type[T], **options: Unpack[AgentOptions]) -> T: ...
    @overload
    async def agent(self, name: str, prompt: str, **options: Unpack[AgentOptions]) -> str: ...
    @overload
    async def agent(self, name: str, prompt: str, *, output: Any, **options: Unpack[AgentOptions]) -> Any: ...
    async def agent(self, name: str, prompt: str, *, output: Any = None, **options: Any) -> Any:
        """Run an agent on a prompt, and return its answer: as text, or as the type `output`.

        The prompt is text, never a template. Raises StepFailed.
        """
        keys = _known_keys(options, AgentOptions, "run.agent")
        if isinstance(tools := keys.get("tools"), list | tuple):
            for tool in tools:
                _require_declared(tool, "`tools` of run.agent", "tool")
        if isinstance(keys.get("check"), str):
            keys["check"] = _as_template(keys["check"])
        return await self._typed_call("run.agent", {"name": name, **keys}, prompt, output)

    @overload
    async def tool(self, tool: Tool[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def tool(self, tool: Tool[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def tool(
        self, tool: Tool[Concatenate[ToolContext, P], Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def tool(self, tool: Tool[Concatenate[ToolContext, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def tool(self, tool: _TakesContext[Coroutine[Any, Any, T]], /, *args: Any, **kwargs: Any) -> T: ...
    @overload
    async def tool(self, tool: _TakesContext[T], /, *args: Any, **kwargs: Any) -> T: ...
    @overload
    async def tool(self, tool: str, /, **kwargs: Any) -> Any: ...
    async def tool(self, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a tool, and return its result as the type that the tool is annotated with. Raises StepFailed."""
        if not isinstance(tool, str | AnyTool):
            advice = "Use run.chain." if isinstance(tool, PythonChain) else "Put @hardwon.tool above it."
            raise UsageError(
                f"run.tool takes a tool or its name, and {getattr(tool, '__name__', tool)} is neither. {advice}"
            )
        name = tool if isinstance(tool, str) else tool.name
        names = [] if isinstance(tool, str) else list(tool.spec.parameters.get("properties", ()))
        hint = Any if isinstance(tool, str) else values.return_type(tool.function)
        arguments = values.by_name(names, args, kwargs, name)
        keys = {"name": name, "tool": name}
        return values.read(await self._call("run.tool", keys, "", arguments), hint)

    @overload
    async def chain(self, chain: ChainFunction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def chain(self, chain: str | Chain, /, request: str, **options: Unpack[ChainOptions]) -> Any: ...
    async def chain(self, chain: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run another chain within this run, and return its answer. Raises StepFailed.

        A function takes its request and inputs as arguments. A chain's name takes the keys of a chain step.
        """
        if isinstance(chain, AnyTool):
            raise UsageError(f"run.chain takes a chain, and {chain.name} is a tool. Use run.tool.")
        _require_declared(chain, "run.chain", "chain")
        if isinstance(chain, PythonChain):
            request, inputs = chain.split_arguments(args, kwargs)
            keys = {"name": chain.name, "chain": chain.name}
            return values.read(await self._call("run.chain", keys, request, inputs), chain.result_type)
        options = values.by_name(["request"], args, kwargs, "run.chain")
        request = options.pop("request", None)
        options = _known_keys(options, ChainOptions, "run.chain") | {
            "name": getattr(chain, "name", chain),
            "chain": chain,
        }
        inputs = options.pop("inputs", {})
        return values.read(await self._call("run.chain", options, request, inputs), Any)

    @overload
    async def ask(self, question: str, output: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    async def ask(self, question: str, *, timeout: Duration | None = None) -> str: ...
    @overload
    async def ask(self, question: str, output: Any, *, timeout: Duration | None = None) -> Any: ...
    async def ask(self, question: str, output: Any = None, *, timeout: Duration | None = None) -> Any:
        """Ask a person, and return the answer: as text, or as the type `output`.

        Raises WaitTimedOut, or StepFailed if the person declines.
        """
        keys = {"name": "ask", "ask": shorten(str(question), limits.NAME), "timeout": _time_left(timeout)}
        return await self._typed_call("run.ask", keys, question, output)

    @overload
    async def wait(self, event: str, output: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    async def wait(self, event: str, output: Any = None, *, timeout: Duration | None = None) -> Any: ...
    async def wait(self, event: str, output: Any = None, *, timeout: Duration | None = None) -> Any:
        """Wait for an event, and return its value: as JSON, or as the type `output`. Raises WaitTimedOut."""
        keys = {"name": event, "wait": event, "timeout": _time_left(timeout)}
        return await self._typed_call("run.wait", keys, event, output)

    async def sleep(self, duration: Duration) -> None:
        """Let time pass, with no worker needed meanwhile. A duration that is not above zero returns at once."""
        try:
            seconds = durations.seconds(duration) if isinstance(duration, str) else _in_seconds(duration)
        except ValueError as error:
            raise UsageError(f"run.sleep: {error}.") from None
        if not isinstance(seconds, int | float):
            raise UsageError(f'run.sleep takes a duration, such as "1h" or `then - run.now()`, and not {duration!r}.')
        if seconds > 0:
            await self._call("run.sleep", {"name": "sleep", "sleep": seconds}, "")

    async def map(
        self, function: Callable[[ItemT], Awaitable[T]], items: Iterable[ItemT], concurrency: int = DEFAULT_CONCURRENCY
    ) -> list[T]:
        """Await `function(item)` for each item, at most `concurrency` at a time, and return the results in order.

        The first exception cancels the other items, and is raised.
        """
        if not (isinstance(concurrency, int) and 1 <= concurrency <= limits.CONCURRENCY):
            raise UsageError(f"The concurrency of run.map must be a whole number from 1 to {limits.CONCURRENCY}.")
        remaining, results = enumerate(items), dict[int, T]()

        async def work() -> None:
            for index, item in remaining:
                results[index] = await function(item)

        workers = [asyncio.ensure_future(work()) for _ in range(concurrency)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return [results[index] for index in range(len(results))]

    def now(self) -> datetime:
        """Return the time, in UTC, at which the function last received a result. A replay sees the same time."""
        return datetime.fromtimestamp(self._execution.now, UTC)

    def uuid(self) -> UUID:
        """Return a new random UUID. A replay gets the same ones in the same order."""
        return self._execution.next_uuid()

    async def _typed_call(self, method: str, keys: dict[str, Any], text: str, output: Any) -> Any:
        """Make a call whose result must fit `output`, which is a type, a JSON Schema or None."""
        if isinstance(output, dict):
            return values.read(await self._call(method, keys | {"output_schema": output}, text), Any)
        if output is None or (output is str and "wait" not in keys):
            return values.read(await self._call(method, keys, text), Any)
        result = await self._call(method, keys | {"output_schema": values.schema_of(output)}, text)
        return values.read_checked(result, output)

    async def _call(
        self,
        method: str,
        keys: dict[str, Any],
        text: Any,
        arguments: Mapping[str, Any] | None = None,
    ) -> CallResult:
        """Make the call that a step's keys, its text and its arguments describe."""
        if not isinstance(text, str):
            raise UsageError(f"{method} takes text, and was given a {type(text).__name__}. Use an f-string or JSON.")
        if len(text) > limits.RESULT:
            raise UsageError(f"The text for {method} is over the limit of {limits.RESULT:,} characters. Split it.")
        given = keys.pop("files", None)
        files = _checked_files(given or [], method)
        keys = {key: _in_seconds(value) for key, value in keys.items()}
        keys["files"] = None if given is None else [file.name for file in files]
        step = validate(Step, keys, lambda _: method)
        plain = values.as_arguments(arguments or {}, step.name)
        return await self._execution.make(Call(step, well_formed(text), plain, files))


def _known_keys(options: Mapping[str, Any], known: Any, method: str) -> dict[str, Any]:
    if unknown := sorted(options.keys() - known.__optional_keys__):
        raise UsageError(
            f"{method} has no option {unknown[0]!r}. Choose from: {', '.join(sorted(known.__optional_keys__))}."
        )
    return {key: value for key, value in options.items() if value is not None}


def _in_seconds(value: Any) -> Any:
    return value.total_seconds() if isinstance(value, timedelta) else value


def _time_left(timeout: Any) -> Any:
    """Return a wait's timeout. One that is used up, as `deadline - run.now()` may be, becomes the shortest."""
    seconds = _in_seconds(timeout)
    return max(seconds, _SHORTEST_TIMEOUT) if isinstance(seconds, int | float) else seconds


def _require_declared(given: Any, taker: str, decorator: str) -> None:
    if inspect.isfunction(given):
        raise UsageError(f"{taker} was given the plain function {given.__name__}. Put @hardwon.{decorator} above it.")


def _checked_files(given: Any, method: str) -> list[File]:
    files = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(file, File) for file in files):
        raise UsageError(f"`files` of {method} takes hardwon.File objects, such as run.files.")
    try:
        require_within_limits(files)
    except ValueError as error:
        raise UsageError(f"{method} cannot be made: {error}.") from None
    return files


def _as_template(text: str) -> str:
    """Return a template that renders as exactly this text."""
    return _TAG_START.sub('{{ "{" }}', text)
