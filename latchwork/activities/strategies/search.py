"""The LATS strategy (Language Agent Tree Search): the model explores before it changes anything.

Each *branch* of the tree is one reply of the model, which was shown only the branches above it. If
the reply only reads, its calls really run, as a turn, and the branch can have children. If it is a
mutation or an answer, it is only stored in the tree, and the branch ends there.

Each `decide` does one of three things:

- It *expands* the most promising branch, by asking the model for another reply there.
- It *scores* the newest branch, by asking the model how likely it is to succeed.
- It *commits* to the best branch, whose mutation or answer is then applied. That branch's messages
  join the *trunk*, which every later branch sees, and a new search starts from the real result.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic import BaseModel, Field

from latchwork import feedback
from latchwork.activities.context import exchange
from latchwork.activities.context.epochs import Epoch, current_epoch, next_epoch
from latchwork.activities.context.menu import Menu, menu_for
from latchwork.activities.context.shortlist import most_relevant
from latchwork.activities.model.model_call import ModelCall
from latchwork.activities.model.outgoing import Origin
from latchwork.activities.runtime.loaded_run import Grant, LoadedRun
from latchwork.activities.strategies import history, structured
from latchwork.activities.turn import moves, think
from latchwork.agents.scripted import Transcript
from latchwork.agents.strategies import LATS
from latchwork.agents.values.shapes import JsonShape
from latchwork.gateway import Reply
from latchwork.machine.call import Effect
from latchwork.machine.events import Decided
from latchwork.machine.stops import StopReason
from latchwork.store import transcripts
from latchwork.store.transaction import RunTransaction
from latchwork.text import shorten
from latchwork.transcript import Message

_EXPLORATION = 0.5
"""The constant in the UCT formula. A higher one favours branches that have been visited less."""
_MAX_REFLECTIONS = 5
"""How many of the latest reflections the model is shown."""
_READS_WITH_EFFECTS = ("ask_user", "give_up", "discard_result", "wait_until")
"""These built-in tools count as reads, but what they do would reach beyond one branch."""
_VALUE = (
    "Judge how likely this line of work is to complete the task correctly, from 0 to 1. Its last "
    "call or answer may only be proposed. If the score is low, say what to learn from it."
)


# What the scoring model must reply. A docstring would be sent to it as part of the schema.
class Value(BaseModel):
    score: float = Field(ge=0, le=1)
    reflection: str = ""


_SHAPE = JsonShape(Value, "A value")


class _Branch(BaseModel):
    """One reply of the model in the search tree.

    Attributes:
        parent: The index of the branch that it continues. It is None for the root.
        messages: The numbers in the run's transcript of its reads and their results.
        move: The mutation or answer at which it ends, which has not been applied.
        said: The reply in short, so that the model can be told not to repeat it.
        value: Its own score, once it has one.
        total: The sum of its own score and those of the branches below it.
        visits: The number of scores in that sum.
    """

    parent: int | None = None
    messages: list[int] = Field(default_factory=list)
    move: dict[str, Any] | None = None
    said: str = ""
    value: float | None = None
    total: float = 0
    visits: int = 0


class _Tree(BaseModel):
    """The search so far, which is stored as the run's memo. A branch is named by its index.

    Attributes:
        trunk: The numbers of the messages that every branch sees.
        seen: The number of the first message that is not yet in the trunk or in a branch.
        branches: The branches, in the order in which they were made. The first is an empty root.
        reflections: What the model said to learn from the branches that scored low.
    """

    trunk: list[int] = Field(default_factory=list)
    seen: int = 0
    branches: list[_Branch] = Field(default_factory=lambda: [_Branch(value=0)])
    reflections: list[str] = Field(default_factory=list)

    def path(self, index: int) -> list[_Branch]:
        """Return the branches from the root down to this one."""
        branch = self.branches[index]
        return [branch] if branch.parent is None else [*self.path(branch.parent), branch]

    def messages(self, index: int) -> list[int]:
        """Return the numbers of the messages that a branch sees."""
        return [*self.trunk, *(number for each in self.path(index) for number in each.messages)]

    def children(self, index: int) -> list[int]:
        """Return the branches that continue this one."""
        return [child for child, branch in enumerate(self.branches) if branch.parent == index]

    def select(self, limits: LATS, index: int = 0) -> int | None:
        """Return the branch to expand, or None if none at or below `index` can be expanded."""
        branch, children = self.branches[index], self.children(index)
        if branch.move or len(self.path(index)) > limits.depth:
            return None
        if len(children) < limits.width:
            return index
        for child in sorted(children, key=lambda child: -self._uct(child, branch.visits)):
            if (found := self.select(limits, child)) is not None:
                return found
        return None

    def winner(self, limits: LATS) -> int | None:
        """Return the branch to commit to, or None if the search should go on.

        That is the best mutation or answer, once one is good enough or the search is over. If the
        search ends without any, it is the best branch of reads.
        """
        grown = range(1, len(self.branches))
        endings = [index for index in grown if self.branches[index].move]
        best = max(endings or grown, key=lambda i: self.branches[i].value or 0, default=None)
        convincing = bool(endings) and (self.branches[best or 0].value or 0) >= limits.good_enough
        over = len(grown) >= limits.expansions or self.select(limits) is None
        return best if convincing or over else None

    def _uct(self, index: int, parent_visits: int) -> float:
        """Return a branch's upper confidence bound: its mean score, plus a bonus for few visits."""
        branch = self.branches[index]
        bonus = math.sqrt(math.log(parent_visits) / branch.visits)
        return branch.total / branch.visits + _EXPLORATION * bonus


