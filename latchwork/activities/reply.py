"""The activity for `ReplyWhileWaiting`, which answers a message that is sent to a waiting run.

A run cannot take another turn until all its calls have results, and an approval can take days. So
that the user is not ignored meanwhile, the model is asked for an *aside*: a reply in words, which
can call no tool and is not a turn. The message and the aside join the transcript before the run's
next turn.
"""

from dataclasses import replace

from latchwork.activities import guards
from latchwork.activities.context.epochs import current_epoch, next_epoch, with_pages_counted
from latchwork.activities.context.menu import menu_for
from latchwork.activities.context.shortlist import shortlisted
from latchwork.activities.model.model_call import ModelCall, ask_if_affordable
from latchwork.activities.model.outgoing import Origin
from latchwork.activities.runtime.admission import Queued, load_with_slot
from latchwork.activities.runtime.attempt import Attempt, Stopped
from latchwork.activities.runtime.loaded_run import Grant, LoadedRun
from latchwork.activities.turn.think import request_for, transcript_of
from latchwork.agents.hooks import recorder
from latchwork.gateway import Reply
from latchwork.machine import commands
from latchwork.machine.events import Decided
from latchwork.machine.waits import Wait
from latchwork.store import transcripts
from latchwork.store.rows import CallRow
from latchwork.store.runs import notes
from latchwork.store.transaction import RunTransaction, calls_of_turn
from latchwork.transcript import Message

STILL_WAITING = "This is still waiting for a person's decision. Your message will be read then."
"""What the user is told if the model cannot be asked, or gives no usable reply."""
_NOT_YET = "This is still waiting. Your message will be read when it goes on."
_OUTSIDE_WAITS = (Wait.TIMER, Wait.CALLBACK, Wait.PENDING_LOCK)
_WAITING_FOR_THE_WORLD = (
    "Not done yet: this call is waiting for its time to come, or for an outside system. Do not "
    "call any tool now. Reply to the user in words, and do not say that it was done."
)
_PENDING = (
    "Not done yet: this call is waiting for a person. Do not call any tool now. "
    "Reply to the user in words, and do not say that it was done."
)


async def reply(attempt: Attempt, _: commands.ReplyWhileWaiting) -> Decided:
    """Reply to the run's latest message, unless it has been replied to or read.

    Args:
        attempt: This attempt at the activity.
    """
    return await attempt.supervise(_reply(attempt), _report_stop)


async def _report_stop(_: RunTransaction, stop: Stopped) -> Decided:
    return Decided(stop=stop.reason)


async def _reply(attempt: Attempt) -> Decided:
    try:
        loaded_run = await load_with_slot(attempt)
    except Queued as queued:
        return Decided(retry_in=queued.seconds)
    asked = loaded_run.run.last_note
    if not loaded_run.run.awaits_reply:
        return Decided()
    recorder.note("aside", "", asked)
    model_call = await _model_call(loaded_run, await guards.admit(loaded_run))
    answer = await ask_if_affordable(model_call)
    async with attempt.transaction() as tx:
        is_unanswered = asked > tx.run.replied_through  # Another attempt may have replied.
        tx.run.replied_through = max(asked, tx.run.replied_through)
        is_shown = is_unanswered and isinstance(answer, Reply) and answer.outcome == "answer"
        if answer:
            model_call.account(tx, answer, status="aside" if is_shown else "unused", aside=True)
        if is_unanswered and not is_shown:
            for_person = all(
                call.wait not in _OUTSIDE_WAITS for call in await tx.calls(tx.run.turn)
            )
            tx.step("code", "status", STILL_WAITING if for_person else _NOT_YET, status="aside")
    return Decided()


async def _model_call(loaded_run: LoadedRun, grant: Grant) -> ModelCall:
    """Build the request: the conversation, the results so far and the unread messages."""
    run, pool = loaded_run.run, loaded_run.attempt.pool
    calls = await calls_of_turn(pool, run.id, run.turn)
    # The transcript has gaps where results are still to come, so it is read up to the first result.
    before_results = replace(run, next_message=calls[0].message if calls else run.next_message)
    model = loaded_run.model("reasoning")
    menu = shortlisted(loaded_run, grant, await menu_for(loaded_run, grant))
    epoch = await current_epoch(replace(loaded_run, run=before_results))
    # If code has made every move so far, no epoch holds the instructions yet.
    epoch = await next_epoch(loaded_run, epoch, model, menu)
    provisional = [await _result_so_far(loaded_run, call) for call in calls]
    said = [notes.as_message(step) for step in await notes.unread(pool, run)]
    epoch = replace(epoch, since=[*epoch.since, *provisional, *said])
    epoch = await with_pages_counted(loaded_run, epoch)
    transcript = replace(transcript_of(loaded_run, epoch, ()), purpose="aside")
    request = request_for(loaded_run, epoch, model, transcript)
    request = replace(request, menu=(), output_schema=None)
    origin = Origin(epoch.row.id, before_results.next_message, len(provisional) + len(said))
    # A new epoch is not stored for an aside, so the record cannot refer to it.
    stored = None if epoch.reason else origin
    return ModelCall(loaded_run, "reasoning", request, transcript, origin=stored, pages=epoch.pages)


async def _result_so_far(loaded_run: LoadedRun, call: CallRow) -> Message:
    """Return a call's result, or a placeholder that says that it is still waiting."""
    if not call.answered:
        text = _WAITING_FOR_THE_WORLD if call.wait in _OUTSIDE_WAITS else _PENDING
        return Message("tool", text, tool=call.tool, failed=True)
    pool = loaded_run.attempt.pool
    return (await transcripts.read(pool, call.run, call.message, call.message + 1))[0]
