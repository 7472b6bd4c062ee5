"""The two results of parsing a reply: an action or an answer."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Action:
    """A model's request to call a tool."""

    tool: str
    """The registered name, or the name as written when no tool has it."""
    input: str
    """The tool's input, as a JSON object of arguments or a bare value. It is empty if the model gave none."""
    text: str
    """The reply up to the end of this action, without reasoning. This text goes back into the conversation."""
    rest: str = field(default="", compare=False, repr=False)
    """The text that the model wrote after this action."""
    may_go_on: bool = field(default=False, compare=False, repr=False)
    """Whether `rest` may be a continuation of the input, which can happen when the input has no quotes around it."""


@dataclass(frozen=True)
class Answer:
    """A model's final answer."""

    answer: str
