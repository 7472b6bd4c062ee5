"""The form that forks a run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from hardwon.client.inputs import ForkOptions
from hardwon.core.chain import Step
from hardwon.core.position import ROOT
from hardwon.core.records import RunStart, StepBegin, ToolCall
from hardwon.errors import UsageError
from hardwon.journal.journal import RunJournal
from hardwon.ui import inputs
from hardwon.ui.pages.run import heading
from hardwon.ui.site import Site
from hardwon.util.text import printable

_LONGEST_RESULT = 100_000


@dataclass(frozen=True)
class Point:
    step: Step
    turn: int | None
    call: int | None
    made: ToolCall | None
    """The call whose result may be replaced."""
    result: str

    @property
    def texts(self) -> dict[str, str]:
        """What the form offers for editing, as it is now."""
        texts = {} if self.step.tool else {"prompt": self.step.prompt or ""}
        texts |= {} if self.step.tool or self.step.chain else {"system": self.step.system}
        return texts | ({"result": self.result} if self.made else {})


async def page(site: Site, request: Request) -> Response:
    run, began = await site.find(request.path_params["id"])
    about, _ = await heading(site, run, began)
    if about["end"] is None:
        raise UsageError(f"{run.execution} has not ended, so it cannot be forked. Wait for it, or cancel it.")
    return site.render(request, "fork", **about, point=await _point(run, began, request.query_params))


async def start(site: Site, request: Request) -> Response:
    form, (run, began) = await inputs.form(request), await site.find(request.path_params["id"])
    point = await _point(run, began, form)
    changed = {
        name: form[name] for name, was in point.texts.items() if form.get(name, was) not in (was, printable(was))
    }
    options = ForkOptions(
        turn=point.turn if point.step.shape == "agent" else None,
        call=point.call if "result" in changed else None,
        prompt=changed.get("prompt"),
        system=changed.get("system"),
        result=changed.get("result"),
        model=form.get("model", "").strip() or None,
        chain=form.get("chain", "").strip() or None,
        repeat="repeat" in form,
    )
    return RedirectResponse(f"/runs/{await site.steering.fork(run.execution, point.step.name, options)}", 303)


async def _point(run: RunJournal, began: RunStart, values: Mapping[str, str]) -> Point:
    names = [step.name for step in began.chain.steps]
    index = names.index(inputs.choice(values, "step", names) or names[0])
    frame, turn, call = ROOT.step(index), inputs.number(values, "turn"), inputs.number(values, "call")
    made = None
    if turn and call and (begin := await run.get(frame.begin, StepBegin)):
        made = await run.get(frame.tool_call(begin.asked_at + turn - 1, call - 1), ToolCall)
    if call and made is None:
        raise UsageError(f"Step {names[index]} has no such tool call. Choose one in the run's tree.")
    if made and made.output.size > _LONGEST_RESULT:
        raise UsageError("That result is too long to edit here. Give the new one to `hardwon fork --result`.")
    return Point(began.chain.steps[index], turn, call, made, await run.text(made.output) if made else "")
