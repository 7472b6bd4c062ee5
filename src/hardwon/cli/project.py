"""The `init` and `check` commands."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from hardwon.cli.options import Json
from hardwon.cli.output import note, reserve_stdout, say, say_json
from hardwon.errors import HardwonError, UsageError
from hardwon.util.formatting import count
from hardwon.util.text import map_strings

if TYPE_CHECKING:
    from hardwon.settings.loading import Settings


def init(
    folder: Annotated[Path, Argument(metavar="[FOLDER]", help="Where to write it.")] = Path(),
    as_json: Json = False,
) -> None:
    """Write a starter project."""
    import secrets
    from importlib.resources import files as packaged

    from hardwon.settings.loading import FILE

    starter = {FILE: FILE, "tools.py": "tools.txt", "chains/support.yaml": "support.yaml"}
    if taken := [name for name in starter if (folder / name).exists()]:
        raise UsageError(f"{folder / taken[0]} exists, so nothing was written. Give `hardwon init` another folder.")
    # The random suffix keeps two folders with the same name from sharing a task queue and lessons.
    stem = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-")[:40] or "project"
    name = f"{stem}-{secrets.token_hex(2)}"
    texts = {target: (packaged("hardwon.cli") / "starter" / source).read_text() for target, source in starter.items()}
    texts[FILE] = texts[FILE].replace("PROJECT", name)
    if not (folder / ".gitignore").exists():
        texts[".gitignore"] = ".env\n__pycache__/\n"
    try:
        for target, text in texts.items():
            (folder / target).parent.mkdir(parents=True, exist_ok=True)
            (folder / target).write_text(text)
    except OSError as error:
        raise HardwonError(f"{error.filename} cannot be written: {error.strerror}. Choose another folder.") from None
    files = [str(folder / target) for target in texts]
    if as_json:
        say_json({"project": name, "files": files})
    else:
        say("\n".join(files))
    note(f'Wrote the project {name}. In its folder, try: hardwon run "Where is order A-1042?" --chain support')


def check(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="One chain file.")] = None,
    as_json: Json = False,
) -> None:
    """Validate settings, tools and chains without running them."""
    import asyncio

    from hardwon.activities import snapshot
    from hardwon.chains import files
    from hardwon.core.chain import ALL_TOOLS
    from hardwon.llm import retirement
    from hardwon.llm.parameters import MAX_OPENAI_TOOLS
    from hardwon.settings import models
    from hardwon.settings.loading import FILE, NO_PROJECT, find_root, load_settings
    from hardwon.tools.definition import AnyTool
    from hardwon.tools.loading import python_chains
    from hardwon.worker.wiring import all_tools, project_tools

    settings = load_settings(file.parent if file and file.name == FILE else None)

    async def find_tools() -> dict[str, AnyTool]:
        toolbox = project_tools(settings)
        tools = await all_tools(settings, toolbox)
        await toolbox.close()
        return tools

    reserve_stdout()
    tools = asyncio.run(find_tools())
    known = files.available(settings.chains)
    one_chain = file and file.name not in (FILE, ".env") and file.suffix != ".py"
    paths = [known.get(str(file), file.absolute())] if file and one_chain else list(known.values())
    functions = {name: function.chain for name, function in python_chains(tools).items()}
    if one_chain:
        functions = {name: chain for name, chain in functions.items() if name == str(file)}
        paths = [] if functions else paths
    chains, problems = {}, []
    if "chains" in settings.file.model_fields_set and not settings.chains.is_dir():
        problems.append(f"{FILE}: the chains folder {settings.chains} does not exist. Create it, or correct `chains`.")
    for path in paths:
        try:
            chains[path.stem] = files.read(path).checked(snapshot.known(settings, tools))
        except UsageError as error:
            problems.append(str(error))
    chains |= functions
    if not (problems or one_chain):
        problems += snapshot.schedule_problems(settings, tools)
    if problems:
        raise UsageError("\n".join(dict.fromkeys(problems)))

    # Keys may be absent where a check runs, as in CI, so a model that cannot be called is a note, not an error.
    named = {
        spec.model
        for chain in chains.values()
        for step in chain.steps
        for spec in (step, step.check)
        if spec and spec.model
    }
    for alias in sorted({settings.model, *settings.file.models, *named}):
        try:
            models.resolve(settings, alias)
        except UsageError as error:
            note(f"Model {alias} cannot be called from here. {error}")
        entry = settings.file.models.get(alias)
        if notice := retirement.notice((entry and entry.name) or alias):
            note(notice)
    for name, chain in chains.items():
        for step in chain.steps:
            if step.shape == "agent" and len(tools if ALL_TOOLS in step.tools else step.tools) > MAX_OPENAI_TOOLS:
                note(f"Step {step.name} of {name} has over {MAX_OPENAI_TOOLS} tools, which OpenAI may refuse.")
    if find_root(settings.root) is None:
        note(NO_PROJECT)
    if as_json:
        described = {name: chain.model_dump(exclude_defaults=True) for name, chain in chains.items()}
        return say_json({"settings": _public(settings), "tools": list(tools), "chains": described})
    return say(
        f"ok: {count(len(chains), 'chain')} ({', '.join(chains)}), {count(len(tools), 'tool')} ({', '.join(tools)})"
    )


def _public(settings: Settings) -> dict[str, Any]:
    """Return the settings with logins hidden.

    Any header or extra field of a model, and any argument or variable of an MCP server, may be one, so all are hidden.
    """
    from hardwon.util.http import without_login
    from hardwon.util.secrets import REDACTED

    shown = settings.file.model_copy(update={"model": settings.model}).model_dump()
    for model in shown["models"].values():
        model["headers"] = dict.fromkeys(model["headers"], REDACTED)
        model["extra_body"] = dict.fromkeys(model["extra_body"], REDACTED)
    if shown["notify"]:
        shown["notify"]["url"] = REDACTED
    for server in shown["mcp"].values():
        server["env"] = dict.fromkeys(server["env"], REDACTED)
        server["command"] = server["command"] and [server["command"][0], *[REDACTED] * len(server["command"][1:])]
    return dict(map_strings(shown, lambda setting: without_login(setting) if "://" in setting else setting))
