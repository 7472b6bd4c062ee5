"""The kinds of failure that hardwon itself reports, and the groups that other code acts on.

A failure's `type` is one of these, or else the class name of an exception. The values are stored, so they never change.
"""

from __future__ import annotations

from enum import StrEnum
from typing import Final


class FailureKind(StrEnum):
    # A model's provider.
    BAD_KEY = "BadKey"
    QUOTA_EXHAUSTED = "QuotaExhausted"
    UNKNOWN_MODEL = "UnknownModel"
    MODEL_NOT_CONFIGURED = "ModelNotConfigured"
    MODEL_REJECTED = "ModelRejected"
    UNSUPPORTED_FILE = "UnsupportedFile"
    CONTEXT_OVERFLOW = "ContextOverflow"
    RATE_LIMITED = "RateLimited"
    PROVIDER_ERROR = "ProviderError"
    PROVIDER_DOWN = "ProviderDown"
    CONNECTION_FAILED = "ConnectionFailed"
    MODEL_TIMEOUT = "ModelTimeout"
    BROKEN_REPLY = "BrokenReply"

    # A model's reply.
    MODEL_REFUSED = "ModelRefused"
    REPLY_CUT_OFF = "ReplyCutOff"
    EMPTY_REPLY = "EmptyReply"
    MALFORMED_REPLY = "MalformedReply"
    TOO_MANY_CALLS = "TooManyCalls"
    INVALID_OUTPUT = "InvalidOutput"
    COPIED_FROM_LESSON = "CopiedFromLesson"  # only in runs of release 0.1, which dropped such a reply

    # A tool call.
    UNKNOWN_TOOL = "UnknownTool"
    BAD_ARGUMENTS = "BadArguments"
    TOOL_MISSING = "ToolMissing"
    TOOL_TIMEOUT = "ToolTimeout"
    OUTCOME_UNKNOWN = "OutcomeUnknown"
    REPEAT_REFUSED = "RepeatRefused"
    ARGUMENTS_CORRECTED = "ArgumentsCorrected"
    COPIED_VALUE = "CopiedValue"
    BAD_RESULT = "BadResult"
    RESULT_TOO_LARGE = "ResultTooLarge"
    TOO_DEEP = "TooDeep"

    # A step.
    PROMPT_ERROR = "PromptError"
    MAX_TURNS_EXCEEDED = "MaxTurnsExceeded"
    AGENT_STUCK = "AgentStuck"
    REVIEW_REJECTED = "ReviewRejected"
    APPROVAL_REJECTED = "ApprovalRejected"
    APPROVAL_TIMED_OUT = "ApprovalTimedOut"
    WAIT_TIMED_OUT = "WaitTimedOut"
    QUESTION_DECLINED = "QuestionDeclined"

    # A run.
    BAD_INPUT = "BadInput"
    CHAIN_MISSING = "ChainMissing"
    BAD_ANSWER = "BadAnswer"
    BUDGET_EXCEEDED = "BudgetExceeded"
    CANCELLED = "Cancelled"
    TERMINATED = "Terminated"
    ABANDONED = "Abandoned"
    QUEUED = "Queued"
    ANSWERED = "Answered"
    TIMED_OUT = "TimedOut"
    LOST = "Lost"
    ACTIVITY_ERROR = "ActivityError"

    # An attempt, which is then made again.
    INTERRUPTED = "Interrupted"
    PAUSED = "Paused"
    WRONG_STORE = "WrongStore"
    NEEDS_ANOTHER_WORKER = "NeedsAnotherWorker"

    # Not a failure: the type under which a person's lesson is stored.
    TAUGHT = "Taught"

    def __repr__(self) -> str:
        """Be the same as the plain text, since `ids.digest` hashes this into cluster ids."""
        return repr(self.value)


SETUP_FAULTS: Final = frozenset(
    {FailureKind.BAD_KEY, FailureKind.QUOTA_EXHAUSTED, FailureKind.UNKNOWN_MODEL, FailureKind.MODEL_NOT_CONFIGURED}
)
"""Every run would meet these, until someone changes a setting."""

OUTAGES: Final = frozenset(
    {
        FailureKind.RATE_LIMITED,
        FailureKind.PROVIDER_ERROR,
        FailureKind.PROVIDER_DOWN,
        FailureKind.CONNECTION_FAILED,
        FailureKind.MODEL_TIMEOUT,
        FailureKind.BROKEN_REPLY,
    }
)
"""The provider is in trouble, and the same call may work later."""

UNUSABLE_REPLIES: Final = frozenset(
    {
        FailureKind.REPLY_CUT_OFF,
        FailureKind.EMPTY_REPLY,
        FailureKind.MALFORMED_REPLY,
        FailureKind.TOO_MANY_CALLS,
        FailureKind.INVALID_OUTPUT,
    }
)
"""The model had to be asked again."""
