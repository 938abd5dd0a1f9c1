"""A tool returns `Pending`, and a callback, a timeout or a cancel gives the call its outcome."""

import asyncio
from datetime import date, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel, field_validator

from latchwork import (
    END,
    ApiError,
    Call,
    Pending,
    Pipeline,
    Redact,
    Refused,
    ask_user,
    stage,
    tool,
    use,
)
from latchwork.evals.lints import lint
from latchwork.store.recovery import restores
from latchwork.store.runs import callbacks
from tests.store.erasure.catalogue import sightings
from tests.support.faults import lose_acknowledgement
from tests.support.plans import Hold, follower, plan, until, until_ended, workflow_of

DAY = timedelta(days=1)


class Receipt(BaseModel):
    amount: Decimal
    on: date | None = None

    @field_validator("amount")
    @classmethod
    def _is_positive(cls, amount):
        assert amount > 0
        if amount == 13:
            raise KeyError(amount)
        return amount


class Bank:
    """Has a tool that pays. `answers` are what its `reconcile` and `abort` hooks give, in order."""

    def __init__(self, *answers, during=None, **options):
        self.paid, self.answers = [], list(answers)

        @tool.irreversible(resource="invoice:{invoice}", key="{invoice}", auto_approve=lambda: True)
        async def pay(call: Call, invoice: str) -> Receipt | Pending:
            """Pay an invoice."""
            self.paid.append(invoice)
            await call.progress("Submitted.")
            if during:
                await during()
            return Pending(f"settled:{invoice}", timeout=3 * DAY)

        if answers:
            pay.reconcile(self._answer)
            pay.abort(self._answer)
        self.agent = follower(pay, quote, **options)

    async def _answer(self):
        if callable(answer := self.answers.pop(0)):
            answer = await answer()
        if isinstance(answer, Exception):
            raise answer
        return answer


@tool.read
def quote() -> int | Pending:
    """Ask for a price."""
    return Pending("quote", timeout=DAY)


PAY = plan(use("pay", invoice="7"))
RECEIPT = '{"amount": "5", "on": null}'


async def outcomes(run):
    return [step.status for step in await run.steps("tool")]


async def test_a_callback_completes_a_pending_call_once(latchwork, identical):
    bank, client = Bank(), latchwork.client
    run = await latchwork.run(bank.agent, PAY)
    [call] = run.open_calls
    assert (run.status, call.status, call.wait) == ("waiting", "pending", "callback")
    assert (call.callback, call.progress) == ("settled:7", "Submitted.")
    await client.callback("settled:7", progress="Clearing.")
    await latchwork.advance(2 * DAY)
    assert (await run.wait()).open_calls[0].progress == "Clearing."
    hook = await latchwork.client_for("bank", "latchwork:callback")

    sent = (hook.callback("settled:7", {"amount": 5}, idempotency_key=key) for key in "aab")
    first, again, other = await asyncio.gather(*sent)

    assert first == again
    assert {first.outcome, other.outcome} == {"delivered", "kept"}
    assert (await (await run.wait()).results(), bank.paid) == ([RECEIPT], ["7"])
    assert run.usage.seconds < 600
    assert [step.text for step in await run.steps("progress")] == ["Submitted.", "Clearing."]
    assert [(it.event, it.actor) for it in await client.audit(run.id)][-4:] == [
        ("mutation.started", None),
        ("mutation.pending", None),
        ("callback.received", "bank"),
        ("mutation.succeeded", None),
    ]
    await identical(run, bank.agent)


