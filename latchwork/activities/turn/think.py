"""An agent's turn: code's move if it has one, else the model's, within a context that fits."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from latchwork.activities import window
from latchwork.activities.outgoing import Origin
from latchwork.activities.question import Question
from latchwork.activities.standing import Grant, HookFailed, Standing
from latchwork.activities.streaming import LiveText
from latchwork.activities.turn import assembly, compaction, exchange, moves
from latchwork.activities.turn.epochs import Epoch, current_epoch, due_epoch
from latchwork.activities.turn.menu import Menu, menu_for
from latchwork.activities.turn.shortlist import most_relevant
from latchwork.agents.errors import WrongAnswer
from latchwork.agents.scripted import Transcript, as_message
from latchwork.gateway import Model, Reply, Request
from latchwork.machine.events import Decided
from latchwork.store.ledger import Ledger
from latchwork.text import as_text
from latchwork.transcript import Message


async def think(standing: Standing, grant: Grant, menu: Menu | None = None) -> Decided:
    menu, epoch = menu or await menu_for(standing, grant), await current_epoch(standing)
    if "next" in standing.agent.hooks and (decided := await _code_moves(standing, epoch, menu)):
        return decided

    menu = await most_relevant(standing, grant, menu)
    model = exchange.model_due(standing, "reasoning")
    epoch = await due_epoch(standing, epoch, model, menu)
    question = _question(standing, epoch, model, menu)
    if compaction.is_due(question):
        return await compaction.compact(question, epoch)

    await exchange.begin(question, epoch)
    answer = await question.ask()
    move = None
    if isinstance(answer, Reply):
        move = await moves.judge(standing, answer.outcome, answer.message, question.transcript)
    return await exchange.conclude(question, answer, partial(_record, question, epoch, menu, move))


def transcript_of(standing: Standing, epoch: Epoch, tools: Sequence[str]) -> Transcript:
    run = standing.run
    visible = assembly.in_view(epoch.row, epoch.since).items()
    # Code can move before the first request, and must not be shown an earlier run's instructions.
    instructions = epoch.row.instructions if epoch.instructed else standing.pinned.instructions
    return Transcript(
        instructions=instructions or "",
        tools=tools,
        messages=epoch.messages,
        goal=as_text(run.input),
        turn=run.turn + 1,
        results=[m for number, m in visible if m.role == "tool" and number >= run.goal],
    )


def request_for(standing: Standing, epoch: Epoch, model: Model, transcript: Transcript) -> Request:
    offered = tuple(transcript.tools)
    return Request(
        model,
        epoch.row.instructions,
        epoch.specs,
        assembly.for_the_wire(transcript.messages),
        window.output_room(window.size(standing, model), model),
        menu=offered if len(offered) < len(epoch.specs) else None,
        output_schema=standing.pinned.output,
    )


def _question(standing: Standing, epoch: Epoch, model: Model, menu: Menu) -> Question:
    run, transcript = standing.run, transcript_of(standing, epoch, tuple(menu.offered))
    request = request_for(standing, epoch, model, transcript)
    earlier = None if epoch.reason or run.sent_tokens is None else (run.sent_bytes, run.sent_tokens)
    origin = Origin(epoch.row.id, run.next_message)
    live = LiveText(standing)
    return Question(standing, "reasoning", request, transcript, earlier, origin, live, epoch.pages)


async def _record(
    question: Question,
    epoch: Epoch,
    menu: Menu,
    move: moves.Move | None,
    ledger: Ledger,
    reply: Reply,
) -> Decided:
    run = ledger.run
    unchanged = round(min(1, run.sent_bytes / question.size), 3)
    record = partial(
        question.account, ledger, reply, unchanged_prefix=unchanged, withheld=menu.held_back or None
    )
    run.model_failures, run.sent_bytes = 0, question.size
    run.sent_tokens = reply.tokens.input if reply.tokens and reply.tokens.input else None
    if reply.outcome == "cut_off" and question.shortfall:
        record()
        raise question.shortfall
    assert move, "Every reply is judged."
    return await moves.play(ledger, question.standing, menu, move, record)


async def _code_moves(standing: Standing, epoch: Epoch, menu: Menu) -> Decided | None:
    transcript = transcript_of(standing, epoch, list(menu.offered))
    if (chosen := await moves.ask_hook(standing, "next", transcript)) is None:
        return None
    move = await moves.judge(standing, *_as_reply(standing, chosen), transcript)
    return await moves.play_for_code(standing, menu, move, "next")


def _as_reply(standing: Standing, chosen: Any) -> tuple[str, Message]:
    try:
        message = as_message(chosen)
    except WrongAnswer as error:
        if standing.agent.output is None:
            raise HookFailed("next", error) from None
        message = Message("assistant", as_text(chosen))
    return "calls" if message.calls else "answer" if message.text.strip() else "empty", message
