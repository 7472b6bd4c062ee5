"""Resolves the name that a model wrote to a registered tool."""

from __future__ import annotations

import re
from collections.abc import Iterable

MAX_NAME = 200

_WRAPPING = " \t\r`*\"'“”‘’[]<>.,;:!。"
_SEPARATORS = re.compile(r"[\W_]+")
_NAMESPACE = re.compile(r"\A(?:functions?|tools?|default_api)[.:]", re.I)
_NO_TOOL = re.compile(
    r"\W*(?:\Z|n/a\b|(?:none|null|nil|nothing|no|not (?:needed|required|applicable|necessary))(?![\w-]))",
    re.I,
)
_ANSWER_NAMES = frozenset({"finalanswer", "finish", "answer", "finalresponse"})
_VERBS = frozenset({"use", "using", "call", "calling", "run", "invoke", "try", "with", "via"})
_ARTICLES = frozenset({"the", "a", "my", "tool", "function"})
_CONNECTORS = frozenset({"tool", "function", "to", "for", "with", "the", "on", "again", "and"})
_NEGATIONS = frozenset({"not", "don't", "never", "without", "cannot", "can't", "won't"})
_PREDICATES = frozenset({"is", "isn't", "was", "not", "would", "won't"})  # "search is not needed"
_MAX_NAME_WORDS = 8


def unwrap_name(written: str) -> str:
    """Remove the quotes, markdown and punctuation around a name."""
    return written[:MAX_NAME].strip(_WRAPPING)


def means_no_tool(written: str) -> bool:
    """Tell whether a name is a way to say that no tool is needed: `None`, `N/A`, a dash."""
    return _NO_TOOL.match(written[:MAX_NAME]) is not None


def means_answer(written: str) -> bool:
    """Tell whether a name presents the final answer as if it were a tool."""
    return _key(written[:MAX_NAME]) in _ANSWER_NAMES


class ToolNames:
    """The registered names, looked up without regard to case or separators."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = set(names)
        self._by_key: dict[str, str | None] = {}
        for name in self._exact:
            if key := _key(name):
                self._by_key[key] = None if key in self._by_key else name  # a key that two tools share finds neither

    def find(self, written: str) -> str | None:
        """Return the registered tool whose name is the whole of `written`, or None."""
        for name in (written, unwrap_name(written)):
            if name in self._exact:
                return name
        return self._by_key.get(_key(name)) or self._by_key.get(_key(_NAMESPACE.sub("", name)))

    def find_in_phrase(self, phrase: str) -> str | None:
        """Return the tool in a phrase such as "use the search tool", but not in "image search"."""
        words = [word.strip(_WRAPPING).lower() for word in phrase[:MAX_NAME].split()]
        keys = [_key(word) for word in words]
        introduced, at_start = False, True
        for first, word in enumerate(words):
            if word in _NEGATIONS:
                break
            if introduced or at_start:
                for end in range(min(len(words), first + _MAX_NAME_WORDS), first, -1):
                    name = self._by_key.get("".join(keys[first:end]))
                    if name and (end == len(words) or _ends_name(words[end])):
                        return name
            if word not in _ARTICLES:
                introduced, at_start = word in _VERBS, False
        return None

    def split(self, line: str) -> tuple[str, str] | None:
        """Split a line such as `calculator 2 + 2` into a tool and its input."""
        first, _, rest = line.partition(" ")
        name, rest = self.find(first), rest.strip().removeprefix("- ")
        if name is None or not rest or rest.partition(" ")[0].lower() in _CONNECTORS | _PREDICATES:
            return None
        return name, rest


def _key(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold()


def _ends_name(next_word: str) -> bool:
    return next_word in _CONNECTORS or not next_word[:1].isalnum()