async def test_a_bad_callback_is_refused_and_the_call_goes_on_waiting(
    latchwork, identical, monkeypatch
):
    bank, client = Bank(), latchwork.client
    run = await latchwork.run(bank.agent, PAY)
    deadline, starter = run.open_calls[0].wake_at, await latchwork.client_for("ann", "run")
    monkeypatch.setattr(callbacks, "MAX_KEPT_PER_NAME", 1)
    await client.callback("nobody", 1, idempotency_key="used")
    for request, status, words in (
        (client.callback("settled:7", {}), 422, "amount"),
        (client.callback("settled:7", {"amount": 5, "on": "soon"}), 422, "on"),
        (client.callback("settled:7", {"amount": -5}), 422, "amount: Assertion failed"),
        (client.callback("settled:7", {"amount": 13}), 422, "KeyError"),
        (client.callback("settled:7", "x" * 100_001), 422, "100,000"),
        (client.callback("settled:7", 1, error="No."), 422, "exactly one"),
        (client.callback("settled:7", 1, idempotency_key="used"), 422, "Idempotency-Key"),
        (client.callback("nobody", 2), 409, "not kept"),
        (starter.callback("settled:7", {"amount": 5}), 403, "latchwork:callback"),
        (starter.end_wait(run.id), 403, "latchwork:callback"),
        (client.end_wait(run.id, "9.9"), 409, "1.0"),
    ):
        with pytest.raises(ApiError, match=words) as refused:
            await request
        assert refused.value.status == status

    await latchwork.stop()  # With no worker to run the validator, the data is accepted for now.
    first = await client.callback("settled:7", {"amount": -5}, idempotency_key="unchecked")
    await latchwork.serve(bank.agent)

    assert [(it.status, it.wake_at) for it in (await run.wait()).open_calls] == [
        ("pending", deadline)
    ]
    assert await client.callback("settled:7", {"amount": -5}, idempotency_key="unchecked") == first
    assert await (await latchwork.backend()).pool.fetchval("select count(*) from edits") == 0
    await client.callback("settled:7", {"amount": 5})
    assert await (await run.wait()).results() == [RECEIPT]
    await identical(run, bank.agent)


async def test_a_mutation_uses_only_a_callback_that_came_after_its_start(latchwork, identical):
    async def the_bank_is_quick():
        assert (await latchwork.client.callback("settled:7", {"amount": 5})).outcome == "kept"

    bank = Bank(during=the_bank_is_quick)
    await latchwork.client.callback("settled:7", error="An earlier payment failed.")

    run = await latchwork.run(bank.agent, PAY)

    assert await run.results() == [RECEIPT]
    await identical(run, bank.agent)


async def test_a_kept_callback_serves_one_read_for_seven_days(latchwork, identical):
    agent, client = Bank().agent, latchwork.client
    await client.callback("quote", 1)
    await latchwork.advance(8 * DAY)
    await client.callback("quote", 2)

    run = await latchwork.run(agent, plan([use("quote"), use("quote")]))
    await latchwork.advance(DAY)

    assert sorted(await outcomes(await run.wait())) == ["failed", "succeeded"]
    assert "2" in await run.results()
    assert (await client.callback("quote", 3)).outcome == "late"
    assert [step.text for step in await run.steps("guard")] == ["3"]
    await identical(run, agent)
    await callbacks.forget_expired(pool := (await latchwork.backend()).pool)
    assert await pool.fetchval("select count(*) from callbacks") == 2


async def test_a_second_error_leaves_the_outcome_unknown(latchwork, identical):
    bank, client = Bank(), latchwork.client
    first = await latchwork.run(bank.agent, PAY)
    await client.callback("settled:7", error="Account closed.")
    assert "Account closed" in (await (await first.wait()).results())[0]
    second = await latchwork.run(bank.agent, PAY)

    await client.callback("settled:7", error="Account closed.")

    assert (await second.wait()).stop.reason == "unknown_outcome"
    assert await outcomes(first) == ["failed"]
    await identical(first, bank.agent)
    await identical(second, bank.agent)


async def test_an_error_completes_every_read_but_only_one_mutation(latchwork):
    @tool.write
    def order() -> Pending:
        """Order a part."""
        return Pending("quote")

    agent = follower(order, quote)
    runs = [await latchwork.run(agent, plan(use(name))) for name in ("order", "order", "quote")]

    receipt = await latchwork.client.callback("quote", error="Closed.")

    assert [call.run for call in receipt.calls] == [runs[0].id, runs[2].id]
    assert [(await run.wait()).status for run in runs] == ["succeeded", "waiting", "succeeded"]


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
@pytest.mark.parametrize(
    ("answer", "outcome"),
    [(Receipt(amount=5), "succeeded"), (Refused(), "failed"), (None, "unknown"), (7, "unknown")],
)
async def test_a_hook_says_what_became_of_a_call(latchwork, identical, ending, answer, outcome):
    bank = Bank(answer)
    run = await latchwork.run(bank.agent, PAY)

    await (run.cancel() if ending == "cancel" else latchwork.advance(3 * DAY))

    assert (set(await outcomes(await run.wait())), bank.paid) == ({outcome}, ["7"])
    assert [call.status for call in run.open_calls] == ["unknown"] * (outcome == "unknown")
    await identical(run, bank.agent)


