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
CHAIN_TEXT = 4_000_000
"""In a chain and the chains written within it, with YAML's aliases expanded. So are the next three."""
CHAIN_VALUES = 200_000
CHAIN_STEPS = 2000
TEMPLATE_CODE = 20_000
"""What stands within a template's tags, as opposed to the text around them."""
CHAIN_CODE = 200_000
"""The same for all the templates that a run can reach."""
CPU_SECONDS = 5
"""To fill in a template, or to check a value against a schema."""
MEMORY = 1024**3
"""Bytes for the same work, beyond the values that it reads."""
VALIDATOR_SECONDS = 30
"""How long the validators of a Pydantic model may take by the clock, as they may wait for a service."""
METADATA = 64_000
NAME = 200
"""A scope, a workflow id, or the name of a step, chain or model."""

HEAD = 16_000
"""Longer text is stored beside its journal entry, and a model sees this much of a result at a time."""
INLINE_INPUT = 128 * 1024
"""Bytes. A larger input reaches the worker through the journal, as a Temporal payload holds 2 MiB."""
INLINE_ANSWER = 256 * 1024
"""Bytes. A larger answer is left out of the workflow's result."""
