from typing import Annotated

import pytest
from pydantic import Field

from hardwon import ToolContext, UsageError, tool
from hardwon.tools.definition import BadArguments


def test_a_schema_comes_from_the_signature_whatever_its_names():
    @tool
    def query(schema: str, json: Annotated[int, Field(ge=1, description="Rows")] = 5, _title: str = "") -> str:
        return schema

    assert query("direct") == "direct"
    assert query.spec.parameters["properties"]["json"] == {
        "type": "integer",
        "minimum": 1,
        "default": 5,
        "description": "Rows",
    }
    assert query.check({"schema": 1}) == {"schema": "1", "json": 5, "_title": ""}
    with pytest.raises(BadArguments, match="json: Input should be greater"):
        query.check({"schema": "s", "json": 0})
    for bad in (lambda: None, max):
        with pytest.raises(UsageError):
            tool(bad)


def test_a_model_can_never_set_the_context():
    def hidden(ctx: Annotated[ToolContext | None, "note"] = None) -> "NotImported": ...  # noqa: F821

    assert tool(hidden).spec.parameters["properties"] == {}
    with pytest.raises(UsageError, match="Annotate ctx"):
        tool(name="bare")(lambda ctx: None)
