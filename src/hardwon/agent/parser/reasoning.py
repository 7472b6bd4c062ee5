"""Removes what a model's chat template leaks into its text: think blocks and end-of-turn tokens."""

from __future__ import annotations

import re

from hardwon.agent.parser.literals import ends_in_code_block, ends_in_string

_TAG = "think|thinking|thought|reasoning|reflection|scratchpad"
THINK_OPENING = rf"<(?:{_TAG})>|\[think\]|◁think▷|<\|begin_of_thought\|>"
_OPENING = re.compile(THINK_OPENING, re.I)
_LEADING = re.compile(rf"[\s\ufeff]*+({THINK_OPENING})", re.I)
_CLOSING = re.compile(rf"</(?:{_TAG})>|\[/think\]|◁/think▷|<\|end_of_thought\|>", re.I)
_WORD = re.compile(_TAG, re.I)
_PROMPTED_KINDS = ("reasoning", "reflection", "scratchpad")
"""The tags that users' prompts ask for. No chat template opens such a block, so the reply has its opening tag."""
_STRIKE = re.compile(r"<s[\s>]")

_END_TOKEN = (
    r"<\|(?:im_end|eot_id|eom_id|eot|end|endoftext|end_of_text|end_of_turn|END_OF_TURN_TOKEN|return|call)\|>"
    r"|<[|｜]end▁of▁sentence[|｜]>|<end_of_turn>|<eos>|</s>"
)
_LAST_TOKEN = re.compile(rf"(?:{_END_TOKEN})\Z")
_TURN_START = re.compile(r"<\|(?:im_start|start_header_id|user|assistant)\|>|<start_of_turn>")
# After one of these words, an end token is part of the sentence, as in "the last token is </s>".
_INTRODUCTION = re.compile(
    r"(?:\b(?:is|are|be|with|as|by|in|of|or|and|the|uses?|emits?|like|called|tokens?|tags?|marker):?) \Z",
    re.I,
)
_LOOK_BACK = 40


def strip_reasoning(text: str, *, keep_prompted: bool = False) -> str:
    """Return `text` without a leading think block or trailing end-of-turn tokens.

    A block that never closes leaves nothing. Text that only mentions such tags comes back unchanged.
    `keep_prompted` keeps a block that a user's prompt may have asked for, such as <reasoning>.
    """
    start = reasoning_end(text, keep_prompted=keep_prompted)
    if not start and (tag := unopened_closing(text)) and _separates_answer(text, tag):
        start = tag.end()
    return strip_end_tokens(text[start:].lstrip() if start else text)


def reasoning_end(text: str, position: int = 0, *, keep_prompted: bool = False) -> int:
    """Return where the think blocks that begin at `position` end."""
    while opening := _LEADING.match(text, position):
        kind = _kind(opening[1])
        if keep_prompted and kind in _PROMPTED_KINDS:
            break
        closings = (tag for tag in _CLOSING.finditer(text, opening.end()) if _kind(tag[0]) == kind)
        closing = next((tag for tag in closings if not _quoted(text, tag)), None)
        if closing is None:
            return len(text)
        position = closing.end()
    return position


def unopened_closing(text: str) -> re.Match[str] | None:
    """Find the end of a think block whose opening tag was part of the prompt."""
    tag = _CLOSING.search(text)
    if tag is None or _quoted(text, tag) or _OPENING.search(text, 0, tag.start()):
        return None
    if _kind(tag[0]) in _PROMPTED_KINDS:
        return None
    return tag if stands_alone(text, tag) or not _ends_in_quotation(text[: tag.start()]) else None


def stands_alone(text: str, tag: re.Match[str]) -> bool:
    """Tell whether a tag has a line to itself, outside any code block."""
    before = text[: tag.start()]
    rest_of_line = before.rpartition("\n")[2] + text[tag.end() :].partition("\n")[0]
    return not rest_of_line.strip() and not ends_in_code_block(before)


def first_turn(text: str) -> str:
    """Drop the further turns that a model wrote after ending its own."""
    if start := _TURN_START.search(text):
        turn = text[: start.start()].rstrip()
        if (stripped := strip_end_tokens(turn)) != turn and not _ends_in_quotation(turn):
            return stripped
    return strip_end_tokens(text)


def strip_end_tokens(text: str) -> str:
    """Remove trailing end-of-turn tokens, unless the last sentence is about one or the text shows whole turns."""
    if _TURN_START.search(text):
        return text
    kept = end = len(text)
    struck_through = _STRIKE.search(text)
    while True:
        while end and text[end - 1].isspace():
            end -= 1
        token = _LAST_TOKEN.search(text, max(0, end - _LOOK_BACK), end)
        if (
            token is None
            or (token[0] == "</s>" and struck_through)
            or _INTRODUCTION.search(text, max(0, token.start() - 10), token.start())
        ):
            return text if kept == len(text) else text[:end]
        kept = end = token.start()


def _ends_in_quotation(text: str) -> bool:
    return ends_in_code_block(text) or ends_in_string(text)


def _separates_answer(text: str, tag: re.Match[str]) -> bool:
    """Tell whether a closing tag has a line to itself and a blank line before the answer, as templates write it."""
    after = text[tag.end() :]
    return (
        stands_alone(text, tag)
        and after.startswith(("\n\n", "\r\n\r\n"))
        and not after.isspace()
        and not text[: tag.start()].rstrip().endswith(":")
    )


def _kind(tag: str) -> str:
    word = _WORD.search(tag)
    return word[0].lower() if word else ""


def _quoted(text: str, tag: re.Match[str]) -> bool:
    before, after = text[max(0, tag.start() - 1) : tag.start()], text[tag.end() : tag.end() + 1]
    return before == after and before in ("`", '"', "'")
