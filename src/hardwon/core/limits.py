"""How much a run may hold. Sizes of text are in characters."""

REQUEST = 32_000_000
RESULT = 64_000_000
"""A tool's result, and a rendered prompt."""
STEPS = 200
TURNS = 100_000
CALLS_PER_REPLY = 128
ITEMS = 100_000
CONCURRENCY = 200
"""The items of one fan-out that have begun and not ended, those that wait for approval included."""
FRAMES = 1000
"""Steps, items and tool calls under way in a whole run. More wait their turn."""
DEPTH = 5
"""Chains within chains."""
REASON = 2000
CHAIN_FILE = 1_000_000
METADATA = 64_000
NAME = 200
"""A scope, a workflow id, or the name of a step, chain or model."""

HEAD = 16_000
"""Longer text is stored beside its journal entry, and a model sees this much of a result at a time."""
INLINE_INPUT = 128 * 1024
"""Bytes. A larger input reaches the worker through the journal, as a Temporal payload holds 2 MiB."""
INLINE_ANSWER = 256 * 1024
"""Bytes. A larger answer is left out of the workflow's result."""
