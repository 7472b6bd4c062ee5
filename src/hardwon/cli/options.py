"""The options that several commands share."""

from typing import Annotated

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print one JSON value and nothing else.")]
Id = Annotated[str, Argument(metavar="ID", help="An execution id, or a workflow id for its newest execution.")]
Model = Annotated[
    str | None, Option(metavar="NAME", help="A [models] entry, `local`, or a name that the server knows.")
]
Meta = Annotated[list[str] | None, Option("--meta", metavar="K=V", help="Metadata. May be repeated.")]

Call = Annotated[str | None, Option(metavar="NAME", help="Which one, if several wait. `list` names them.")]
By = Annotated[str | None, Option(metavar="NAME", help="Who answers. By default, your user name.")]
Reason = Annotated[str, Option(metavar="TEXT", help="Kept in the record. After a rejection, the agent reads it.")]
AnyScope = Annotated[str | None, Option(metavar="NAME", help="Only this scope.")]
OneScope = Annotated[str | None, Option(metavar="NAME", help="Whose lessons.")]
Since = Annotated[str | None, Option(metavar="WHEN", help="An age such as 2h or 7d, or an ISO date.")]
