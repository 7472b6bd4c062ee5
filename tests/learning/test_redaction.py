import pytest

from hardwon import ToolError, tool
from hardwon.core.records import Failure
from hardwon.learning.argument_changes import changes
from hardwon.learning.redaction import Incident, Redactor

OWNERS = {"1": "Greta Olsen", "2": "greta olsen", "3": "Грета Ольсен", "4": "王小明", "5": "Mark", "6": "order"}
NOTES = {"7": "Greta Olsen has no money left"}
LIMIT = 500
LOCKED = "The account of {} is locked."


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
