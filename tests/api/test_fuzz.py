"""Schemathesis tries every /v1 route with valid and invalid requests. None may get a 5xx.

`FUZZ_EXAMPLES=200 FUZZ_SEED=7 pytest tests/fuzz --timeout 0` looks harder.
"""

import asyncio
import logging
import os
from collections import defaultdict
from dataclasses import dataclass, field

import hypothesis
import pytest
import requests
import schemathesis
from hypothesis import strategies
from schemathesis import GenerationMode

from latchwork import use
from latchwork.cli.hosting.api_server import serving_api
from tests.support.plans import plan
from tests.support.shop import Shop, refund
from tests.toolsets.bank import Bank
from tests.webhooks.conftest import names

__all__ = ["names"]

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 12))
SEED = int(os.environ.get("FUZZ_SEED", 1))

RUN = {"agent": "refunds", "input": "Hello."}
SAID = {"id": "1", "role": "user", "content": "Hello."}
BODIES = {
    "/v1/runs": RUN,
    "/v1/toolsets/{name}/calls": {"tool": "pay", "arguments": {"amount": 5}},
    "/v1/tenants": {"name": "globex"},
    "/v1/tenants/{name}/caps": {"daily_cap": 5},
    "/v1/keys": {"name": "another", "permissions": ["run"]},
    "/v1/keys/{name}/rotate": {"overlap": 60},
    "/v1/erasures": {"thread": "t"},
    "/v1/endpoints": {"url": "http://127.0.0.1/", "allow_private": True},
    "/v1/callbacks": {"name": "settled", "data": 1},
    "/v1/runs/{id}/messages": {"text": "Hello."},
    "/v1/schedules": {"run": RUN, "cron": "@yearly", "name": "other"},
    "/v1/agents/{name}/ag-ui": {"threadId": "chat", "runId": "1", "messages": [SAID]},
}


def blend(valid, generated, choice):
    """A valid body with every third field of a generated one, since few of those get past 422."""
    blended = dict(valid)
    for key, value in list(generated.items())[choice::3]:
        if isinstance(valid.get(key), dict) and isinstance(value, dict):
            blended[key] = blend(valid[key], value, choice)
        elif key != "agent":
            blended[key] = value
    return blended


@pytest.fixture
async def existing(latchwork, names):
    """Names by collection, so that requests get past 404. No worker is left, so nothing that a
    request starts can reach a model, and with `names` no made-up host is looked up."""
    agent, client = Shop().agent, latchwork.client
    ended = await (await latchwork.run(agent, plan(refund(420)), thread="t")).approve()
    waiting = await latchwork.run(agent, plan([refund(421, order) for order in "BC"]))
    halted = await latchwork.run(agent, plan(use("nothing")), budget={"steps": 1})
    schedule = await client.create_schedule(agent.name, plan(), cron="@yearly", overlap="allow")
    bank = Bank().toolset
    calls = [await latchwork.call(bank, "pay", {"amount": amount}) for amount in (5, 420, 421)]
    await latchwork.stop()
    yield {
        "runs": [ended.id, waiting.id, halted.id],
        "approvals": [each.id for each in await client.approvals(status=None)][::-1],
        "threads": ["t"],
        "agents": [agent.name],
        "toolsets": [bank.name],
        "calls": [call.id for call in calls],
        "tools": list(agent.tools),
        "schedules": [schedule.id],
        "tenants": [(await client.create_tenant("acme")).name],
        "keys": [(await client.create_key("spare", ["run"])).name],
        "endpoints": [(await client.create_endpoint(**BODIES["/v1/endpoints"])).id],
    }
    for schedule in await client.schedules():
        await client.delete_schedule(schedule.id)


@dataclass
class Fuzzer:
    url: str
    session: requests.Session
    existing: dict
    statuses: dict = field(default_factory=lambda: defaultdict(set))
    failures: list = field(default_factory=list)

    def try_all(self, document):
        operations = schemathesis.openapi.from_dict(document).include(path_regex="^/v1/")
        # Routes that end or delete things come last, so that the others have data to work on.
        for operation in sorted(
            (each.ok() for each in operations.get_all_operations()),
            key=lambda it: it.method == "delete" or it.path.endswith(("cancel", "erasures")),
        ):
            self.try_one(operation)

    def try_one(self, operation):
        cases = strategies.one_of([operation.as_strategy(mode) for mode in GenerationMode])

        @hypothesis.seed(SEED)
        @hypothesis.settings(
            max_examples=EXAMPLES,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(cases, strategies.integers(0, 3))
        def attempt(case, choice):
            if choice < 3:
                self.aim(case, choice)
            self.send(case)

        attempt()

    def aim(self, case, choice):
        """At something that exists, with a body that is wrong in only some of its fields."""
        names = self.existing.get(case.path.split("/")[2])
        for parameter in case.path_parameters if names else ():
            name = names[choice % len(names)]
            case.path_parameters[parameter] = 2 if parameter == "number" else name
        if case.path in BODIES and isinstance(case.body, dict):
            case.body = blend(BODIES[case.path], case.body, choice)

    def send(self, case):
        """With no worker, a long poll or a stream might not end. So the first asks about the run
        that has ended, and the second is closed at its status line."""
        if case.path.startswith("/v1/toolsets"):
            case.query.pop("wait", None)
        if "wait" in case.query:
            case.path_parameters["id"] = self.existing["runs"][0]
        request = case.as_transport_kwargs(self.url, self.session.headers)
        with self.session.request(
            **request, stream=True, allow_redirects=False, timeout=60
        ) as response:
            self.statuses[case.operation.label].add(response.status_code)
            if response.status_code >= 500:
                self.failures.append((response.status_code, case.operation.label, request))


async def test_no_request_gets_a_server_error(latchwork, existing, caplog):
    latchwork.settings.drain_seconds = 5
    async with serving_api(latchwork.settings) as url:
        with requests.Session() as session:
            session.trust_env = False
            session.headers["Authorization"] = latchwork.client.http.headers["authorization"]
            fuzzer = Fuzzer(url, session, existing)
            await asyncio.to_thread(fuzzer.try_all, latchwork.app.openapi())

    assert fuzzer.failures == []
    # What goes wrong in a stream comes after its status line, and shows only in the log.
    assert [each.getMessage() for each in caplog.records if each.levelno >= logging.ERROR] == []
    reached = [label for label, seen in fuzzer.statuses.items() if min(seen) < 300]
    assert len(reached) > 0.8 * len(fuzzer.statuses), fuzzer.statuses
