"""One reply for each kind of deviation. The replies are model-written and model-labelled."""

import json
from pathlib import Path

import pytest

from hardwon.agent.parser import Action, Answer, parse_reply

TOOLS = ["search", "calculator", "get-weather", "files.read"]
LINES = Path(__file__).with_name("replies.jsonl").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("case", [json.loads(line) for line in LINES], ids=lambda case: case["kind"])
def test_reply_is_read_as_labelled(case):
    match parse_reply(case["reply"], TOOLS):
        case Action(tool, value):
            assert {"tool": tool, "input": value} == case["expect"]
        case Answer(answer):
            assert {"answer": answer} == case["expect"]
        case None:
            assert case["expect"] == {"malformed": True}
