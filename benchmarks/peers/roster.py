"""Who takes part, how each is set up, and what each offers beyond its defaults."""

from dataclasses import dataclass, field

from peers.contestants import Embedded, Hardwon, OnTemporal

_EXTERNAL = "Temporal's `ExternalStorage` (experimental) moves large payloads out of the history, into another store."


@dataclass(frozen=True)
class Entry:
    name: str
    title: str
    kind: type
    setup: str
    durable: bool = True
    remedies: dict[str, str] = field(default_factory=dict)
    """Opt-in settings that bear on a measure, by its name. They are in the pinned version, and are not measured."""


ROSTER = [
    Entry(
        "hardwon",
        "hardwon",
        Hardwon,
        "`hardwon worker` and the built-in `agent` chain, with the graph and lessons on. `max_turns` is raised.",
    ),
    Entry(
        "pydantic-ai",
        "Pydantic AI",
        OnTemporal,
        "`TemporalDurability()` on Temporal, with the agent passed through the sandbox. `request_limit` is raised.",
        remedies={
            "long": "`TemporalDurability(continue_as_new=...)` starts a new history, with the messages as its input. "
            + _EXTERNAL,
            "storage": _EXTERNAL,
            "recovery": "A model call's `heartbeat_timeout` is 30 s, and `model_activity_config` can shorten it.",
        },
    ),
    Entry(
        "openai-agents",
        "OpenAI Agents",
        OnTemporal,
        "`OpenAIAgentsPlugin()` on Temporal, with chat completions and the tool as an activity. `max_turns` is raised.",
        remedies={
            "long": _EXTERNAL,
            "storage": _EXTERNAL,
            "recovery": "A model call times out after 60 s. `ModelActivityParameters(heartbeat_timeout=...)` notices "
            "a dead worker sooner.",
        },
    ),
    Entry(
        "openai-agents+local",
        "OpenAI Agents, local",
        OnTemporal,
        "The same with `ModelActivityParameters(use_local_activity=True)`, and a workflow task slot for each run.",
    ),
    Entry(
        "langgraph",
        "LangGraph",
        Embedded,
        "`create_agent` with `AsyncSqliteSaver`, which saves a step while the next one runs. Nothing resumes a run by "
        "itself, so the replacement process is told which thread to resume.",
        remedies=dict.fromkeys(
            ("long", "storage"),
            '`DeltaChannel` (beta) stores each step\'s new messages, not all of them. `durability="exit"` saves only '
            "at the end, so a crash loses the run.",
        ),
    ),
    Entry(
        "dbos",
        "DBOS",
        Embedded,
        "The plain loop as a workflow, with a step for each call, on SQLite, its default database.",
        remedies={"throughput": "`system_database_url` takes Postgres, which DBOS is built for."},
    ),
    Entry(
        "temporal-alone",
        "Temporal alone",
        OnTemporal,
        "An activity for each call, and nothing else. The messages stay in memory, so a crash loses the run.",
        durable=False,
    ),
    Entry("plain-loop", "Plain loop", Embedded, "`AsyncOpenAI` in a loop. It stores nothing.", durable=False),
]
