"""How much of its own output a model is shown again."""

import json

from hardwon.agent.conversation import Conversation, Exchange
from hardwon.agent.fitting import fit
from hardwon.core.chain import Step
from hardwon.core.messages import size, to_chat
from hardwon.core.records import CallRequest, ContextWindow, ModelCall, StepBegin, Text, ToolCall

OLD_VIEW = ContextWindow.model_validate({"protocol": "native", "clip": 16_000})
BEGIN = StepBegin(time=0, step=Step(name="s"), label="s", scope="a", task=Text(size=2), opening={"native": []})


def writing(*lengths):
    def exchange(turn, length):
        request = CallRequest(id=str(turn), name="write", arguments={"text": "x" * length})
        result = ToolCall(time=0, ended=0, call_id="", name="write", arguments=Text(), output=Text(head="ok", size=2))
        return Exchange(turn, ModelCall(time=0, ended=0, model="m", view=OLD_VIEW, calls=[request]), [result])

    return Conversation(BEGIN, "Go", [exchange(*pair) for pair in enumerate(lengths)])


def whole_calls(conversation, window):
    messages = conversation.messages(fit(conversation, ContextWindow(protocol="native", clip=0, window=window), 0))
    assert window is None or size(messages) <= window * 3
    messages = [to_chat(message) for message in messages]
    calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    return ["text" in json.loads(call["arguments"]) for call in calls]


def test_replies_are_whole_while_they_fit_and_then_the_oldest_are_cut():
    conversation = writing(60_000, 60_000, 60_000)
    assert whole_calls(conversation, None) == whole_calls(conversation, 62_000) == [True, True, True]
    assert whole_calls(conversation, 40_000) == [False, False, True]
    assert whole_calls(conversation, 10_000)[-1] is False


def test_a_view_stored_without_whole_from_gives_the_messages_that_were_sent():
    arguments = to_chat(writing(18_000).messages(OLD_VIEW)[1])["tool_calls"][0]["function"]["arguments"]
    assert json.loads(arguments) == {"(cut short)": '{"text": "' + "x" * 15_990}
    answer = Text(head="a" * 16_000, size=21_000, blob="b")
    reply = ModelCall(time=0, ended=0, model="m", view=OLD_VIEW, answer=answer)
    (message,) = Exchange(0, reply, [], blobs={"b": "a" * 21_000}).messages(OLD_VIEW)
    assert message.text == "a" * 16_000 + " […]"
