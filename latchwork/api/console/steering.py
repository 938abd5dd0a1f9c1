"""Handles the forms on a run's page, which steer, fork or review the run."""

from functools import partial

from fastapi import APIRouter, Response

from latchwork.agents.budget import Budget
from latchwork.api.console.pages import FormValues, Visit
from latchwork.api.console.runs import run_page
from latchwork.api.console.signing_in import CurrentVisit
from latchwork.api.routes import record, runs, waits
from latchwork.api.routes.parameters import Id
from latchwork.store.errors import Invalid, NotFound
from latchwork.store.runs import forking, notes, reviews
from latchwork.store.runs.steering import GivenOutcome

router = APIRouter()


@router.post("/runs/{id}/{form}")
async def steer(id: Id, form: Id, visit: CurrentVisit) -> Response:
    """Act on one of the forms of a run's page, and show the run that results."""
    if form not in ("cancel", "undo", "message", "resume", "release", "fork", "review", "end-wait"):
        raise NotFound(f"A run has no form named {form!r}.")
    return await visit.submit(form, partial(_act, visit, id, form), partial(run_page, visit, id))


async def _act(visit: Visit, id: str, form: str, submitted: FormValues) -> str:
    """Do what a form asks, and return the path of the run to show next."""
    viewer, backend = visit.viewer, visit.backend
    match form:
        case "cancel":
            await runs.cancel_run(id, viewer, backend)
        case "undo":
            id = (await runs.undo_run(id, viewer, backend)).id
        case "message":
            # A form that names no question answers none, even if the run has asked one since.
            note = notes.Note(text=submitted.get("text", ""), question=submitted.get("question"))
            await runs.send_message(id, note, viewer, backend)
        case "resume":
            await runs.resume_run(id, viewer, backend, _read_resumption(submitted))
        case "release":
            await runs.release_lock(id, submitted.get("call", ""), viewer, backend)
        case "fork":
            id = (await record.fork_run(id, viewer, backend, _read_fork(submitted))).id
        case "end-wait":
            wait = waits.WaitToEnd(call=submitted.get("call") or None)
            await waits.end_wait(id, viewer, backend, wait)
        case "review":
            await _review(visit, id, submitted)
    return f"/runs/{id}"


def _read_resumption(submitted: FormValues) -> runs.Resumption:
    outcomes = {
        call: GivenOutcome(happened=word == "yes", result=submitted.get(f"result.{call}") or None)
        for call, word in _group(submitted, "happened").items()
    }
    ceilings = {name: text or None for name, text in _group(submitted, "budget").items()}
    budget = Budget.model_validate(ceilings | {"per_tool": _group(submitted, "per_tool")})
    return runs.Resumption(budget=budget if ceilings else None, outcomes=outcomes)


def _read_fork(submitted: FormValues) -> forking.Fork:
    given = {
        key: submitted.get(key) or None for key in ("step", "message", "model", "instructions")
    }
    return forking.Fork.model_validate(given | {"dry_run": "dry_run" in submitted})


async def _review(visit: Visit, id: str, submitted: FormValues) -> None:
    if (word := submitted.get("verdict", "")) not in list(reviews.ReviewVerdict):
        raise Invalid("Accept the run or flag it.")
    verdict, note = reviews.ReviewVerdict(word), submitted.get("note", "").strip() or None
    await reviews.record(visit.backend.database, visit.viewer, id, verdict, note)


def _group(submitted: FormValues, prefix: str) -> dict[str, str]:
    """Return the values of the fields that are named `prefix.NAME`, by NAME."""
    parts = ((*key.partition("."), text) for key, text in submitted.items())
    return {name: text.strip() for first, _, name, text in parts if first == prefix}
