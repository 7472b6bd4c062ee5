"""What a reply can mean."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Action:
    """The model wants a tool called."""

    tool: str
    """The registered name, or the name as written when no tool has it."""
    input: str
    """A JSON object of arguments or a bare value; empty when the model gave none."""
    text: str
    """The reply up to the end of this action, without reasoning: what goes back into the conversation."""
    rest: str = field(default="", compare=False, repr=False)
    """What the model wrote after this action."""
    may_go_on: bool = field(default=False, compare=False, repr=False)
    """True when the input has no quotes around it and `rest` may be more of it."""


@dataclass(frozen=True)
class Answer:
    """The model has finished."""

    answer: str
