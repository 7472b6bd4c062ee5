"""Loads a project's tools from the files and modules that its settings name."""

from __future__ import annotations

import ast
import asyncio
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, cast

from hardwon.agent.conversation import PAGER
from hardwon.core import ids
from hardwon.core.chain import PythonChain
from hardwon.errors import UsageError
from hardwon.tools.adapters import adapter_for
from hardwon.tools.definition import AnyTool, LibraryTool, Lifespan, Tool, tool
from hardwon.tools.executor import missing_variable_advice
from hardwon.util.source import parse_module

if TYPE_CHECKING:
    from hardwon.tools.mcp import Server


Declared = AnyTool | Lifespan | PythonChain
"""What a project's Python files declare."""


class ToolTable(dict[str, AnyTool]):
    """A worker's tools by name. It also carries the Python chains, as they are loaded and needed in the same places."""

    def __init__(self, tools: Mapping[str, AnyTool], chains: Mapping[str, PythonChain]) -> None:
        super().__init__(tools)
        self.chains = chains


def python_chains(tools: Mapping[str, AnyTool]) -> Mapping[str, PythonChain]:
    """Return the Python chains that were loaded with some tools."""
    return tools.chains if isinstance(tools, ToolTable) else {}


@dataclass
class Toolbox:
    """A project's own tools, its Python chains, its lifespan and its MCP servers."""

    tools: dict[str, AnyTool] = field(default_factory=dict)
    lifespan: Lifespan | None = None
    servers: list[Server] = field(default_factory=list)
    served: dict[str, AnyTool] | None = None
    """The tools of the MCP servers, or None until `discover` has listed them."""
    chains: dict[str, PythonChain] = field(default_factory=dict)

    async def discover(self, built_in: Iterable[str]) -> None:
        """Connect to the MCP servers and list their tools, unless that was done before."""
        if self.servers and self.served is None:
            from hardwon.tools.mcp import discover

            try:
                self.served = await discover(self.servers, {*built_in, *self.tools, PAGER.name})
            except BaseException:
                await self.close()
                raise

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self.servers))

    def add(self, item: Declared | LibraryTool) -> None:
        if adapter_for(item):
            item = tool(cast(LibraryTool, item))
        if isinstance(item, PythonChain):
            if self.chains.setdefault(item.name, item) is not item:
                raise UsageError(f"Two chains are named {item.name!r}. Rename one with @chain(name=…).")
        elif isinstance(item, Lifespan):
            if self.lifespan not in (None, item):
                raise UsageError("The project has two @lifespan functions. Join them into one.")
            self.lifespan = item
        elif not isinstance(item, Tool):
            raise UsageError(f"{item!r} is not a tool. Put @hardwon.tool above the function.")
        elif item.name == PAGER.name or self.tools.setdefault(item.name, item) is not item:
            raise UsageError(f"Two tools are named {item.name!r}. Rename one with @tool(name=…).")


def load_tools(sources: Iterable[str], root: Path, chain_files: Iterable[str] = ()) -> Toolbox:
    """Import each source, and collect the tools, the chains and the lifespan that are defined at its top level."""
    toolbox = Toolbox()
    for source in sources:
        found = _declared_in(import_source(source, root))
        if not found:
            raise UsageError(
                f"{source} has no tools. Put @hardwon.tool above a function in it. "
                "Wrap another library's tool, as in `search = hardwon.tool(search)`."
            )
        for item in found:
            toolbox.add(item)
    for source in chain_files:
        for item in _declared_in(import_source(source, root, "the chain")):
            toolbox.add(item)
    return toolbox


def _declared_in(module: ModuleType) -> list[Declared]:
    return [item for item in vars(module).values() if isinstance(item, Tool | Lifespan | PythonChain)]


def import_source(source: str, root: Path, what: str = "the tools") -> ModuleType:
    """Import a Python file or a module by name. Raises UsageError, which names `what` and the line that failed."""
    path = (root / os.path.expanduser(source)).resolve()
    is_file = source.endswith(".py")
    if is_file and not path.is_file():
        raise UsageError(f"The tools file {path} does not exist. Create it, or correct `tools` in hardwon.toml.")
    for folder in {root, path.parent} if is_file else {root}:
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
    try:
        return _import_file(path, root) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).is_relative_to(root)]
        own = [frame for frame in frames if "site-packages" not in frame.filename and frame.name == "<module>"]
        where = f"{Path(own[-1].filename).relative_to(root)}:{own[-1].lineno}" if own else source
        reason = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
        reason += missing_variable_advice(error)
        if isinstance(error, ImportError) and not error.name and own and (own[-1].line or "").startswith("from ."):
            reason += ". If the file is not in a package, import by name, without the dot."
        raise UsageError(f"{where}: {what} could not be loaded. {reason}") from error


def _import_file(path: Path, root: Path) -> ModuleType:
    """Import a file, under its own name if Python finds it by that name, so that `import tools` gives one module."""
    importlib.invalidate_caches()
    in_package = path.parent != root.resolve() or (root / "__init__.py").is_file()
    nodes = ast.walk(parse_module(path.read_bytes(), str(path)))
    if in_package and any(isinstance(node, ast.ImportFrom) and node.level for node in nodes):
        return _import_in_package(path)
    loaded = sys.modules.get(path.stem)
    found = None if loaded or not path.stem.isidentifier() else importlib.util.find_spec(path.stem)
    origin = getattr(loaded, "__file__", None) or (found and found.origin)
    if origin and Path(origin).resolve() == path:
        return importlib.import_module(path.stem)
    name = f"hardwon_tools_{ids.digest(str(path))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import_in_package(path: Path) -> ModuleType:
    """Import a file that has relative imports under its full name, such as `shop.tools`."""
    top = path.parent
    while (top.parent / "__init__.py").is_file() and top != top.parent:
        top = top.parent
    if str(top.parent) not in sys.path:
        sys.path.append(str(top.parent))
    name = ".".join(path.relative_to(top.parent).with_suffix("").parts).removesuffix(".__init__")
    package = importlib.util.find_spec(top.name) if "." not in top.name else None
    if not package or top not in [Path(folder).resolve() for folder in package.submodule_search_locations or ()]:
        raise UsageError(f"`import {top.name}` does not find its package, the folder {top}. Rename the folder.")
    return importlib.import_module(name)