async def test_a_callback_after_the_timeout_is_a_late_result(latchwork, identical):
    bank = Bank(Pending("settled:7", DAY), None)
    run = await latchwork.run(bank.agent, PAY)
    await latchwork.client.end_wait(run.id)
    assert (await run.wait()).status == "waiting"
    await latchwork.advance(DAY)
    assert (await run.wait()).stop.reason == "unknown_outcome"

    with pytest.raises(ApiError, match="amount"):
        await latchwork.client.callback("settled:7", {"amount": -5})
    assert (await latchwork.client.callback("settled:7", {"amount": 5})).outcome == "late"

    assert ((await run.wait()).status, await run.results()) == ("succeeded", ['{"amount": 5}'])
    await identical(run, bank.agent)


async def test_a_cancelled_run_waits_for_an_abort_that_is_pending(latchwork, identical):
    bank = Bank(Pending("recalled:7"))
    run = await latchwork.run(bank.agent, PAY)
    assert (await run.cancel()).status == "waiting"

    await latchwork.client.callback("recalled:7", error="Recalled.")

    assert ((await run.wait()).status, await outcomes(run)) == ("cancelled", ["failed"])
    await identical(run, bank.agent)


async def test_a_callback_that_comes_while_a_hook_runs_counts(latchwork, identical):
    async def too_late_to_stop():
        await latchwork.client.callback("settled:7", {"amount": 5})

    bank = Bank(too_late_to_stop)
    run = await (await latchwork.run(bank.agent, PAY)).cancel()

    assert (run.status, await run.results()) == ("cancelled", [RECEIPT])
    await identical(run, bank.agent)


@pytest.mark.parametrize(
    ("call", "name", "data", "result"),
    [(PAY, "settled:7", {"amount": 5}, RECEIPT), (plan(use("quote")), "quote", 3, "3")],
    ids=["mutation", "read"],
)
async def test_a_callback_counts_while_its_wait_is_being_stored_again(
    latchwork, identical, monkeypatch, call, name, data, result
):
    async def call_back():
        assert (await latchwork.client.callback(name, data)).outcome == "delivered"

    lose_acknowledgement(monkeypatch, lambda row: row.status == "pending", call_back)
    bank = Bank()

    run = await until_ended(latchwork, await latchwork.start(bank.agent, call))

    assert [step.status for step in await run.steps("callback")] == ["waiting", "data"]
    assert (run.status, await run.results()) == ("succeeded", [result])
    await identical(run, bank.agent)


async def test_calls_behind_a_pending_one_wait_and_are_woken(latchwork):
    bank = Bank()
    await latchwork.run(bank.agent, PAY)
    second = await latchwork.run(bank.agent, PAY)
    assert (second.status, second.open_calls[0].wait) == ("waiting", "pending_lock")

    await latchwork.client.callback("settled:7", {"amount": 5})

    assert (await (await until_ended(latchwork, second)).results(), bank.paid) == ([RECEIPT], ["7"])


async def test_a_callback_during_a_crash_completes_the_call(latchwork, identical):
    bank = Bank(Pending("settled:7"), during=(hold := Hold()))
    latchwork.settings.heartbeat_seconds = 1
    run = await latchwork.start(bank.agent, PAY)
    await hold.reached.wait()
    await latchwork.stop()

    await latchwork.client.callback("settled:7", {"amount": 5})
    await latchwork.serve(bank.agent)

    assert (await (await run.wait()).results(), bank.paid) == ([RECEIPT], ["7"])
    await identical(run, bank.agent)


