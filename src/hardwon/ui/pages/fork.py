"""The form that forks a run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from hardwon.client.inputs import ForkOptions
from hardwon.core.chain import Step
from hardwon.core.position import ROOT, Position
from hardwon.core.records import RunStart, StepBegin, ToolCall
from hardwon.errors import UsageError
from hardwon.journal.counting import turn_index
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import read_tree
from hardwon.ui import inputs
from hardwon.ui.details import fork_point
from hardwon.ui.pages.run import heading
from hardwon.ui.site import Site
from hardwon.util.text import printable
from hardwon.views.failure_points import run_failure
from hardwon.views.listing import need_tree

_LONGEST_RESULT = 100_000


@dataclass(frozen=True)
class ForkPoint:
    """Where a fork starts: a step, and optionally one of its turns and tool calls."""

    step: Step
    turn: int | None
    call: int | None
    tool_call: ToolCall | None
    """The call whose result may be replaced."""
    result: str

    @property
    def texts(self) -> dict[str, str]:
        """The current value of each text that the form lets a person edit."""
        if self.step.function or self.step.shape == "wait":
            return {}
        texts = {} if self.step.tool else {"prompt": self.step.prompt or ""}
        texts |= {} if self.step.tool or self.step.chain else {"system": self.step.system}
        return texts | ({"result": self.result} if self.tool_call else {})


async def page(site: Site, request: Request) -> Response:
    run, run_start = await site.find(request.path_params["id"])
    about, outline = await heading(site, request, run, run_start)
    if about["end"] is None:
        raise UsageError(f"{run.execution} has not ended, so it cannot be forked. Wait for it, or cancel it.")
    values = dict(request.query_params)
    if not values.get("step") and about["end"].status == "failed" and (failed := run_failure(await need_tree(run))):
        values["step"] = str((await fork_point(run, failed.position.frame, None))["step"])
    steps = run_start.chain.steps
    reached = [step.name for index, step in enumerate(steps) if ROOT.step(index).begin in outline.stored]
    reached = reached or [steps[0].name]
    point = await _point(run, run_start, values | {"step": values.get("step") or reached[0]})
    if point.step in steps and point.step.name not in reached:
        raise UsageError(f"This run never reached step {point.step.name}. Fork it at {reached[-1]} or an earlier step.")
    return site.render(request, "fork", **about, point=point, reached=reached)


async def start(site: Site, request: Request) -> Response:
    """Start a fork with the fields that were changed, and redirect to its page."""
    form, (run, run_start) = await inputs.form(request), await site.find(request.path_params["id"])
    point = await _point(run, run_start, form)
    changed = {
        name: form[name]
        for name, current in point.texts.items()
        if form.get(name, current) not in (current, printable(current))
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
    return RedirectResponse(f"/runs/{await site.actions.fork(run.execution, point.step.name, options)}", 303)


async def _point(run: RunJournal, run_start: RunStart, values: Mapping[str, str]) -> ForkPoint:
    """Read the fork point from the `step`, `turn` and `call` of a query or a form."""
    frame, step = await _step(run, run_start, values)
    turn, call = inputs.number(values, "turn"), inputs.number(values, "call")
    tool_call = None
    if turn and call and (begin := await run.get(frame.begin, StepBegin)):
        tool_call = await run.get(frame.tool_call(turn_index(turn, begin), call - 1), ToolCall)
    if call and tool_call is None:
        raise UsageError(f"Step {step.name} has no such tool call. Choose one in the run's tree.")
    if tool_call and tool_call.output.size > _LONGEST_RESULT:
        raise UsageError("That result is too long to edit here. Give the new one to `hardwon fork --result`.")
    return ForkPoint(step, turn, call, tool_call, await run.text(tool_call.output) if tool_call else "")


async def _step(run: RunJournal, run_start: RunStart, values: Mapping[str, str]) -> tuple[Position, Step]:
    """Return the frame and the step that `values` names. A call that a chain's function made counts as a step."""
    if run_start.chain.steps[0].function and (tree := await read_tree(run)):
        for call in tree.steps:
            if call.frame.is_top_call and call.begin.label == values.get("step"):
                prompt = await run.text(call.begin.task)
                return call.frame, call.begin.step.model_copy(update={"name": call.begin.label, "prompt": prompt})
    names = [step.name for step in run_start.chain.steps]
    index = names.index(inputs.choice(values, "step", names) or names[0])
    return ROOT.step(index), run_start.chain.steps[index]
