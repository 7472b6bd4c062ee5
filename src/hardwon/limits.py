"""The limits on what a run may hold and use. Sizes of text are in characters."""

REQUEST = 32_000_000
RESULT = 64_000_000
"""The size of a tool's result, and of a rendered prompt."""
FILES = 100
"""How many files one request or one tool result may have."""
FILE_BYTES = 50_000_000
"""The bytes of one file, and of all the files of one request or one tool result."""
STEPS = 200
TURNS = 100_000
CALLS_PER_REPLY = 128
ITEMS = 100_000
CONCURRENCY = 200
"""How many items of one fan-out may be in progress, including those that wait for approval."""
FUNCTION_CALLS = 100_000
"""How many calls one run of a chain's function may make."""
OPEN_CALLS = CONCURRENCY - 1
"""How many calls of one function may be in progress. The frame that hands their results over needs a place too."""
FUNCTION_SECONDS = 30
"""The wall-clock time for which a chain's function may run between two awaits."""
FRAMES = 1000
"""How many steps, items and tool calls may be in progress in a whole run. Any more wait until others end."""
DEPTH = 5
"""How deeply chains may be nested within chains."""
REASON = 2000
ANSWER = 1_000_000
"""The size, as JSON, of a value that a live run is given: an answer, an event, corrected arguments or a result."""
CHAIN_FILE = 1_000_000
CHAIN_TEXT = 4_000_000
"""The text in a chain and its inline chains, with YAML aliases expanded. The next three limits count the same way."""
CHAIN_VALUES = 200_000
CHAIN_STEPS = 2000
TEMPLATE_CODE = 20_000
"""The size of the code inside one template's tags. The text around the tags does not count."""
CHAIN_CODE = 200_000
"""The size of the code inside the tags of all the templates that a run can reach."""
CPU_SECONDS = 5
"""The CPU time for rendering a template, or for checking a value against a schema."""
MEMORY = 1024**3
"""The bytes of memory for rendering a template or checking a value, on top of the values that are read."""
VALIDATOR_SECONDS = 30
"""The wall-clock time for a Pydantic model's validators, which may wait for a service."""
HISTORY = 100_000
"""How many earlier messages a request may bring from another system."""
THREAD_FILES = 20
"""How many files of a thread's earlier messages a new message has besides its own."""
METADATA = 64_000
NAME = 200
"""The length of a scope, a workflow id, or the name of a step, chain or model."""

HEAD = 16_000
"""The most text kept in a journal entry; longer text goes in a blob. A model sees this much of a result at a time."""
INLINE_INPUT = 128 * 1024
"""The bytes of input sent through Temporal, whose payloads hold 2 MiB. A larger input goes through the journal."""
SCHEDULE = 32_000
"""The bytes of a schedule's request and inputs, which Temporal stores."""
INLINE_ANSWER = 256 * 1024
"""The bytes of an answer in the workflow's result. A larger answer is left out of that result."""
