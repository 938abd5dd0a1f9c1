"""The model: follows each job's plan through the tests' strict mock, and fails as real ones do."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from random import Random
from typing import Any

from crashtest.evidence import Evidence, Prompt
from crashtest.jobs import Job
from crashtest.kinds import APIS
from tests.provider import Cut, Fail, MockProvider, Say, Stall, Use

OUTPUT_TOKENS = 10
IDLE_SECONDS = 8
"""When two of the three models give up on a stall. The first keeps the default, five minutes."""


class Provider:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._mock = MockProvider(self._respond)
        self._asked = Counter[str]()
        self.turns: dict[str, int] = {}
        """By job, the last turn that was asked for."""

    @asynccontextmanager
    async def serving(self) -> AsyncIterator["Provider"]:
        async with self._mock:
            try:
                yield self
            finally:
                self._evidence.malformed_prompts += [each.refusal for each in self._mock.refused]

    def toml(self) -> str:
        """A token costs a millionth of a dollar."""
        common = {"price": {"input": 1, "output": 1}, "retries": 1, "retry_delay": None}
        return "\n".join(
            self._mock.toml(api, api, idle_timeout=IDLE_SECONDS if index else None, **common)
            for index, api in enumerate(APIS)
        )

    def _respond(self, request: Any) -> Any:
        job, turn = self._evidence.jobs[request.messages[0].text], request.turn
        self._asked[job.name] += 1
        self.turns[job.name] = turn
        # A token for each byte is the most that is possible, so a lost reservation would show.
        size = len(request.raw)
        prompt = Prompt(job.name, turn, time.time(), "answered", size + OUTPUT_TOKENS)
        self._evidence.prompts.append(prompt)
        calls = job.turns[turn] if turn < len(job.turns) else []
        reply = Say(
            "Carrying on." if calls else "Done.",
            [Use(call.tool, call.arguments) for call in calls],
            input_tokens=size,
            output_tokens=OUTPUT_TOKENS,
        )
        return self._mistreat(job, prompt, reply)

    def _mistreat(self, job: Job, prompt: Prompt, reply: Any) -> Any:
        asked = self._asked[job.name]
        if job.thinks and asked == 1:
            return _stall(prompt, reply, job.thinks)
        random = Random(f"{self._evidence.seed} {job.name} prompt {asked}")
        luck = random.random() if job.stormy else 1
        if luck < 0.05:
            prompt.treatment, prompt.tokens = "failed", 0
            return Fail(random.choice((429, 500, 503, 529)))
        if luck < 0.10:
            prompt.treatment = "cut"
            return Cut(reply, abruptly=random.random() < 0.5)
        if luck < 0.14:
            return _stall(prompt, reply, random.uniform(1, 2 * IDLE_SECONDS))
        return reply


def _stall(prompt: Prompt, reply: Any, seconds: float) -> Any:
    prompt.treatment, stall = "stalled", Stall(reply)
    asyncio.get_running_loop().call_later(seconds, stall.release.set)
    return stall