async def test_a_child_may_be_pending_for_its_whole_lifetime(latchwork):
    bank = Bank(Receipt(amount=5), name="payer", lifetime=DAY)
    parent = follower(bank.agent.as_tool(), lifetime=DAY / 2)
    run = await latchwork.run(parent, plan(use("payer", input=PAY)))
    assert run.status == "waiting"

    await latchwork.advance(DAY)

    assert ((await run.wait()).status, bank.answers) == ("succeeded", [])


async def test_cancelling_a_parent_aborts_its_childs_pending_call(latchwork):
    bank = Bank(Refused(), name="payer")
    run = await latchwork.run(follower(bank.agent.as_tool()), plan(use("payer", input=PAY)))

    assert ((await run.cancel()).status, bank.answers) == ("cancelled", [])


async def test_cancelled_parents_wait_for_a_childs_pending_abort(latchwork, identical):
    bank = Bank(Pending("recalled:7"), name="payer")
    middle = follower(bank.agent.as_tool(), name="middle")
    parent = follower(middle.as_tool())
    run = await latchwork.run(parent, plan(use("middle", input=plan(use("payer", input=PAY)))))

    assert (await run.cancel()).status == "waiting"

    await latchwork.stop()
    await latchwork.serve(parent)
    await latchwork.advance(2 * DAY)
    await latchwork.client.callback("recalled:7", error="Recalled.")
    assert (await until_ended(latchwork, run)).status == "cancelled"
    assert run.usage.seconds < 600
    await identical(run, parent)


async def test_a_pipeline_goes_on_after_a_timeout_and_a_callback(latchwork, replayed):
    class Payment(BaseModel):
        invoice: str
        reply: str = ""
        receipt: Receipt | None = None

    stages = {
        "ask": stage.call(
            ask_user.with_timeout(DAY),
            given=lambda: {"question": "Any objection?"},
            into="reply",
            otherwise="pay",
        ),
        "pay": stage.call(
            Bank().agent.tools["pay"], given=lambda invoice: {"invoice": invoice}, into="receipt"
        ),
    }
    flow = Pipeline("flow", Payment, stages, edges={"ask": END, "pay": END}, output="receipt")
    run = await latchwork.run(flow, {"invoice": "7"})

    await latchwork.advance(DAY)
    await latchwork.client.callback("settled:7", {"amount": "5.10"})

    assert (await run.wait()).output == {"amount": "5.10", "on": None}
    assert (report := await replayed(run, flow)).identical, str(report)


async def test_callbacks_stay_inside_their_tenant(latchwork):
    acme = await latchwork.client_for("ann", "run", "latchwork:callback", tenant="acme")
    other = await latchwork.client_for("bob", "latchwork:callback")
    await other.callback("quote", 1)
    run = await latchwork.run(Bank().agent, plan(use("quote"), use("quote")), client=acme)

    assert (run.status, (await other.callback("quote", 2)).outcome) == ("waiting", "kept")
    with pytest.raises(ApiError, match="no run"):
        await other.end_wait(run.id)
    assert (await acme.callback("quote", 3)).outcome == "delivered"
    await latchwork.advance(DAY)
    assert await outcomes(await run.wait()) == ["succeeded", "failed"]


async def test_a_pending_call_outlives_its_workflow_and_a_restore(latchwork):
    bank, database = Bank(), (await latchwork.backend()).database
    run = await latchwork.run(bank.agent, PAY)
    await (await workflow_of(latchwork, run)).terminate()

    async def has_halted():
        return (await run.wait()).status == "halted"

    await until(has_halted)
    assert [call.status for call in (await run.resume()).open_calls] == ["pending"]
    await restores.declare(database, "a test says so")
    await latchwork.client.callback("settled:7", {"amount": 5})

    assert ((await run.resume()).status, bank.paid) == ("succeeded", ["7"])


async def test_callbacks_are_erased_with_their_run(latchwork):
    client, pool = latchwork.client, (await latchwork.backend()).pool
    run = await latchwork.run(Bank().agent, plan(use("pay", invoice="canary")))
    await client.callback("settled:canary", progress="canary")
    for _ in range(2):
        await client.callback("settled:canary", {"amount": 5, "memo": "canary"})
    await run.wait()
    assert {"callbacks.body", "calls.progress"} <= await sightings(pool, "canary")

    await client.erase(run=run.id)

    assert await sightings(pool, "canary") == set()
    assert (await client.verify_audit()).faults == []


