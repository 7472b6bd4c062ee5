"""The page that draws a run as a diagram: its steps, the sources of their lessons, and their failures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import Response

from hardwon.core import ids
from hardwon.core.records import Lesson, ToolCall
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.learning.extract import failures_in
from hardwon.ui.pages.run import heading
from hardwon.ui.site import Site
from hardwon.util.formatting import count
from hardwon.views.failure_points import failures_inside, tolerated_failures
from hardwon.views.listing import need_tree
from hardwon.views.status import RunState

WIDTH, HEIGHT = 280, 56
_GAP_ACROSS, _GAP_DOWN = 110, 34
_BESIDE_A_STEP = 4
_BESIDE_THE_RUN = 8
"""The most boxes in a side column, beside one step and beside the run itself."""
_LEFT, _MIDDLE, _RIGHT = range(3)


@dataclass(frozen=True)
class Box:
    column: int
    row: int
    kind: str
    title: str
    text: str
    link: str | None
    status: str = ""
    has_failures_inside: bool = False

    @property
    def x(self) -> int:
        return self.column * (WIDTH + _GAP_ACROSS)

    @property
    def y(self) -> int:
        return self.row * (HEIGHT + _GAP_DOWN)


@dataclass(frozen=True)
class Arrow:
    path: str
    tone: str
    label: str
    x: float
    y: float


@dataclass
class Picture:
    boxes: list[Box] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)

    @property
    def size(self) -> tuple[int, int]:
        return 3 * WIDTH + 2 * _GAP_ACROSS, max(box.y for box in self.boxes) + HEIGHT

    def add(self, box: Box) -> Box:
        self.boxes.append(box)
        return box

    def across(self, left: Box, right: Box, tone: str, label: str) -> None:
        """Add an arrow from a box to one on its right."""
        (x, y), (to_x, to_y) = (left.x + WIDTH, left.y + HEIGHT / 2), (right.x, right.y + HEIGHT / 2)
        middle = (x + to_x) / 2
        path = f"M{x} {y}C{middle} {y} {middle} {to_y} {to_x} {to_y}"
        self.arrows.append(Arrow(path, tone, label if y == to_y else "", middle, y - 7))

    def down(self, first: Box, second: Box) -> None:
        """Add an arrow between two boxes of the middle column. It bends to the left if they are not neighbours."""
        between = (box for box in self.boxes if box.column == _MIDDLE and first.row < box.row < second.row)
        if first.row < second.row and not any(between):
            path = f"M{first.x + WIDTH / 2} {first.y + HEIGHT}V{second.y}"
        else:
            x, y, to_y = first.x, first.y + HEIGHT - 10, second.y + 10
            bend = x - min(80, 24 + 10 * abs(second.row - first.row))
            path = f"M{x} {y}C{bend} {y} {bend} {to_y} {x} {to_y}"
        self.arrows.append(Arrow(path, "flow", "", 0, 0))


async def page(site: Site, request: Request) -> Response:
    run, start = await site.find(request.path_params["id"])
    about, outline = await heading(site, request, run, start)

    async def work() -> Picture:
        return draw(await need_tree(run), outline.state, about["derived"])

    ended = bool(about["end"])
    key = "picture", run.execution, ended, len(about["derived"])
    picture = await site.cache.get(key, work, final=ended, version=start.redactions)
    return site.render(request, "picture", **about, picture=picture, width=WIDTH, height=HEIGHT)


def draw(tree: RunTree, state: RunState, derived_runs: list[str]) -> Picture:
    """Lay out the diagram. Items, reviews and sub-chains share the box of the top-level step that contains them."""
    start, picture = tree.start, Picture()
    status, link = state.status, f"/runs/{start.execution}"
    run = picture.add(Box(_MIDDLE, 0, "run", start.execution, start.request.head, link, status))
    if origin := start.derived_from:
        box = Box(_LEFT, 0, "origin", origin, "The run that this one starts from", f"/runs/{origin}")
        picture.across(picture.add(box), run, "flow", start.derivation or "")
    derived = [("origin", other, "A run that starts from this one", f"/runs/{other}") for other in derived_runs]
    for box in _beside(picture, _RIGHT, 0, derived, _BESIDE_THE_RUN, f"{link}#derived"):
        picture.across(run, box, "flow", "derived")

    by_top_step: dict[str, list[StepTree]] = {}
    for step in tree.steps:
        by_top_step.setdefault(step.frame.top_step, []).append(step)
    boxes, inside = {}, failures_inside(tolerated_failures(tree))
    for frame, steps in by_top_step.items():
        top, row = steps[0], max(box.row for box in picture.boxes) + 1
        ending = state.status_of(top.frame, top.end)
        summary = _step_summary(steps)
        if failed := inside[top.frame]:
            summary = f"{failed:,} failed · {summary}"
        address = f"{link}?at={frame}"
        boxes[frame] = box = Box(_MIDDLE, row, "step", top.begin.label, summary, address, ending, bool(failed))
        picture.add(box)
        for source in _beside(picture, _LEFT, row, _lessons(steps)):
            picture.across(source, box, "lesson", "taught")
        for failure in _beside(picture, _RIGHT, row, _failures(tree, steps)):
            picture.across(box, failure, "failure", "failed with")
    for frame, box in boxes.items():
        for before in [boxes[other] for other in by_top_step[frame][0].begin.follows if other in boxes] or [run]:
            picture.down(before, box)
    return picture


_Content = tuple[str, str, str, str | None]
"""A box's kind, title, text and link."""


