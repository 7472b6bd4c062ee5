"""Reads the value after an `Action Input:` or a `FINAL ANSWER:` label."""

from __future__ import annotations

import re

from hardwon.agent.parser.labels import Label, close_emphasis
from hardwon.agent.parser.literals import load, unwrap
from hardwon.agent.parser.reasoning import strip_end_tokens
from hardwon.agent.parser.source import Source

STRICT_KINDS = ("thought", "action", "input", "observation", "answer")

# Remarks such as "I will wait for the result", which follow an input and are not part of it.
_ASIDE = re.compile(
    r"""\n[^\S\n]*+ (?: <(?:observation|tool_response|tool_result)> | (?-i:PAUSE)[^\S\n]*+$
    | [(\[*_]{0,2} (?:now,?[ ])? (?:(?:I[ ]will|I'll|I[ ]am|I'm|I|let[ ]me|let's|please)[ ](?:now[ ])?)?
      (?:a?wait(?:ing)?|once[ ]I[ ](?:have|get|receive)) \b
      [^\n]{0,60}? \b(?:results?|observation|output)\b )""",
    re.I | re.M | re.X,
)
_RULE = re.compile(r"\n\s*+-{3,}+\Z")


def read_answer(source: Source, label: Label) -> str:
    """Return everything after the label, less the end of a code fence that encloses the label."""
    end = len(source.text)
    if source.in_fence(label.end) and len(fences := source.fences(label.end, end)) % 2:
        end = fences[-1]
    return close_emphasis(strip_end_tokens(source.text[label.end : end]).strip(), label)


def read_input(source: Source, label: Label) -> tuple[str, int]:
    """Return the input after the label, and where it ends."""
    start = source.skip_space(label.end)
    end = _delimited_end(source, start) or _bare_end(source, label)
    written = strip_end_tokens(source.text[label.end : end]).rstrip()
    if rule := _RULE.search(written, max(0, len(written) - 100)):
        written = written[: rule.start()].rstrip()
    return unwrap(close_emphasis(written.strip(), label)), label.end + len(written)


def _delimited_end(source: Source, start: int) -> int | None:
    """Return the end of a value that marks its own end. Labels inside such a value are part of it."""
    text = source.text
    first = text[start : start + 1]
    if first in ("{", "["):
        end = source.bracket_end(start)
        if end and (first == "{" or source.ends_line(end)) and load(text[start:end]) is not None:
            return end
    elif first in ('"', "'"):
        end = source.string_end(start)
        if end and source.ends_line(end) and not text.startswith(first, source.skip_space(end)):
            return end
    elif source.fence_end(start) > start and not _closes_reply(source, start):
        return source.block_end(start)
    return None


def _bare_end(source: Source, label: Label) -> int:
    """Return the end of a bare value: the next label, an aside, or a fence that is not the value's own."""
    following = source.next_label(label.end, STRICT_KINDS, inline=not label.leads_line)
    if following and not following.leads_line and following.kind == "action":
        following = _past_titles(source, following)
    end = following.start if following else len(source.text)
    if aside := _ASIDE.search(source.text, label.end, end):
        end = aside.start()
    fences = source.fences(label.end, end)
    if fences and source.in_fence(label.end) and source.ends_line(source.fence_end(fences[0])):
        return fences[0]
    if len(fences) % 2 and not source.text[fences[-1] : end].partition("\n")[2].strip():
        return fences[-1]
    return end


def _past_titles(source: Source, action: Label) -> Label | None:
    """Skip an `Action:` in the middle of a line, as in a book's title, unless it has its own input."""
    after = source.label_after(action.end)
    if after and after.kind == "input":
        return action
    return source.next_label(action.end, STRICT_KINDS)


def _closes_reply(source: Source, fence: int) -> bool:
    """Tell whether the fence after an input's label ends the block around it, leaving the input empty."""
    if not source.in_fence(fence) or not source.ends_line(after := source.fence_end(fence)):
        return False
    following = source.next_label(after, STRICT_KINDS)
    return not source.text[after : following.start if following else None].strip("` \t\r\n")
