"""The scorer `judge:FILE`. A model grades each answer by a rubric, in a run of its own that is journaled as any is."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path

from hardwon.activities import snapshot
from hardwon.activities.snapshot import Snapshot
from hardwon.agent import prompts
from hardwon.client.inputs import build_input
from hardwon.core import ids
from hardwon.core.inputs import RunInput
from hardwon.core.result import Result
from hardwon.errors import UsageError
from hardwon.evals.cases import Case
from hardwon.evals.scorers import Score
from hardwon.settings.loading import Settings
from hardwon.util.text import shorten, well_formed

PREFIX = "judge:"
MOST_RUBRIC_BYTES = 100_000

_VERDICT = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "score": {"type": "number", "minimum": 0, "maximum": 1}},
    "required": ["reason", "score"],
    "additionalProperties": False,
}
# The rubric is an input, so that it is never read as a template.
_STEP = {"name": "judge", "system": "{{ inputs.instructions }}", "output_schema": _VERDICT, "max_turns": 3}


@dataclass(frozen=True)
class Judge:
    name: str
    input: RunInput
    """The input that all of the judge's runs share."""
    resolved: Snapshot

    @property
    def code(self) -> str:
        """A digest of the rubric and the model. If it changes, a paused eval's answers are judged again."""
        return ids.digest(self.input.digest(), sorted(model.name for model in self.resolved.models.values()))

    def input_for(self, case: Case, answer: str, judged: RunInput) -> RunInput:
        """Return the input of the run that grades an answer. As a JSON string, the answer cannot pose as the rest."""
        expected = {} if case.expected is None else {"expected": case.expected}
        request = json.dumps({"request": case.request, **expected, "answer": answer}, ensure_ascii=False)
        return self.input.model_copy(update={"request": request, "scope": judged.scope})

    @staticmethod
    def score_of(result: Result) -> Score | None:
        """Return the score that a run of the judge gave, or None if it gave none."""
        return Score.of((result.output["score"], result.output["reason"])) if result.status == "completed" else None


def load(scorer: str, model: str | None, settings: Settings) -> Judge:
    """Return the judge that `judge:FILE` names. Raises UsageError for a mistake in its rubric or model."""
    path = Path(os.path.expanduser(scorer.removeprefix(PREFIX)))
    given = build_input(
        "-",
        {
            "chain": {"name": "judge", "inputs": {"instructions": None}, "steps": [_STEP]},
            "inputs": {"instructions": prompts.render("judge", rubric=_read_rubric(path))},
            "model": model or settings.model,
            "lessons": False,
            "learn": False,
        },
    )
    return Judge(PREFIX + shorten(well_formed(path.name), 60), given, snapshot.of_input(given, settings, {}))


def _read_rubric(path: Path) -> str:
    shown = well_formed(str(path))
    try:
        with path.open("rb") as file:
            data = file.read(MOST_RUBRIC_BYTES + 1)
        if len(data) > MOST_RUBRIC_BYTES:
            raise UsageError(f"The rubric {shown} is over the limit of {MOST_RUBRIC_BYTES:,} bytes. Shorten it.")
        rubric = data.decode("utf-8-sig").replace("\r\n", "\n").strip()
    except OSError as error:
        raise UsageError(f"The rubric {shown} cannot be read: {error.strerror}. Write --scorer judge:FILE.") from None
    except UnicodeDecodeError:
        raise UsageError(f"The rubric {shown} is not UTF-8 text. Save it as UTF-8.") from None
    if not rubric:
        raise UsageError(f"The rubric {shown} is empty. Say in it what makes an answer good.")
    return rubric
