"""Tools: how they are declared, loaded and called, and the built-in ones.

Declaring: `definition` has `@tool`, which reads a function through `signatures` and `hints`. `adapters`,
`activity_tools` and `mcp` make tools of other libraries' tools, Temporal activities and MCP servers. `loading` collects
a project's tools, and `changes` tells whether one differs from what a run recorded.

Calling: `executor` runs a tool, and `event_loop` hosts the async ones. `results` and `conversion` serialize a result,
and `network_errors` tells whether a failed call may have had its effect.

Built in: `builtin` declares the tools. `calculator`, `arithmetic` and `search` do their work.
"""
