from gettext import gettext as _
from typing import Annotated, Literal

import pytest
from pydantic import Field

from hardwon import ToolError, tool
from hardwon.core.records import Failure
from hardwon.learning.argument_changes import changes
from hardwon.learning.quoting import quote
from hardwon.learning.redaction import Incident, Redactor
from hardwon.tools.definition import BadArguments

OWNERS = {"1": "Greta Olsen", "2": "greta olsen", "3": "Грета Ольсен", "4": "王小明", "5": "Mark", "6": "order"}
NOTES = {"7": "Greta Olsen has no money left"}
LIMIT = 500
LOCKED = "The account of {} is locked."
EXAMPLE = "A-1042"
MOST_CENTS = 50000
SPEEDS = ("standard", "express")
CALLERS = ["nobody"]


def require(condition, message):
    if not condition:
        raise ToolError(message)


def greet_the_first_owner():
    error = str.title("Greta Olsen")
    require(True, "Greta Olsen")
    return error


class Declined(Exception):
    def __init__(self, owner):
        super().__init__(f"Declined for {owner}")


@tool
def charge(order: str, how: str = "f-string"):
    """Mark an order as paid. Order ids look like A-1042."""
    owner = OWNERS.get(order)
    match how:
        case "f-string":
            raise ToolError(f"Card of {owner} declined")
        case "percent":
            raise ToolError("No card for %s." % owner)  # noqa: UP031
        case "format":
            raise ToolError(LOCKED.format(owner))
        case "sum":
            message = "Ask " + owner + " first"
            raise ToolError(message)
        case "limit":
            raise ToolError(f"{owner!r} may spend at most {LIMIT} euros")
        case "class":
            raise Declined(owner)
        case "key":
            return {}[owner]
        case "record":
            raise ToolError(NOTES["7"])
        case "constants":
            raise ToolError(f"{owner} may send {MOST_CENTS:,} by {', '.join(SPEEDS)}, as in {EXAMPLE!r}")
        case "lookup":
            raise ToolError(f"Card of {OWNERS[order]} declined")
        case "changed constant":
            CALLERS.append(owner)
            raise ToolError(f"Already called by {', '.join(CALLERS)}")
        case "helper":
            require(False, "Invoice ids start with INV.")
        case "helper with a value":
            require(False, owner)
        case "variable":
            error = ToolError("Parcel ids start with P.")
            raise error
        case "translated":
            raise ToolError(_("Codes are upper case."))
        case "key sentence":
            raise KeyError(f"No order for {owner}; ids have a dash")
    return None


async def redacted(failure, name="charge", **more):
    redactor = Redactor({"charge": charge})
    return await redactor.redact(Incident(failure, "Pay for it", name, **more), redactor.specs)


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("f-string", "Card of <…> declined"),
        ("percent", "No card for <…>."),
        ("format", "The account of <…> is locked."),
        ("sum", "Ask <…> first"),
        ("limit", "<…> may spend at most 500 euros"),
        ("class", "Declined for <…>"),
        ("key", "KeyError: <…>"),
        ("record", "ToolError: <…>"),
        ("constants", "<…> may send 50,000 by standard, express, as in 'A-1042'"),
        ("lookup", "Card of <…> declined"),
        ("changed constant", "Already called by <…>"),
        ("helper", "Invoice ids start with INV."),
        ("helper with a value", "ToolError: <…>"),
        ("variable", "Parcel ids start with P."),
        ("translated", "Codes are upper case."),
        ("key sentence", "No order for <…>; ids have a dash"),
    ],
)
async def test_an_error_keeps_its_authors_words_and_is_the_same_for_every_person(how, expected):
    for order in OWNERS:
        with pytest.raises((ToolError, Declined, KeyError)) as caught:
            charge(order, how)
        assert (await redacted(Failure.of(caught.value))).error == expected


async def test_an_error_without_source_keeps_only_phrases_of_the_tools_description():
    message = "Mark Olsen has no order 7. Order ids look like A-1042."
    assert (await redacted(Failure(type="ToolError", message=message))).error == "<…> Order ids look like A-1042"


