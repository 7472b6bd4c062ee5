from hypothesis import given, strategies as st

from hardwon.agent.conversation import Conversation, Exchange
from hardwon.agent.fitting import fit
from hardwon.core.chain import Step
from hardwon.core.messages import size, to_chat
from hardwon.core.records import CallRequest, ContextWindow, ModelCall, StepBegin, Text, ToolCall


@given(
    st.integers(1500, 40_000),
    st.integers(0, 200_000),
    st.lists(st.lists(st.integers(0, 50_000), min_size=1, max_size=3), max_size=12),
)
def test_a_fitted_conversation_fits_and_keeps_calls_with_their_results(window, task, turns):
    def text(length):
        return Text(head="é" * min(length, 16_000), size=length)

    def exchange(turn, lengths):
        requests = [CallRequest(id=f"{turn}.{n}", name="t") for n in range(len(lengths))]
        reply = ModelCall(time=0, ended=0, model="m", view=ContextWindow(protocol="native", clip=1), calls=requests)
        return Exchange(
            turn,
            reply,
            [ToolCall(time=0, ended=0, call_id="", name="t", arguments=Text(), output=text(n)) for n in lengths],
        )

    begin = StepBegin(time=0, step=Step(name="s"), label="s", scope="default", task=text(task), opening={"native": []})
    conversation = Conversation(begin, "é" * task, [exchange(*pair) for pair in enumerate(turns)])
    messages = conversation.messages(fit(conversation, ContextWindow(protocol="native", clip=0, window=window), 0))
    assert size(messages) <= window * 3
    messages = [to_chat(message) for message in messages]
    asked = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    assert asked == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    assert messages[0]["content"].startswith("é" * min(task, 200)) and bool(asked) == bool(turns)
