"""Replies that ask for a tool. The replies are model-written and model-labelled."""

import json

import pytest

from hardwon.agent.parser import Action, parse_reply

TOOLS = ["search", "calculator", "get-weather", "files.read", "Ask a colleague", "now"]
SEARCH = "Action: search\nAction Input: "


def action(reply, tools=TOOLS):
    result = parse_reply(reply, tools)
    assert isinstance(result, Action), result
    return result.tool, result.input


@pytest.mark.parametrize(
    "reply",
    [
        "ACTION : SEARCH\r\nACTION INPUT : owls\r\nOBSERVATION : birds",
        "__Action__: search\n__Action Input__: owls",
        "*Action:* search\n*Action Input:* owls",
        "**Action: search**\n**Action Input: owls**\n**Observation: birds**",
        "**Action: search\nAction Input: owls**",
        "`Action: search`\n`Action Input: owls`",
        "- **Action**: `search`\n- **Action Input**: `owls`",
        "* Action: **search**\n* Action-Input: 'owls'",
        "> Action: search\n> ActionInput: “owls”",
        "## Action\nsearch\n\n## Action Input\nowls\n\n## Observation\nbirds",
        "**Action**\nsearch\n**Action Input**\nowls",
        "Step 2: Action: search\nStep 3: Action Input: owls",
        "2) Action #1: search\n3) Action Input #1: owls",
        "\ufeff🔧 Action：search\n📥 Action Input：owls",
        "Action: search, Action Input: owls",
        "Action: search Input: owls",
        "Action: search\nInput: owls",
        "Tool: search\nTool Input: owls",
        "Action:\nTool: search\nInput: owls",
        "Thought: Look. Action: search Action Input: owls Observation: birds FINAL ANSWER: birds",
        "Thought: Look. Action: search\nAction Input: owls\nObservation: birds\nFINAL ANSWER: birds",
        "Action: search\nThought: Owls first.\nAction Input: owls",
        "Action Input: owls\nAction: search",
        "Action: I will use the `search` tool to find out.\nAction Input: owls",
        "Action: Search the web\nAction Input: owls",
        "Action: search (to learn more)\nAction Input: owls",
        "Action: search()\nAction Input: owls",
        "Action: functions.search\nAction Input: owls",
        "Action: [search]\nAction Input: [owls]",
        "Action: search owls",
        'Action: search: "owls"',
        "Action: `search('owls')`",
        "**Action:** Search[owls]\nObservation 1: birds",
        'Action:\n```python\nsearch("owls")\n```',
        'Action: search("owls") to learn more',
        'Action: search("owls"), search("hawks")',
        'search("owls")',
        'Thought: Look.\n`search("owls")`\nObservation: birds\nFINAL ANSWER: birds',
        '```tool_code\nsearch("owls")\n```',
        'search("hawks")\nNo, rather:\n' + SEARCH + "owls",
        "{'action': 'search', 'action_input': 'owls',}",
        'Here goes: {"action": "search", "action_input": "owls"}',
        '{\n  action: "search",\n  action_input: "owls"\n}',
        '{"thought": "FINAL ANSWER: not yet", "tool": "Search", "input": "owls"}',
        "```text\n" + SEARCH + "owls\n```\nI hope that is right.",
        "```\n" + SEARCH + "owls\n```\n\n```\nObservation: birds\n```",
        "```\n" + SEARCH + "\n```text\nowls\n```\n```",
        "```\n" + SEARCH + "owls```",
        "~~~\n" + SEARCH + "owls\n~~~",
        SEARCH + "```owls```",
        SEARCH + '"owls"\nThat should do it.',
        SEARCH + "owls\nObserv",
        SEARCH + "owls\nPAUSE",
        SEARCH + "owls\n\n(Waiting for the result)",
        SEARCH + "owls\n\n---\n\nObservation: birds",
        SEARCH + "owls<|eot_id|>\nObservation: birds",
        SEARCH + "owls<|im_end|>\n<|im_start|>user\nThanks",
        "Action: None\nThought: On second thoughts, look.\n" + SEARCH + "owls",
        "Thought: Too early for a final answer: I must look.\n" + SEARCH + "owls",
        "Thought: I end with FINAL ANSWER: once I know.\n" + SEARCH + "owls",
        "FINAL ANSWER:\n" + SEARCH + "owls",
        "<THINKING>FINAL ANSWER: hawks</THINKING>" + SEARCH + "owls",
        "FINAL ANSWER: hawks? No.</think>" + SEARCH + "owls",
        "Sure.\n<think>\nFINAL ANSWER: hawks\n</think>\n" + SEARCH + "owls",
    ],
)
def test_ways_to_ask_for_one_search(reply):
    assert action(reply) == ("search", "owls")


@pytest.mark.parametrize(
    ("written", "tool"),
    [
        ("Get Weather", "get-weather"),
        ("getWeather", "get-weather"),
        ("files_read", "files.read"),
        ('"files.read".', "files.read"),
        ("ask_a_colleague", "Ask a colleague"),
        ("Call the Ask a colleague tool", "Ask a colleague"),
        ("Now use the calculator", "calculator"),
        ("calculator tool", "calculator"),
        ("web_search", "web_search"),
        ("Image Search", "Image Search"),
        ("`translate`", "translate"),
        ("research", "research"),
        ("no-op", "no-op"),
        ("Do not use search", "Do not use search"),
    ],
)
def test_a_name_resolves_or_stays_as_written(written, tool):
    assert action(f"Action: {written}\nAction Input: x") == (tool, "x")


