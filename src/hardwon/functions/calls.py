"""A call that a chain's function makes, and the exceptions that the function can get in place of a result."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hardwon.core import ids
from hardwon.core.chain import Step
from hardwon.core.files import File
from hardwon.core.records import Failure
from hardwon.core.result import ErrorInfo
from hardwon.errors import HardwonError

_LIMITS = {"max_turns", "timeout", "approval_timeout"}
"""The keys that only limit a call. They may change while a run is in flight."""


class StepFailed(HardwonError):
    """Raised in a chain's function when one of its calls failed. `error` has the failure's `type` and `message`."""

    def __init__(self, step: str, failure: Failure) -> None:
        super().__init__(step, failure)
        self.step = step
        self.failure = failure
        self.error = ErrorInfo(failure.type, failure.message)

    def __str__(self) -> str:
        return f"Step {self.step} failed: {self.error.type}: {self.error.message}"


class WaitTimedOut(StepFailed):
    """Raised in a chain's function when `run.wait` or `run.ask` got nothing before its timeout."""


class ChainChanged(HardwonError):
    """The error of a run whose function no longer makes the calls that are in the run's journal."""


@dataclass(eq=False)
class Call:
    """One call of an agent, a tool or a chain, or one wait."""

    step: Step
    """The call as a step, without its prompt and its arguments."""
    text: str
    """An agent's prompt, a chain's request, a question, or the name of an event."""
    arguments: dict[str, Any]
    """A tool's arguments, or a chain's inputs."""
    files: Sequence[File] = ()

    @property
    def what(self) -> str:
        """The call's kind and name, such as "agent extract"."""
        return f"{self.step.shape} {self.step.name}"

    @cached_property
    def digest(self) -> str:
        """A digest that is equal for two calls which ask for the same thing."""
        keys = self.step.model_dump(mode="json", exclude_defaults=True, exclude=_LIMITS)
        files = [hashlib.sha256(file.data).hexdigest() for file in self.files]
        return ids.digest(json.dumps([keys, self.text, self.arguments, files], sort_keys=True))
