"""Typed output, and review."""

import json
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, HttpUrl, field_serializer, field_validator

from hardwon import Chain, Step, ToolError, tool
from hardwon.schemas import json_schema
from hardwon.testing import call, error
from support.chains import PARK_OFTEN, chain, echo
from support.served import finish, served

SCHEMA = {
    "type": "object",
    "properties": {"total": {"type": "integer"}},
    "required": ["total"],
    "additionalProperties": False,
}
TYPED = chain(("sum", {"output_schema": SCHEMA}), ("use", {"prompt": "{{ steps.sum.output.total + 1 }}"}))


def verdict(passed, reasons=""):
    return json.dumps({"passed": passed, "reasons": reasons})


async def test_typed_output_is_repaired_and_later_steps_read_its_fields(project, model):
    model.script(["It is four.", '{"total": "4"}', 'Here:\n```json\n{"total": 4}\n```', echo])
    async with served(project) as client:
        assert (await finish(client, chain=TYPED, protocol="native")).answer == "<5>"
        first, second, third, _ = model.requests
        assert first.body["response_format"]["json_schema"] == {"name": "answer", "schema": SCHEMA, "strict": True}
        assert "It is not JSON." in second.last and "$.total: '4' is not of type 'integer'" in third.last

        model.script(lambda request: "{}")
        failed = await finish(client, chain=TYPED, lessons=False)
    assert failed.error.type == "InvalidOutput" and "'total' is a required property" in failed.error.message
    assert len(model.requests) == 4 + 4


async def test_a_server_without_structured_output_is_asked_without_it(project, model):
    refusal = error(400, "'response_format' of type 'json_schema' is not supported with this model.")
    model.script(lambda request: refusal if "response_format" in request.body else '{"total": 1}')
    async with served(project) as client:
        for _ in range(2):
            assert (await finish(client, chain=chain(("sum", {"output_schema": SCHEMA})))).output == {"total": 1}
    assert len(model.requests) == 3 and json.dumps(SCHEMA) in model.requests[-1].text


async def test_a_pydantic_model_is_a_schema_whose_validators_run_and_tools_still_work(project, model):
    class Even(BaseModel):
        number: int
        note: str = ""

        @field_validator("number")
        @classmethod
        def even(cls, number):
            assert number % 2 == 0, "it must be even"
            return number

    model.script([call("calculator", expression="1+2"), '{"number": 3}', '{"number": 4}'])
    async with served(project) as client:
        result = await finish(client, chain=Chain(steps=[Step(name="a", tools=["calculator"], output_schema=Even)]))
    assert Even(**result.output).number == 4 and "it must be even" in model.requests[2].last
    assert ["response_format" in request.body for request in model.requests] == [False, False, True]
    assert model.requests[2].body["response_format"]["json_schema"]["strict"] is False


async def test_a_worker_that_lacks_a_models_validators_refuses_the_run(project, model, monkeypatch):
    class Plain(BaseModel):
        site: HttpUrl
        price: Decimal = Field(default_factory=lambda: Decimal(1))

        @field_serializer("price")
        def cents(self, price):
            return price * 100

    class Checked(BaseModel):
        names: list[Annotated[str, AfterValidator(str.strip)]]

    plain, checked = (Chain(steps=[Step(name="a", output_schema=kind)]) for kind in (Plain, Checked))
    monkeypatch.setattr(json_schema, "_MODELS", {})  # as in another process, which has no class of this name
    Checked.__name__ = "Renamed"
    model.script(['{"site": "https://shop.example", "price": 2}'])
    async with served(project) as client:
        assert (await finish(client, chain=plain)).status == "completed"
        assert "lacks the Pydantic model Checked" in (await finish(client, chain=checked)).error.message
    assert len(model.requests) == 1


