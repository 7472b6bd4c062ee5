import json

import pytest

from hardwon import UsageError
from hardwon.core.messages import Message, ReasoningPart, TextPart, ToolCallPart, from_chat, to_chat, with_provider_data

STORED = {
    "version": 1,
    "role": "assistant",
    "author": "openai:m",
    "parts": [
        {"kind": "reasoning", "id": "rs_1", "signature": "c2ln"},
        {"kind": "text", "text": "Adding.\n", "id": "msg_1", "details": {"phase": "commentary"}},
        {"kind": "tool-call", "call_id": "c", "name": "add", "id": "fc_1"},
    ],
}


def test_chat_messages_are_the_same_after_a_round_trip():
    made = {"id": "c", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": ""},
        {"role": "assistant", "content": None, "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "c", "content": "3"},
    ]
    assert json.dumps([to_chat(message) for message in from_chat(messages)]) == json.dumps(messages)


def test_the_stored_form_is_fixed_and_a_newer_one_is_refused():
    assert Message.from_stored(STORED).stored() == STORED
    with pytest.raises(UsageError, match="Upgrade hardwon"):
        Message.from_stored(STORED | {"version": 2})


@pytest.mark.parametrize(("said", "sent"), [("Adding.", "Adding.\n"), ("Add […]", "Add […]")])
def test_a_reply_goes_back_with_its_providers_data_and_hardwons_corrections(said, sent):
    corrected = ToolCallPart(call_id="hw_0_0", name="add", arguments='{"n": 1}')
    plain = Message(role="assistant", parts=(TextPart(text=said), corrected))
    assert with_provider_data(plain, Message.from_stored(STORED)).parts == (
        ReasoningPart(id="rs_1", signature="c2ln"),
        TextPart(text=sent, id="msg_1", details={"phase": "commentary"}),
        corrected.model_copy(update={"id": "fc_1"}),
    )