async def decide(loaded_run: LoadedRun, grant: Grant, limits: LATS) -> Decided:
    """Take one step of the search: score a branch, commit to one, or expand one.

    Args:
        loaded_run: The run.
        grant: What it may do at this moment.
        limits: The strategy's options.
    """
    run, tree = loaded_run.run, _Tree.model_validate(loaded_run.run.memo or {})
    # New messages, such as the input, a person's message or a mutation's result, go in the trunk.
    tree.trunk += range(tree.seen, run.next_message)
    tree.seen = run.next_message
    menu = await most_relevant(loaded_run, grant, await menu_for(loaded_run, grant))
    search = _TreeSearch(loaded_run, menu, await current_epoch(loaded_run), tree)
    for index, branch in enumerate(tree.branches):
        if branch.value is None:
            return await search.score(index)
    if (winner := tree.winner(limits)) is not None:
        return await search.commit(winner)
    return await search.expand(tree.select(limits) or 0)


@dataclass
class _TreeSearch:
    """The three steps of the search. A write may be repeated, so it changes a copy of the tree."""

    loaded_run: LoadedRun
    menu: Menu
    epoch: Epoch
    tree: _Tree

    async def expand(self, index: int) -> Decided:
        """Ask the model for a new child of a branch, unlike the children that it has."""
        loaded_run, run = self.loaded_run, self.loaded_run.run
        model = exchange.next_model(loaded_run, "reasoning")
        self.epoch = epoch = await next_epoch(loaded_run, self.epoch, model, self.menu)
        tried = [self.tree.branches[child].said for child in self.tree.children(index)]
        transcript = self._transcript(index)
        if hint := feedback.try_another(tried, self.tree.reflections[-_MAX_REFLECTIONS:]):
            transcript = replace(transcript, messages=[*transcript.messages, Message("user", hint)])
        request = think.request_for(loaded_run, epoch, model, transcript)
        origin = Origin(epoch.row.id, run.next_message, bool(hint), self.tree.messages(index))
        model_call = ModelCall(
            loaded_run, "reasoning", request, transcript, origin=origin, pages=epoch.pages
        )
        await exchange.begin(model_call, epoch)
        add_branch = partial(self._add_branch, model_call, index)
        return await exchange.conclude(model_call, await model_call.ask(), add_branch)

    async def score(self, index: int) -> Decided:
        """Have the model score a branch. An answer that fails validation scores 0 without that."""
        messages, store = list(self._transcript(index).messages), partial(self._add_score, index)
        if self.tree.branches[index].move:
            move = await self._validated_move(index)
            if move.problem and move.problem.reason is StopReason.CODE_CHANGED:
                raise move.problem
            if move.problem:
                async with exchange.claim_turn(self.loaded_run) as tx:
                    return await store(tx, Value(score=0, reflection=move.problem.detail))
            messages.append(move.message)
        text = history.as_plain_text(self.loaded_run, messages)
        return await structured.ask(self.loaded_run, "value", _VALUE, text, _SHAPE, store)

    async def commit(self, index: int) -> Decided:
        """Make a branch the trunk of a new tree, and apply the branch's move if it has one."""
        tree, reflections = self.tree, self.tree.reflections[-_MAX_REFLECTIONS:]
        new_tree = _Tree(trunk=tree.messages(index), seen=tree.seen, reflections=reflections)
        memo = new_tree.model_dump(mode="json")
        if tree.branches[index].move:
            move = await self._validated_move(index)
            return await moves.apply_code_move(self.loaded_run, self.menu, move, "search", memo)
        async with exchange.claim_turn(self.loaded_run) as tx:
            tx.run.memo = memo
        return exchange.DECIDE_AGAIN

    async def _add_branch(
        self, model_call: ModelCall, parent: int, tx: RunTransaction, reply: Reply
    ) -> Decided:
        """Store a reply as a new branch, and propose its calls if they only read."""
        tree = self.tree.model_copy(deep=True)
        run, message = tx.run, replace(reply.message, native=None, menu=None)
        said = "; ".join(f"{call.name}({call.arguments})" for call in message.calls) or message.text
        branch = _Branch(parent=parent, said=shorten(said, 500))
        record = partial(model_call.account, tx, reply, branch=len(tree.branches), parent=parent)
        tree.branches.append(branch)
        decided = exchange.DECIDE_AGAIN
        if reply.outcome == "cut_off" and model_call.shortfall:
            record()
            raise model_call.shortfall
        if message.calls and all(self._only_reads(call.name) for call in message.calls):
            # The reply's text is dropped, since the transcript would show it as said to the user.
            move = moves.Move("calls", replace(message, text=""))
            decided = await moves.apply(tx, self.loaded_run, self.menu, move, record)
            branch.messages = list(range(tree.seen, run.next_message))
            # The turn counts as progress. Branches may well repeat one another, and the search has
            # its own limits, so the guard against loops is not wanted here.
            tree.seen, run.progress_turn = run.next_message, run.turn
        else:
            record(status="proposed")
            branch.move = {"outcome": reply.outcome, "message": transcripts.dump(message)}
        run.memo = tree.model_dump(mode="json")
        return decided

    async def _add_score(self, index: int, tx: RunTransaction, value: Value) -> Decided:
        """Store a branch's score, and add it to the totals of the branches above."""
        tree, reflection = self.tree.model_copy(deep=True), value.reflection or None
        tree.branches[index].value = value.score
        for branch in tree.path(index):
            branch.total += value.score
            branch.visits += 1
        if reflection and value.score < 0.5:
            tree.reflections.append(shorten(reflection, 1000))
        tx.run.memo = tree.model_dump(mode="json")
        tx.step("code", "search", reflection, status="valued", branch=index, score=value.score)
        return exchange.DECIDE_AGAIN

    async def _validated_move(self, index: int) -> moves.Move:
        move = self.tree.branches[index].move or {}
        message, transcript = transcripts.load(move["message"]), self._transcript(index)
        return await moves.validate(self.loaded_run, move["outcome"], message, transcript)

    def _only_reads(self, name: str) -> bool:
        """Return whether a call of this tool is safe to make while exploring."""
        if (offer := self.menu.offered.get(name)) is None:
            return True  # A call that is not on the menu is refused, and so changes nothing.
        tool = offer.tool
        return tool.effect is Effect.READ and name not in _READS_WITH_EFFECTS and not tool.handoff

    def _transcript(self, index: int) -> Transcript:
        tools, numbers = tuple(self.menu.offered), self.tree.messages(index)
        return think.transcript_of(self.loaded_run, self.epoch, tools, numbers)
