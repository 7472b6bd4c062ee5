"""Finds the protocol's labels, such as `Thought:` and `Action:`, in any markdown or spelling."""

from __future__ import annotations

import re
from typing import NamedTuple

_LABEL = re.compile(
    r"""
    (?: (?P<lead> ^ (?: [^\w\n"'“‘*`{\[(] | \*(?=[ \t]) | ``` | \d{1,3}[.)] | step[ ]\d{1,3}[:.)] )*+ )
      | (?<![^\W_]) )                                        # or anywhere after the end of a word
    (?P<open> [*_`]{0,3}+ ) (?=[afiopt])
    (?P<word>
        (?P<input> (?:action|tool) [ _-]{0,2} (?:inputs?|arguments|args|parameters) )
      | (?P<observation> observ(?:ation)? | (?:action|tool) [ _] (?:output|result|response) )
      | (?P<answer> final [ _-]{0,2} answer )
      | (?P<action> action (?:[ _]name)? )
      | (?P<thought> thoughts? )
      | (?P<loose_input> input | arguments | args | parameters )
      | (?P<loose_action> tool (?:[ _](?:name|call))? )
      | (?P<loose_answer> answer | final [ _] response )
    )
    (?: [ _]?\#?\d{1,3} )? (?: [ ]\(\w{1,12}\) )?            # Action 2, Action Input (JSON)
    (?P<close> [*_`]{0,3}+ ) [^\S\n]{0,8}+
    (?: (?P<colon> [:：] ) | $ )
    """,
    re.I | re.M | re.X,
)
_KINDS = (
    "thought",
    "action",
    "input",
    "observation",
    "answer",
    "loose_input",
    "loose_action",
    "loose_answer",
)
# The words before a label in mid-sentence: "I must not write FINAL ANSWER:", "here is the final answer:".
_ARTICLES = frozenset({"the", "my", "your"})
_MENTIONING = frozenset(
    {"a", "an", "any", "no", "with", "use", "using", "write", "writing", "say", "saying", "give", "giving"}
    | {"output", "provide", "providing", "emit", "label", "format", "before", "until", "or", "for", "to"}
)
_ANNOUNCING = re.compile(r"\b(?:now know|here is|here's|so|therefore|thus)\Z")
_LOOK_AROUND = 200


class Label(NamedTuple):
    """A label in a reply. The `loose_` kinds are everyday words, which count as labels only if nothing else fits."""

    kind: str
    word: str
    start: int
    end: int
    leads_line: bool
    emphasis: str
    """The markdown mark that opened before the label and closes after its value, as in `**Action: search**`."""


def find_labels(text: str) -> list[Label]:
    """Return every label in `text`, in order."""
    labels = []
    for match in _LABEL.finditer(text):
        lead, opening, word, closing, colon = match.group("lead", "open", "word", "close", "colon")
        for kind in _KINDS:
            if match[kind]:
                break
        if not colon and not _is_heading(kind, lead, opening, word):
            continue
        end, emphasis = match.end(), "" if closing else opening[::-1]
        if emphasis and text.startswith(emphasis, end):
            end, emphasis = end + len(emphasis), ""
        labels.append(Label(kind, word, match.start(), end, lead is not None, emphasis))
    return labels


def is_mention(text: str, label: Label) -> bool:
    """Tell whether a label in the middle of a line is being talked about rather than used."""
    if label.leads_line:
        return False
    before = text[max(0, label.start - _LOOK_AROUND) : label.start].rpartition("\n")[2]
    if before.endswith(("'", "‘", "“", "(")) or text.startswith("`", label.start):
        return True
    if before.count('"') % 2 or before.count("`") % 2:
        after = text[label.end : label.end + _LOOK_AROUND].partition("\n")[0]
        if any(before.count(quote) % 2 and quote in after for quote in '"`'):
            return True
    before = before.rstrip()
    if not before[-1:].isalpha():
        return False
    words = before.lower().rsplit(None, 3)[-3:]
    if len(words) > 1 and words[-1] in _ARTICLES:
        words.pop()
    if label.kind == "answer" and _ANNOUNCING.search(" ".join(words)):
        return False
    return label.word.islower() or words[-1] in _MENTIONING


def close_emphasis(value: str, label: Label) -> str:
    """Remove from a label's value the end of the emphasis that opened before the label."""
    mark = label.emphasis
    if not mark:
        return value
    line, newline, rest = value.partition("\n")
    if line.rstrip().endswith(mark):
        return (line.rstrip().removesuffix(mark) + newline + rest).strip()
    if value.count(mark) % 2 == 0:
        return value
    return (value.removesuffix(mark) if value.endswith(mark) else value.replace(mark, "", 1)).strip()


def _is_heading(kind: str, lead: str | None, opening: str, word: str) -> bool:
    """Tell whether a word that ends its line without a colon is a label all the same."""
    if lead is None or word.islower():
        return False
    return bool(opening) or "#" in lead or kind in ("observation", "answer")