async def test_bad_arguments_teach_the_rules_of_the_parameters_that_were_wrong():
    @tool
    def book(room: Literal["small", "large"], seats: Annotated[int, Field(le=12)] | None, floor: Literal[1, 2] = 1):
        """Book a room."""

    with pytest.raises(BadArguments) as caught:
        book.check({"room": "Greta's", "seats": 77})
    failure, redactor = (
        Failure(type="BadArguments", message=f"Bad arguments for book. {caught.value}"),
        Redactor({"book": book}),
    )
    lesson = (await redactor.redact(Incident(failure, "Book it", "book"), redactor.specs)).lesson
    assert lesson.startswith("Failed when: Bad arguments for book.")
    assert lesson.endswith('Rules: room must be one of ["small", "large"]; seats must be at most 12')
    assert "Greta" not in lesson and "77" not in lesson


async def test_a_misfit_with_an_output_schema_keeps_only_the_kind_of_rule():
    message = "The answer does not fit the output schema. $.payee: 'Mark' is not one of ['Greta Olsen']"
    error = (await redacted(Failure(type="InvalidOutput", message=message), None)).error
    assert error == "The answer does not fit the output schema. <…> is not one of <…>"


@tool
def signed(text: str):
    if text in NOTES:
        return {"passed": False, "reasons": ["It is too curt.", NOTES[text]]}
    return True if "Regards" in text else "A letter must end with Regards."


@pytest.mark.parametrize(
    ("reasons", "expected"),
    [
        ("A letter must end with Regards.", "A letter must end with Regards."),
        (f"It is too curt.\n{NOTES['7']}", "It is too curt. <…>"),
    ],
)
async def test_a_reviewing_tools_fixed_sentences_are_kept(reasons, expected):
    redactor = Redactor({"signed": signed})
    incident = Incident(Failure(type="ReviewRejected", message=reasons), "Write", reviewer="signed")
    assert (await redactor.redact(incident, redactor.specs)).error == expected


async def test_a_lesson_with_nothing_left_is_not_given_unless_a_person_has_worded_it():
    empty = dict.fromkeys(["tool", "solves", "taskDescription", "workingCalls", "agentName", "teaching", "pinned"])
    failure = empty | {"id": "failure-1", "executionId": "exec-1-aaaaaa", "errorType": "ReviewRejected"}
    failure |= {"redactedError": "ReviewRejected: <…>", "redactedLesson": "Failed when: ReviewRejected: <…>"}
    cluster = {"id": "cluster-1", "lesson": None}
    assert await quote(failure, cluster, 1, False, Redactor()) is None
    assert (await quote(failure, cluster | {"lesson": "Be brief."}, 1, False, Redactor())).lesson == "Be brief."


async def test_a_review_and_a_made_up_tool_are_not_quoted():
    review = await redacted(Failure(type="ReviewRejected", message="Greta is owed 40 euros"), None)
    assert review.lesson == "Failed when: ReviewRejected: <…>"
    unknown = Failure(type="UnknownTool", message="Unknown tool 'pay_greta'. The tools are: charge.")
    told = (await redacted(unknown, None, tried=["pay_greta", "charge"])).lesson
    assert told.startswith("Failed when: Unknown tool <…>") and told.endswith("Tried: charge") and "greta" not in told


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("77123", "A-77123", "x: <n> became A-<n>"),
        ("77123", "GO-77123", "x: <n> became <word>-<n>"),
        ("2027-03-05", "05.03.2027", "x: <n1>-<n2>-<n3> became <n3>.<n2>.<n1>"),
        ("Greta Olsen", "Olsen, Greta", "x: <word1> <word2> became <word2>, <word1>"),
        ("5", "5kg", "x: <n> became <n>kg"),
        ("7", 7, "x: text became a number"),
        ("de", "DE", "x was put in upper case"),
        ("Greta", "Alice", "x got another value"),
        ("14 Elm Street, Leeds LS1 4AB", "5", "x: <text> became <n>"),
        (None, "Greta", "x was added"),
        ({"x": "1", "Greta": 1}, {"x": "A-1", "Greta": 2}, "x.x: <n> became A-<n>"),
        (["Greta"], ["Alice"], "x got another value"),
    ],
)
def test_a_change_is_told_by_its_shape(before, after, expected):
    written = "Ids look like A-1042, and weights like 20kg."
    assert list(changes({"x": before, "Greta": 1}, {"x": after}, {"x"}, written)) == [expected]