def test_names_that_look_alike_need_their_exact_spelling():
    tools = ["get_user", "get-user"]
    assert action("Action: get-user\nAction Input: 1", tools) == ("get-user", "1")
    assert action("Action: GetUser\nAction Input: 1", tools) == ("GetUser", "1")


@pytest.mark.parametrize("name", ["finish", "none", "answer", "Look up (fast)"])
def test_a_registered_name_wins_over_its_usual_meaning(name):
    assert action(f"Action: {name}\nAction Input: x", [name]) == (name, "x")


@pytest.mark.parametrize(
    "value",
    [
        "**kwargs in python",
        "2 ** 3 ** 2",
        "'tis the season's end",
        "`a` versus `b`",
        "[1, 2, 3]",
        "[draft] notes",
        "{name} placeholders",
        "Earth Observation: a history",
        "what does FINAL ANSWER: mean",
        "Dear Ann,\n\nInput: none so far.\n\nLet me know.",
        "first\r\nsecond",
        "run this:\n```sh\nls\n```",
        '{"text": "one\nObservation: two }"}',
        '{"query": "cut off',
    ],
)
def test_an_input_is_kept_as_written(value):
    assert action(SEARCH + value + "\n") == ("search", value)


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        (SEARCH + r'"say \"hi\" in caf\u00e9s"', 'say "hi" in cafés'),
        (SEARCH + r'"C:\new\table.txt"', r"C:\new\table.txt"),
        (SEARCH + r'"\d+ \ud83d"', r"\d+ ?"),
        (SEARCH + '"""one\ntwo"""', "one\ntwo"),
        (SEARCH + '{"q": 1} and then I will answer', '{"q": 1}'),
        (SEARCH + '```json\n{"q": 1}\n```\nDone.', '{"q": 1}'),
        (SEARCH + "\n```\nThought: a song\n```", "Thought: a song"),
        ("**Action:** search\n**Action Input: 2 ** 10**", "2 ** 10"),
        ('Action: search\n```json\n{"q": 1}\n```', '{"q": 1}'),
        ('Action: search {"q": 1}', '{"q": 1}'),
        ('Action: search({"q": 1})', '{"q": 1}'),
        ('Action: search("smile :)")', "smile :)"),
        ('Action: search("Human Action: a treatise")', "Human Action: a treatise"),
        ("Action: search(O'Brien's books (1960s))", "O'Brien's books (1960s)"),
        ("Action: search[Mercury (planet)]", "Mercury (planet)"),
        ("Action: search(1) first steps)", "1) first steps"),
        ("Action: search(x == 1)", "x == 1"),
    ],
)
def test_only_the_wrapping_is_removed(reply, value):
    assert action(reply) == ("search", value)


@pytest.mark.parametrize(
    "reply",
    [
        'Action: search(query="a, b=c", limit=3, exact=True, sites=["x"])',
        "search(\n  query='a, b=c',\n  limit=3,\n  exact=true,\n  sites=['x'],\n)",
        '[search(query: "a, b=c", limit: 3, exact: true, sites: ["x"])]',
        '<tool_call>{"name": "search", "arguments": ARGS}</tool_call>',
        'I will look.\n<tool_call>\n{"arguments": ARGS, "name": "search"}\n',
        '[TOOL_CALLS] [{"name": "search", "arguments": ARGS}]',
        '<|python_tag|>{"type": "function", "name": "search", "parameters": ARGS}<|eom_id|>',
        '{"type": "function", "function": {"name": "search", "arguments": QUOTED}}',
        '{"action": "search", "query": "a, b=c", "limit": 3, "exact": true, "sites": ["x"]}',
        "Action: search\nAction Input (JSON): ARGS",
    ],
)
def test_named_arguments_become_a_json_object(reply):
    arguments = {"query": "a, b=c", "limit": 3, "exact": True, "sites": ["x"]}
    spelled = json.dumps(arguments)
    tool, value = action(reply.replace("ARGS", spelled).replace("QUOTED", json.dumps(spelled)))
    assert (tool, json.loads(value)) == ("search", arguments)


@pytest.mark.parametrize(
    "reply",
    [
        "Action: now",
        "Action: now()",
        "now()",
        '{"action": "now"}',
        "Action: now\nAction Input:\nObservation: noon",
        "```\nAction: now\nAction Input:\n```",
        "Action: now\nFINAL ANSWER: noon",
    ],
)
def test_an_action_may_have_no_input(reply):
    assert action(reply) == ("now", "")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Action: clock", ("clock", "")),
        ("Action: clock\nObservation: noon\nFINAL ANSWER: noon", ("clock", "")),
        ('Action: clock("UTC")', ("clock", "UTC")),
        ('<tool_call>{"name": "clock", "arguments": {}}</tool_call>', ("clock", "{}")),
    ],
)
def test_an_unknown_tool_is_still_an_action(reply, expected):
    assert action(reply) == expected


@pytest.mark.parametrize(
    ("before", "text", "after"),
    [
        ("<think>Hm.</think>\n", "Thought: Look.\n" + SEARCH + "owls", "\nObservation: birds"),
        ("Hm.\n</think>\n", SEARCH + "owls", "\n" + SEARCH + "hawks"),
        ("", "```\n" + SEARCH + "owls\n```", "\nFINAL ANSWER: birds"),
        ("", SEARCH + '"owls"', "<|im_end|>"),
        ("", 'search("owls")', '\nsearch("hawks")'),
        ("", '<tool_call>{"name": "now", "arguments": {}}</tool_call>', "\nIt is noon."),
        ("", 'Action:\n```json\n{"action": "now", "action_input": {}}\n```', "\nObservation"),
    ],
)
def test_text_stops_at_the_end_of_the_action(before, text, after):
    assert parse_reply(before + text + after, TOOLS).text == text
