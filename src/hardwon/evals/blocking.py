"""`hardwon.evaluate`, for scripts, tests and notebooks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Unpack

from hardwon.evals.datasets import Data
from hardwon.evals.design import EvalOptions
from hardwon.evals.progress import Progress
from hardwon.evals.report import EvalReport
from hardwon.evals.runner import Evaluation
from hardwon.runner.blocking import wait_in_thread
from hardwon.settings.loading import load_settings
from hardwon.tools.definition import AnyTool, LibraryTool, Lifespan
from hardwon.worker.services import Services


def evaluate(
    data: Data,
    *,
    tools: Iterable[AnyTool | LibraryTool] = (),
    lifespan: Lifespan | None = None,
    fresh: bool = False,
    **options: Unpack[EvalOptions],
) -> EvalReport:
    """Run the cases of a file or a list through each variant in this process, and compare the variants.

    After a crash, an interrupt or EvalPaused, the same call continues where the eval stopped.
    """
    with Progress() as progress:
        services = Services(load_settings(), progress.note)
        again = "make the same call again to go on."
        evaluation = Evaluation(services, again, progress.show, [*tools, *filter(None, [lifespan])])
        return wait_in_thread(evaluation.run(data, options, fresh=fresh))
