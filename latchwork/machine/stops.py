"""Every reason for which a run stops without an answer, in one table.

A run that *halts* keeps its state and can be resumed. A run that *ends* is over. The code that
finds a problem only names the reason, and this table says which of the two follows. The manual's
page of stop reasons is generated from it.

Runs, exports and Temporal histories store the names, so a name must never change.
"""

from enum import StrEnum
from typing import Literal, Self

StopStatus = Literal["halted", "failed", "cancelled"]


class StopReason(StrEnum):
    """Why a run has halted or has ended without an answer.

    Attributes:
        status: The status that the run gets.
        meaning: What has happened, as a sentence for the manual.
        advice: What an operator should do about it.
    """

    status: StopStatus
    meaning: str
    advice: str

    def __new__(
        cls, name: str, status: StopStatus = "failed", meaning: str = "", advice: str = ""
    ) -> Self:
        reason = str.__new__(cls, name)
        reason._value_ = name
        reason.status, reason.meaning, reason.advice = status, meaning, advice
        return reason

    # fmt: off
    BUDGET = (
        "budget", "halted", "The run reached one of its budget's ceilings.",
        "Resume it with a higher ceiling.",
    )
    SPEND_CAP = (
        "spend_cap", "halted", "A daily or monthly spending cap is used up.",
        "Resume the run once the cap has room.",
    )
    UNKNOWN_OUTCOME = (
        "unknown_outcome", "halted", "An irreversible call may or may not have taken effect.",
        "Find out which, and resume the run with `outcomes`.",
    )
    UNAUTHORIZED = (
        "unauthorized", "halted",
        "The run's principal was revoked, lost `run`, has an expired key or has not signed in for "
        "too long, or the `permissions` hook raised.",
        "Give the permission back, rotate the key, have them sign in again or fix the hook. Then "
        "resume.",
    )
    SUSPENDED = (
        "suspended", "halted", "The run's tenant is suspended.",
        "Resume the tenant. The run then resumes by itself.",
    )
    PROVIDER_UNAVAILABLE = (
        "provider_unavailable", "halted",
        "The model's provider kept failing, or no longer knows the model.",
        "Wait for the outage to end, or deploy another model. Then resume.",
    )
    PROVIDER_DENIED = (
        "provider_denied", "halted", "The provider refused the key, the account or the region.",
        "Fix what it refused, and resume.",
    )
    MODEL_CHANGED = (
        "model_changed", "halted", "Another version of the model answered than before.",
        "Resume the run to accept the new version.",
    )
    STUCK = (
        "stuck", "halted", "The model kept repeating calls that brought nothing new.",
        "Send a message that helps, and resume.",
    )
    CONTEXT = (
        "context", "halted", "The conversation does not fit the model's context window.",
        "Make room as the detail says, and resume.",
    )
    FAULT = (
        "fault", "halted", "One of the agent's hooks raised, or a worker failed five times.",
        "Read the step's traceback, fix the cause and resume.",
    )
    UNSERVED = (
        "unserved", "halted", "The deployed version of the application lacks the run's agent.",
        "Deploy the agent. The run then resumes by itself.",
    )
    CODE_CHANGED = (
        "code_changed", "halted", "The deployed code does not fit the run.",
        "Roll back or fix the deploy. The run then resumes by itself.",
    )
    WORKFLOW_LOST = (
        "workflow_lost", "halted",
        "The run's Temporal workflow, or its parent's, was terminated, reset or deleted, timed "
        "out or failed. Started mutations are now `unknown`, and pending approvals are closed.",
        "Resume. A new workflow goes on from the rows, and asks for those approvals again.",
    )
    RESTORED = (
        "restored", "halted", "The database was restored from a backup.",
        "Find out what the run did after the backup, then resume or cancel it.",
    )
    CANCELLED = (
        "cancelled", "cancelled", "Someone cancelled the run or its parent.",
        "If need be, `undo` its writes.",
    )
    ABANDONED = (
        "abandoned", "failed", "Nobody attended to the run within its agent's `lifetime`.",
        "Start it again.",
    )
    INVALID_INPUT = (
        "invalid_input", "failed", "The input does not fit the agent.",
        "Correct the input.",
    )
    MODEL_ERROR = (
        "model_error", "failed", "The provider rejected the request, and would do so again.",
        "Correct the model's settings or the input.",
    )
    GAVE_UP = (
        "gave_up", "failed", "The model called `give_up`.",
        "Read its steps, and `fork` it with a hint.",
    )
    REFUSAL = (
        "refusal", "failed", "The model refused to reply.",
        "Read its steps, and `fork` it with a hint.",
    )
    EMPTY = (
        "empty", "failed", "The model's reply was empty.",
        "Read its steps, and `fork` it with a hint.",
    )
    CUT_OFF = (
        "cut_off", "failed", "The model's reply was too long.",
        "Raise the model's `max_output`.",
    )
    INVALID_OUTPUT = (
        "invalid_output", "failed", "The answers kept failing the agent's `output` schema.",
        "Improve the instructions or loosen the schema.",
    )
    NOT_DONE = (
        "not_done", "failed", "The answers kept failing the agent's `done` check.",
        "Improve the instructions or correct the check.",
    )
    STAGE_FAILED = (
        "stage_failed", "failed", "A stage of a pipeline failed.",
        "Read the step that failed.",
    )
    PLAN_FAILED = (
        "plan_failed", "failed", "A plan could not be carried out.",
        "Read the step that failed.",
    )
    NOT_UNDONE = (
        "not_undone", "failed", "An undo did not reverse every write.",
        "Run `undo` again, or reverse the rest by hand.",
    )
    # fmt: on


FIXED_BY_A_DEPLOY = (StopReason.UNSERVED, StopReason.CODE_CHANGED)
"""A run that has halted for one of these reasons resumes by itself after the next deploy."""
