"""The strategies by which an agent can decide its turns.

These classes hold only settings, and `activities/strategies` carries them out. A strategy changes
who proposes a call. The call still passes the same gates.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from latchwork.agents.tools.decorators import tool


class ReAct(BaseModel, frozen=True, extra="forbid"):
    """The default strategy: the model sees each result, and then chooses a call or answers."""

    kind: Literal["react"] = "react"


class PlanAndExecute(BaseModel, frozen=True, extra="forbid"):
    """A strategy in which the model writes a plan, and code carries it out.

    The model then answers from the results. This suits tasks with many calls that can be foreseen.

    Attributes:
        replans: How many new plans the model may write, after steps have failed.
        approve: Whether a person approves each plan first. Its calls still pass their own gates.
    """

    kind: Literal["plan"] = "plan"
    replans: NonNegativeInt = 2
    approve: bool = False


class Reflexion(BaseModel, frozen=True, extra="forbid"):
    """A strategy in which the model criticises its own attempt whenever `done` rejects an answer.

    The next attempt is given the critique. The agent must have a `done` hook.

    Attributes:
        attempts: How many answers the model may give before the run fails.
    """

    kind: Literal["reflexion"] = "reflexion"
    attempts: PositiveInt = 3


class LATS(BaseModel, frozen=True, extra="forbid"):
    """A strategy that searches a tree of possible moves before each mutation and before the answer.

    The name stands for Language Agent Tree Search. A branch's reads really run, and it ends at its
    first mutation or answer. The model scores each branch from 0 to 1, and only the best ending is
    carried out. Each branch costs two model calls.

    Attributes:
        width: How many different moves are tried from one point.
        depth: The most moves in one branch.
        expansions: The most moves that one search tries in all.
        good_enough: The score at which an ending is accepted without searching further.
    """

    kind: Literal["lats"] = "lats"
    width: PositiveInt = 3
    depth: PositiveInt = 5
    expansions: PositiveInt = 12
    good_enough: float = Field(0.9, gt=0, le=1)


class CallerProposes(BaseModel, frozen=True, extra="forbid"):
    """The strategy of every `Toolset`, in which a run makes the one call that its caller proposed.

    Attributes:
        trust_mcp_clients: Whether calls that come over MCP count as trusted.
    """

    kind: Literal["toolset"] = "toolset"
    trust_mcp_clients: bool = False


Strategy = Annotated[
    ReAct | PlanAndExecute | Reflexion | LATS | CallerProposes, Field(discriminator="kind")
]


# One call in a plan. The model is sent this class's schema, so a docstring would change requests.
class PlanStep(BaseModel):
    __stored_as__ = "latchwork.agents.strategies:PlanStep"

    id: str = Field(pattern=r"^\w{1,40}$")
    tool: str
    arguments: dict[str, Any] = Field(
        default_factory=dict,
        description='A value "$ID" or "$ID.FIELD" stands for the result of an earlier step.',
    )
    after: list[str] = Field(default_factory=list, description="Steps that must succeed first.")


@tool.write(approval=True, summary="Carry out this plan: {steps}")
def approve_plan(steps: list[PlanStep]) -> str:
    """Ask a person to approve a plan."""
    return "The plan was approved."
