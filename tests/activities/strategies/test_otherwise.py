"""A pipeline routes a call that gave no result by the reason for that."""

import asyncio

import pytest
from pydantic import BaseModel

from latchwork import END, DeclarationError, Pipeline, Refused, stage, tool
from latchwork.replay.replay import replay
from tests.support.identical import export_of
from tests.support.plans import until_ended

REASONS = ("rejected", "expired", "refused", "failed")


class Job(BaseModel):
    how: list[str]
    went: str = "on"


def routed(reasons=REASONS, **options):
    @tool.write(approval=True, auto_approve=lambda how: how != "ask", **options)
    def act(how: str) -> str:
        """Act."""
        if how == "break":
            raise ConnectionError
        return "done"

    @act.precondition
    def check(how: str) -> None:
        if how == "refuse":
            raise Refused("No.")

    def arrive(at):
        return lambda: {"went": at}

    otherwise = {reason: f"on_{reason}" for reason in reasons}
    first = stage.each(act, over=lambda how: [{"how": it} for it in how], otherwise=otherwise)
    stages = {"act": first} | {f"on_{reason}": arrive(reason) for reason in reasons}
    return Pipeline("routed", Job, stages, dict.fromkeys(stages, END), output="went")


async def test_each_reason_has_its_own_stage(latchwork, latchwork_workbench):
    await latchwork.serve(pipeline := routed())
    hows = (["ask"], ["refuse"], ["break"], ["refuse", "break"], ["work"])

    runs = await asyncio.gather(*(latchwork.run(pipeline, {"how": how}) for how in hows))
    await runs[0].reject()

    assert [run.output for run in runs] == ["rejected", "refused", "failed", "failed", "on"]
    report = await replay(await export_of(latchwork, runs[0]), [pipeline], latchwork_workbench)
    assert report.identical, report


async def test_an_expiry_is_no_rejection_and_a_reason_without_a_stage_fails(latchwork):
    pipeline = routed(("expired", "rejected"), expires=0.2)

    expired = await until_ended(latchwork, await latchwork.start(pipeline, {"how": ["ask"]}))
    refused = await latchwork.run(pipeline, {"how": ["refuse"]})

    assert (expired.output, refused.stop.reason) == ("expired", "stage_failed")


def test_the_routes_are_drawn_and_checked():
    assert '-->|"expired"|' in routed().mermaid()
    with pytest.raises(DeclarationError, match="'rejected'"):
        routed(("rejcted",))
    act = routed().tools["act"]
    with pytest.raises(DeclarationError, match="Give a stage's name"):
        stage.call(act, given="how", otherwise=["a"])
    stages = {"act": stage.call(act, given="how", otherwise={"failed": "nowhere"})}
    with pytest.raises(DeclarationError, match="'nowhere', which does not exist"):
        Pipeline("lost", Job, stages, {"act": END})