@pytest.mark.parametrize("settings", ["", PARK_OFTEN], ids=["plain", "parking"])
async def test_a_reviewer_sends_an_answer_back_and_its_reasons_become_a_lesson(project, model, settings):
    project.configure(f'scope = "team"\n{settings}')
    reviewed = chain(("write", {"check": "Is it in French?", "max_turns": 1}))
    model.script(["Hello", verdict(False, "It is in English."), "Bonjour", verdict(True), "Salut", verdict(True)])
    async with served(project) as client:
        result = await finish(client, "Greet our visitors", chain=reviewed)
        await finish(client, "Greet our visitors", chain=reviewed)
    _, review, again, _, later, later_review = model.requests
    assert (result.answer, result.usage.total_tokens) == ("Bonjour", 60)
    assert review.last.startswith("Is it in French?") and review.last.endswith("Hello")
    assert again.messages[-2]["content"] == "Hello" and "It is in English." in again.last
    (failure,) = project.nodes("failure_pattern")
    assert (failure["errorType"], failure["errorMessage"]) == ("ReviewRejected", "It is in English.")
    assert "It is in English" in later.last and "It is in English" not in later_review.text
    assert "check → rejected: It is in English." in project.cli("show", result.id).stdout


class TooShort(ToolError):
    pass


@pytest.mark.parametrize("objection", [False, "Too short.", ["Too short."], TooShort("Too short.")], ids=repr)
async def test_a_tool_reviews_a_bounded_number_of_times(project, model, objection):
    @tool(idempotent=True)
    def long_enough(text: str):
        if isinstance(objection, ToolError) and len(text) < 3:
            raise objection
        return len(text) >= 3 or objection

    reviewed = chain(("write", {"check": {"tool": "long_enough", "max_rounds": 2}}))
    model.script(["a", "b", "abc"])
    async with served(project, long_enough) as client:
        failed = await finish(client, chain=reviewed)
        assert failed.error.type == "ReviewRejected" and len(model.requests) == 2
        assert failed.error.message == ("Too short." if objection else "The reviewer gave no reasons.")
        retry = await client.temporal.execute_workflow(
            "ChainWorkflow", {"retry": failed.id}, id=f"{project.name}-retry", task_queue=project.name
        )
    assert retry["answer"] == "abc" and len(model.requests) == 3


async def test_a_reviewer_that_breaks_passes_nothing(project, model):
    model.script(["Hello", error(401), verdict(True)])
    async with served(project) as client:
        failed = await finish(client, chain=chain(("write", {"check": "Good?"})))
        assert failed.error.type == "BadKey" and failed.error.message.startswith("The check could not be made.")
        retry = await client.temporal.execute_workflow(
            "ChainWorkflow", {"retry": failed.id}, id=f"{project.name}-retry", task_queue=project.name
        )
    assert retry["answer"] == "Hello" and len(model.requests) == 3


def test_deliver_goes_through_a_bad_plan_and_a_rejection(project, model):
    def plan(*tasks):
        keys = {"description": "Do it.", "acceptance_criteria": ["It rhymes."]}
        return json.dumps(
            {"tasks": [{"id": id, "title": f"Write {id}", "depends_on": needs, **keys} for id, needs in tasks]}
        )

    model.script(
        [
            "SPEC",
            plan(("verse", ["title"]), ("title", ["verse"])),
            plan(("verse", ["title"]), ("title", [])),
            "Moon",
            verdict(True),
            "The moon is up",
            verdict(False, "It does not rhyme."),
            "The moon comes soon",
            verdict(True),
            echo,
        ]
    )
    result = project.json("run", "Write a poem", "--chain", "deliver")
    asked = [request.last for request in model.requests]
    assert "in a cycle" in asked[2] and "Your task: Write title" in asked[3] and "- It rhymes." in asked[4]
    assert 'The result of "Write title":\nMoon' in asked[5] and "SPEC" in asked[5] and "not rhyme" in asked[7]
    assert 'The result of "Write verse":\nThe moon comes soon' in result["answer"] and "is up" not in result["answer"]
    agents = [step["agentName"] for step in project.nodes("agent_step", shape="agent")]
    assert (agents.count("Worker Agent"), agents.count("QC Agent")) == (2, 3)
    assert project.nodes("failure_pattern", agentName="Worker Agent")[0]["errorMessage"] == "It does not rhyme."