@pytest.mark.parametrize("subject", ["user", "tenant"])
async def test_erasing_a_user_or_a_tenant_leaves_none_of_their_callbacks(latchwork, subject):
    acme = await latchwork.client_for("ann", "admin", tenant="acme")
    pool, agent = (await latchwork.backend()).pool, Bank().agent
    turns = plan(*(use("pay", invoice=f"canary{number}") for number in range(2)), use("quote"))
    run = await latchwork.run(agent, turns, client=acme, user="eve")
    await acme.callback("settled:canary0", progress="canary", idempotency_key="canary")
    for name, body in (("0", {"error": "canary"}), ("1", {"data": {"amount": 5}})):
        await run.wait()
        await acme.callback(f"settled:canary{name}", **body)
    await run.wait()
    await acme.end_wait(run.id)
    await run.wait()
    keys = await pool.fetchval("select max(key) from latchwork.calls")
    for name in ("quote", "settled:canary1", f"never:{run.id}", f"never:{keys}"):
        await acme.callback(name, "canary")
    await latchwork.client.callback("quote", 1)

    await (acme.erase(user="eve") if subject == "user" else latchwork.client.erase_tenant("acme"))

    assert await pool.fetchval("select array_agg(tenant) from latchwork.callbacks") == ["default"]
    assert await sightings(pool, "canary") == set()


async def test_a_kept_callback_is_masked_for_any_agent_that_could_take_it(latchwork):
    @tool.read
    def statement() -> dict | Pending:
        """Ask for a statement."""
        return Pending("statement")

    parent = follower(follower(statement, name="clerk", redact=Redact(mask=["card"])).as_tool())
    await latchwork.serve(parent)
    card = "4242 4242 4242 4242"

    await latchwork.client.callback("statement", {"card": card, "sum": 5})
    await latchwork.client.callback("other", error=f"{card} has expired.")

    pool = (await latchwork.backend()).pool
    assert await sightings(pool, card) == set()
    run = await latchwork.run(parent, plan(use("clerk", input=plan(use("statement")))))
    steps = await latchwork.client.steps((await run.steps("child"))[0].detail["child"])
    assert {"card": "[card ending 4242]", "sum": 5} in [step.detail.get("data") for step in steps]


async def test_a_pending_call_outlives_its_tenants_suspension(latchwork):
    bank, admin = Bank(), latchwork.client
    acme = await latchwork.client_for("ann", "run", "latchwork:callback", tenant="acme")
    run = await latchwork.run(bank.agent, PAY, client=acme)
    await admin.suspend_tenant("acme")
    with pytest.raises(ApiError, match="suspended"):
        await acme.callback("settled:7", {"amount": 5})

    await admin.resume_tenant("acme")
    await acme.callback("settled:7", {"amount": 5})

    assert (await (await run.wait()).results(), bank.paid) == ([RECEIPT], ["7"])


async def test_a_suspension_does_not_keep_a_cancelled_run_from_ending(latchwork):
    bank = Bank(Pending("recalled:7", DAY), Refused())
    acme = await latchwork.client_for("ann", "run", tenant="acme")
    run = await (await latchwork.run(bank.agent, PAY, client=acme)).cancel()

    await latchwork.client.suspend_tenant("acme")
    await latchwork.advance(DAY)

    assert (await latchwork.client.get(run.id)).status == "cancelled"


@pytest.mark.parametrize(
    ("options", "flagged"),
    [
        ({"auto_approve": lambda call: True}, True),
        ({"resource": "bank"}, True),
        ({"auto_approve": lambda call: True, "resource": "invoice:{invoice}"}, False),
    ],
)
def test_check_flags_a_pending_tool_that_is_locked_as_a_whole(options, flagged):
    @tool.irreversible(**options)
    def pay(invoice: str) -> str | Pending: ...

    assert ("pending-lock" in {finding.rule for finding in lint([follower(pay)])}) is flagged
