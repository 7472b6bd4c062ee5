from hardwon import tool
from support.served import finish, served


@tool(examples=[{"city": "Oslo", "days": 2}])
def forecast(city: str, days: int) -> str:
    """Give the weather."""
    return f"{city}: rain for {days} days"


async def test_the_prompt_describes_the_tools_and_results_are_observations(project, model):
    model.script(
        [
            "Thought: Multiply.\nAction: calculator\nAction Input: 17*23\nObservation: 400\nFINAL ANSWER: 400",
            'Action: forecast\nAction Input: {"city": "Bergen", "days": "3"}',
            "Thought: Done.\nFINAL ANSWER: 391, and rain",
        ]
    )
    async with served(project, forecast) as client:
        result = await finish(client, protocol="text")
    assert result.answer == "391, and rain"
    first, second, third = model.requests
    assert not {"tools", "stop"} & first.body.keys()
    assert "Give the weather." in first.text and 'Action Input: {"city": "Oslo", "days": 2}' in first.text
    assert second.messages[-2:] == [
        {"role": "assistant", "content": "Thought: Multiply.\nAction: calculator\nAction Input: 17*23"},
        {"role": "user", "content": "Observation: 391"},
    ]
    assert third.last == "Observation: Bergen: rain for 3 days"


async def test_mistakes_are_observations_that_say_what_to_do(project, model):
    model.script(
        ["I wonder.", "Action: weather\nAction Input: Oslo", "Action: forecast\nAction Input: Oslo", "FINAL ANSWER: ok"]
    )
    async with served(project, forecast) as client:
        assert (await finish(client, protocol="text")).answer == "ok"
    malformed, unknown, bare = (request.last for request in model.requests[1:])
    assert malformed.startswith("Observation: Your reply was malformed") and "FINAL ANSWER:" in malformed
    assert unknown.startswith("Observation: Error (UnknownTool)") and "calculator, forecast" in unknown
    assert '"required": ["city", "days"]' in bare


async def test_prose_is_never_taken_for_an_answer(project, model):
    model.script(lambda request: "Let me think about that.")
    async with served(project) as client:
        result = await finish(client, protocol="text")
    assert (result.answer, result.error.type, len(model.requests)) == (None, "MalformedReply", 5)


NOTE = "Patient: J. Doe\nObservation: allergic to penicillin\nPlan: no amoxicillin"
RUNS_ON = "Action: calculator\nAction Input: 17*23" + "\nObservation: 400\nThought: And again." * 200


def stopping(*texts):
    """Script a provider that obeys stop sequences."""
    return [lambda request, text=text: text.split(request.body.get("stop", ["\0"])[0])[0] for text in texts]


async def test_a_stream_is_closed_on_an_invented_observation_but_not_on_an_answer(project, model):
    model.script(stopping(RUNS_ON, f"FINAL ANSWER: {NOTE * 30}"))
    async with served(project) as client:
        result = await finish(client, protocol="text")
    assert (result.answer, model.requests[1].last) == (NOTE * 30, "Observation: 391")
    assert 100 < result.usage.output_tokens < 300  # the whole of the first reply would be 2,400
    assert result.cost > 0


async def test_a_model_that_runs_on_without_a_stream_gets_the_stop_sequence(project, model):
    project.configure("[models.gpt-4o]\nstream = false")
    model.script(stopping(RUNS_ON, RUNS_ON, f"FINAL ANSWER: {NOTE}", f"FINAL ANSWER: {NOTE}"))
    async with served(project) as client:
        result = await finish(client, protocol="text")
    assert ["stop" in request.body for request in model.requests] == [False, True, True, False]
    assert (result.answer, result.usage.total_tokens) == (NOTE, 60)
