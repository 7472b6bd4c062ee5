"""Measures the text parser: agreement with labelled replies, and time on hostile ones.

    python benchmarks/parser.py [--data FOLDER]

FOLDER holds samples of real replies: crewai-replies.jsonl (from crewAI's recorded test responses) and
workbench-replies.jsonl (from the results of WorkBench, by Olly Styles, Sam Miller and colleagues).
Their labels are rule-derived. The repository's own cases are model-written and model-labelled.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hardwon.agent.parser import Action, Answer, parse_reply, strip_reasoning

CASES = Path(__file__).parents[1] / "tests/agent/parser/replies.jsonl"
TOOLS = ["search", "calculator", "get-weather", "files.read"]
INPUT = "Action: search\nAction Input: "

# name: (start, repeated part, end)
SHAPES = {
    "prose": ("", "Some ordinary words. ", ""),
    "long answer": ("FINAL ANSWER: ", "Some ordinary words.\n", ""),
    "long input": (INPUT, "some words\n", ""),
    "long JSON input": (INPUT + '{"rows": [', '{"a": "b"}, ', "1]}"),
    "long name": ("Action: ", "a", ""),
    "spaces": ("Action:", " ", "x"),
    "newlines": ("Action:", "\n", "x"),
    "newlines in an input": (INPUT + "x", "\n", "x"),
    "stars": ("", "*", ""),
    "backticks": (INPUT, "`", ""),
    "fences": (INPUT, "```\n", ""),
    "quotes": (INPUT, '"', ""),
    "backslashes": (INPUT + '"', "\\", ""),
    "escapes": (INPUT + '"', "\\n", '"'),
    "list markers": ("", "1. ", ""),
    "thoughts": ("", "Thought: x\n", INPUT + "x"),
    "empty actions": ("", "Action:\n", ""),
    "actions on one line": ("", "Action: ", ""),
    "actions without a tool": ("", "Action: None\nAction Input: x\n", ""),
    "actions in prose": ("", "Action: use the the the thing\n", ""),
    "inline actions with inputs": ("", "x. Action: none Action Input: y ", ""),
    "lower-case inline actions": ("", "x. action: none action input: y ", ""),
    "loose labels": ("", "Tool: none\nInput: y\n", ""),
    "inputs without an action": ("", "Action Input: x\n", ""),
    "empty answers": ("", "FINAL ANSWER:\n", ""),
    "empty answers in fences": ("", "```\nFINAL ANSWER:\n```\n", ""),
    "answers without a value": ("", "Action: Finish\nAction Input:\n", ""),
    "quoted labels": ("", '"FINAL ANSWER: ', ""),
    "open calls": ("", "search(\n", ""),
    "open labelled calls": ("", "Action: x y(\n", ""),
    "calls in prose": ("", "search(x) and\n", ""),
    "nested brackets": ("Action: search", "(", ""),
    "nested arrays": (INPUT, "[", ""),
    "nested objects": ("", '{"action":', ""),
    "nested keyword": ("Action: search(q=", "[", ")"),
    "many keywords": ("Action: search(", "a='b', ", ")"),
    "open objects": ("", '{"a": "\n', ""),
    "records": ("", '{"a": 1}\n', ""),
    "tool_call tags": ("", "<tool_call>", ""),
    "open tagged calls": ("", "<tool_call>x(", ""),
    "open think tags": ("", "<think>", ""),
    "closing think tags": ("", "</think>\n", ""),
    "think blocks": ("", "<think>x</think>", ""),
    "think blocks between prose": ("", "x\n<think>x</think>\n", ""),
    "labels before a closing tag": ("Hm.</think>", "}q=Tool:", ""),
    "end tokens": ("FINAL ANSWER: x", "</s>", ""),
}


def read(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def agrees(result: Action | Answer | None, expected: dict[str, Any]) -> bool:
    if "answer" in expected:
        return result == Answer(expected["answer"])
    if "tool" not in expected:
        return result is None
    if not isinstance(result, Action) or result.tool != expected["tool"]:
        return False
    if isinstance(expected["input"], str):
        return result.input == expected["input"]
    try:
        return bool(json.loads(result.input) == expected["input"])
    except ValueError:
        return False


def report_agreement(path: Path) -> int:
    records = read(path)
    tools = {record["tool"] for record in records if "tool" in record} or set(TOOLS)
    misses = [
        number
        for number, record in enumerate(records, 1)
        if not agrees(parse_reply(record["reply"], tools), record.get("expect", record))
    ]
    note = f"  missed lines: {misses}" if misses else ""
    print(f"{path.name:<28}{len(records) - len(misses):>4} of {len(records)}{note}")
    return len(misses)


def timings(sizes: list[int], start: str, part: str, end: str) -> Iterator[float]:
    """Yield, for each size, the milliseconds of processor time for the slower of the two functions."""
    for size in sizes:
        reply = start + part * (1000 * size // len(part)) + end
        began = time.process_time()
        parse_reply(reply, TOOLS)
        parsed = time.process_time()
        strip_reasoning(reply)
        yield 1000 * max(parsed - began, time.process_time() - parsed)


def main() -> int:
    options = argparse.ArgumentParser(description="Measure the text parser's agreement and speed.")
    options.add_argument("--data", type=Path, metavar="FOLDER", help="where the samples of real replies are")
    options.add_argument("--sizes", type=int, nargs="+", default=[100, 1000], metavar="KB", help="of hostile replies")
    given = options.parse_args()
    folder = given.data
    files = [folder / f"{name}-replies.jsonl" for name in ("crewai", "workbench")] if folder else []
    if missing := [str(path) for path in files if not path.is_file()]:
        options.error(f"not found: {', '.join(missing)}")
    misses = sum(report_agreement(path) for path in [CASES, *files])

    print(f"\n{'shape':<28}" + "".join(f"{size:>7} KB" for size in given.sizes) + "  (ms)")
    for name, shape in SHAPES.items():
        print(f"{name:<28}" + "".join(f"{ms:>10.1f}" for ms in timings(given.sizes, *shape)), flush=True)
    return 1 if misses else 0


if __name__ == "__main__":
    raise SystemExit(main())