def _beside(
    picture: Picture,
    column: int,
    row: int,
    contents: Sequence[_Content],
    most: int = _BESIDE_A_STEP,
    link: str | None = None,
) -> list[Box]:
    """Add boxes to a side column from `row` down. If there are too many, the last box counts the rest."""
    if len(contents) > most:
        rest: _Content = ("more", f"and {len(contents) - most + 1:,} more", "", link)
        contents = [*contents[: most - 1], rest]
    return [picture.add(Box(column, row + offset, *content)) for offset, content in enumerate(contents)]


def _step_summary(steps: list[StepTree]) -> str:
    top, calls = steps[0], [call for step in steps for call in step.calls.values()]
    if top.end and (top.end.reused_from or top.end.status == "skipped"):
        return "reused" if top.end.reused_from else "skipped"
    tools = sum(isinstance(call, ToolCall) for call in calls)
    figures = {"item": top.begin.items, "model call": len(calls) - tools, "tool call": tools}
    return ", ".join(count(number, noun) for noun, number in figures.items() if number) or "no calls"


def _lessons(steps: list[StepTree]) -> list[_Content]:
    """Return a box for each lesson or approach that the steps were given. It links to the run that taught it."""
    given: list[Lesson] = [lesson for step in steps for lesson in step.begin.lessons]
    given += [
        call.lesson for step in steps for call in step.calls.values() if isinstance(call, ToolCall) and call.lesson
    ]
    sources = {lesson.cluster: (lesson.execution_id, lesson.lesson, lesson.cluster) for lesson in given}
    for approach in filter(None, (step.begin.approach for step in steps)):
        sources[approach.id] = approach.execution_id, f"What worked: {', '.join(approach.tools)}", ""
    return [
        (
            "lesson",
            run or "Written by a person",
            text,
            f"/runs/{run}" if ids.is_execution_id(run) else f"/failures/{id}",
        )
        for run, text, id in sources.values()
    ]


def _failures(tree: RunTree, steps: list[StepTree]) -> list[_Content]:
    """Return a box for each cluster of the steps' failures, the most frequent first."""
    found = [failure for step in steps for failure in failures_in(step.within(tree.start), step)]
    first = {one.fault.cluster: one.failure for one in reversed(found)}
    return [
        ("failure", first[id].type + (f" × {times:,}" if times > 1 else ""), first[id].message, f"/failures/{id}")
        for id, times in Counter(one.fault.cluster for one in found).most_common()
    ]
